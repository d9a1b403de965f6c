// Runs a group's rule on parameters of one shape, with one launch for each pass. A "matrix" is a parameter, or one of
// its blocks of rows.
#pragma once

#include "engine/launch.h"
#include "engine/params.h"

typedef struct {
    Rule *rule;
    int first_value; // of its numbers, among the update's values
    void **arrays;   // device: [matrices][slots] for each pass in turn
} BatchRule;

typedef struct {
    const Params *params;
    const PlanParam *first;
    const PlanGroup *group;
    int *ids, count;
    int blocks, rows, cols; // a parameter is [blocks, rows, cols]
    size_t activation_bytes;
    BatchRule rules[GROUP_PARTS]; // GROUP_GATHER only with a cadence
    int lane;                     // of the backend
} RuleBatch;

// The update's values: what multiplies every gradient, the bound on their norm, and then the batches' numbers.
enum { VALUE_SCALE, VALUE_CLIP, VALUE_FIRST_NUMBER };
typedef struct {
    float *values;
    void *workspace;
} UpdateMemory;

// Its numbers take places from *value_count on, which it raises. Release the result with rule_batch_free.
RuleBatch rule_batch_new(const Params *params, int id, size_t activation_bytes, int *value_count);
void rule_batch_free(RuleBatch *batch);
// False if the parameter needs another batch.
bool rule_batch_add(RuleBatch *batch, int id);
// Gives the bytes of workspace that it needs.
size_t rule_batch_lay_out(RuleBatch *batch, Carver *carver);
void rule_batch_upload(const RuleBatch *batch, Backend *backend, UpdateMemory memory);
void rule_batch_values(float *values, const RuleBatch *batch, int64_t step, double progress);

// Matrix functions are dear, so the ranks divide a batch that has any among them.
bool rule_batch_is_shared(const RuleBatch *batch);
// Steps `count` of its parameters, from the one at `first`.
void rule_batch_launch(const RuleBatch *batch, GroupPart part, int first, int count, Launcher *launcher,
                       UpdateMemory memory);
