// Measures weights, gradients, updates and activations while they are trained. It only reads the engine's memory, and
// its sums stay on the device until they are collected, so a training never waits for it.
//
// A reading starts at an update. It takes the gradients that go in, the weights that come out, and then the activations
// of the next training micro-batch.
#pragma once

#include "engine/phase.h"
#include "engine/touched.h"

enum { MAX_READINGS = 64 };

typedef enum { FIGURE_WEIGHT, FIGURE_GRADIENT, FIGURE_UPDATE, FIGURE_ACTIVATION, FIGURE_KINDS } FigureKind;
typedef struct {
    double mean_square;
    bool taken;
} Figure;

typedef struct {
    const Plan *plan;      // of the update's phase
    const Plan *next_plan; // of the micro-batch's, or NULL if none followed
    int64_t steps;         // done, its own included
    double progress;       // of its step
    bool has_update;
    Figure *figures[FIGURE_KINDS]; // by parameter, and the last by node
} Reading;

// Compiles its kernels and times them, on what the workspace happens to hold. The phases must outlive it.
int gauge_open(Gauge **out, Backend *backend, const Touched *touched, const Phase *phases, int phase_count,
               const void *workspace, Error *err);
void gauge_close(Gauge *gauge); // NULL is fine

// What one reading costs, in the phase where that is most.
double gauge_seconds(const Gauge *gauge);
// Gives the number that the reading will have.
int gauge_read_next_update(Gauge *gauge);
// A reading with no gradients and no update.
void gauge_read_now(Gauge *gauge, int phase, int64_t steps, double progress);
// Waits for the device, and gives all readings. They last as long as the gauge.
int gauge_collect(Gauge *gauge, const Reading **readings, int *count, Error *err);

// ---- For the engine. All but the last do nothing with NULL. ----

// The gradients are the sum over so many micro-batches.
void gauge_before_update(Gauge *gauge, const Phase *phase, int64_t step, double progress, int micro_batches);
void gauge_after_update(Gauge *gauge, const Phase *phase);
// At each training micro-batch. If this is true, its walk must hand over the values of its nodes.
bool gauge_wants_pass(Gauge *gauge, const Phase *phase);
void gauge_activation(Gauge *gauge, int id, const void *values, int64_t tokens);
