// Where the parameters, their gradients and their optimiser state lie on the device.
#pragma once

#include "engine/arena.h"
#include "engine/engine.h"
#include "plan/group.h"

// An optimiser's step leaves `working` equal to `master`, and `gradient` zero. That of an n-gram table need not be, as
// the next step writes each of its rows before adding to it.
typedef struct {
    float *master, *gradient;     // a bf16 table has no master, and an n-gram table's gradient is [places, cols]
    void *working;                // on the CPU, the same memory as master
    void *named[RULE_MAX_STATES]; // its group's states
    int64_t places;               // of an n-gram table that trains: the most rows that a step can read; else 0
    int32_t *row_list;            // [places], as engine/touched.h fills it
    uint32_t *seed;               // from which the device draws a bf16 table
} ParamState;

typedef struct {
    const Plan *plan;
    size_t activation_bytes;
    // By id. Neighbours are adjacent when their sizes are multiples of 128, so q, k and v form one matrix.
    ParamState *states;
    float *gradients; // all of them, in one run
    size_t gradient_bytes;
    // By id: the `master` and `working` that evaluation reads, which are the weights' average if the plan keeps one.
    ParamState *scored;
    const PhaseEnds *ends; // for the optimiser, which counts the steps that each parameter has taken
} Params;

// The head is stored with zero rows up to this, which suits the tensor cores.
int padded_vocab(const Plan *plan);

void params_lay_out(Params *params, const Plan *plan, Carver *carver, size_t activation_bytes, bool trainable);
void params_free(Params *params);

int64_t params_size(const Plan *plan, int id, TensorKind kind);
void *params_tensor(const Params *params, int id, TensorKind kind);
// Of one value: 2 for a card's bf16, else 4.
size_t params_value_bytes(const Params *params, int id, TensorKind kind);

// Neighbours that lie in one piece of memory, with no n-gram table among them. Start it as {0}.
typedef struct {
    int first, end; // ids
    int64_t count;  // of values, padding included
} ParamRun;
bool params_next_run(const Params *params, ParamRun *run);

// A parameter's own random number.
uint64_t params_key(const PlanParam *param, uint64_t seed);
// Each also brings the working copy of a weight up to date.
void params_write(const Params *params, Backend *backend, TensorPart part, const float *values);
void params_copy(const Params *params, Backend *backend, int id, int source, TensorKind kind);
// From the seed and each name, into memory that is all zero.
void params_initialise(const Params *params, Backend *backend, uint64_t seed);
// As params_initialise, but with no matrix left at zero: kernels time differently on zeros.
void params_scramble(const Params *params, Backend *backend);
