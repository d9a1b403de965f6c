// Which rows of each n-gram table a step has read. Each gets the next place in the table's gradient, so that neither
// memory nor time depends on the table's size. The host knows all this from the tokens, before the device runs.
#pragma once

#include "engine/inputs.h"
#include "engine/params.h"

typedef struct {
    int64_t count, uploaded; // places in use; and those that the device's list may still name
    int32_t *rows;           // [places]: 1 + the row that has each place, or 0. NULL for another kind of parameter
    int32_t *found;          // an open hash table by row, of 1 + its place
    int found_bits;
    int32_t *staging; // [ENGINE_QUEUE][places], for `rows`; with peers as much again, for `order`
    int32_t *order;   // with peers, on the device: the places, in an order of rows that all ranks share
} TouchedRows;

typedef struct {
    Backend *backend;
    const Params *params;
    TouchedRows *tables; // by parameter
} Touched;

// Release *out with touched_close, also on failure; {0} is fine.
int touched_open(Touched *out, Backend *backend, const Params *params, Error *err);
void touched_close(Touched *touched);
// Notes the rows of a training micro-batch that inputs_stage has filled, and fills in their places.
int touched_add(Touched *touched, const Plan *phase, const Inputs *inputs, int32_t *staged, Error *err);
// At a step's last micro-batch, whose staging slot is `slot`: adds the other ranks' rows, and sets `order`.
int touched_unite(Touched *touched, int slot, Error *err);
// Before an update, whose staging slot is `slot`: gives the device its lists of rows, once the event `after` has
// happened. Then touched_clear.
void touched_upload(Touched *touched, int slot, int after);
void touched_clear(Touched *touched);
// Fills values[rows, cols] with a table's gradient.
int touched_read_gradient(const Touched *touched, int id, float *values, Error *err);
