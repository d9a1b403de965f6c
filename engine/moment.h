// What formulas read of how far the run has come: the schedules' values, and a seed for each row's random numbers.
#pragma once

#include "engine/arena.h"
#include "engine/engine.h"

// Device arrays, adjacent so that one copy fills them.
typedef struct {
    float *schedules; // by id
    uint32_t *seeds;  // [rows]
    int rows;
    size_t upload_bytes; // 0 for a plan with no formula
} Moment;

void moment_lay_out(Moment *moment, const Plan *plan, int rows, Carver *carver);
// Fills upload_bytes of `staging`, for the caller to upload to `schedules`. now.row is that of the first row.
void moment_stage(const Moment *moment, const Plan *plan, void *staging, RunPoint now, uint64_t seed);
