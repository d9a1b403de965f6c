// Which rows of each n-gram table a step has read, on any rank, so that only those are summed over the ranks. The hosts
// know this from the tokens, before the device runs. Without peers it keeps nothing.
#pragma once

#include "engine/inputs.h"

typedef struct {
    uint64_t *bits;          // host: one for each row; NULL for another kind of parameter
    int32_t *staging, *rows; // their numbers: [ENGINE_QUEUE][capacity] on the host, and [capacity] on the device
    int64_t capacity, count;
} TouchedRows;

typedef struct {
    Backend *backend;
    const Plan *plan;
    TouchedRows *tables; // by parameter; NULL without peers
} Touched;

// Release *out with touched_close, also on failure; {0} is fine.
int touched_open(Touched *out, Backend *backend, const Plan *plan, Error *err);
void touched_close(Touched *touched);
// Notes the rows of a micro-batch, from what inputs_stage has filled.
void touched_add(Touched *touched, const Inputs *inputs, const int32_t *staged);
// At a step's last micro-batch, whose staging slot is `slot`: sets `rows` and `count` to the union over the ranks.
int touched_unite(Touched *touched, int slot, Error *err);
