// A plan set up on a device: the backend and the engine, opened and closed together.
#pragma once

#include "backends/cuda/jit/promoted.h"
#include "backends/hardware.h"
#include "engine/engine.h"
#include "train/ranks/team.h"

typedef struct {
    const Plan *plan;
    const Hardware *hardware;
    Team *team; // NULL on its own
    Backend *backend;
    Engine *engine;
} Instance;

typedef struct {
    EngineOptions engine;
    bool deterministic;
    Team *team;
    const Promoted *candidate; // a kernel on trial, or NULL
} InstanceOptions;

// Checks a card's kernels if that has not been done, and lowers the micro-batch if less memory is free than it needs.
// The plan, the hardware and the team must outlive it. Release *out with instance_close, also on failure.
int instance_open(Instance *out, const Plan *plan, const Hardware *hardware, InstanceOptions options, Error *err);
// The second of those steps, once the backend is open. If not even one row fits it gives 1, and the engine then says
// so.
int instance_fit_rows(EngineOptions *engine, const Instance *instance, Error *err);
void instance_close(Instance *instance);
// Memory in use, in MB of 2^20 bytes. All of it is taken at the start, so this is the peak too.
double instance_memory_mb(const Instance *instance);
// The share of the cards' dense bf16 peak, in percent; NAN if that is unknown.
double instance_mfu(const Instance *instance, double flops_per_second);

// The largest micro-batch, up to engine.rows or else the plan's, that divides `step_rows` and fits the hardware's
// memory; or 0. For training with phases it is the largest limit that fits, under which each finds its own.
int rows_that_fit(const Plan *plan, const Hardware *hardware, int step_rows, EngineOptions engine);
// What a plan may use of that memory.
double usable_bytes(const Hardware *hardware);
