// What a call's outputs are held against. The card compares a built-in task's, and the judge a folder's.
#pragma once

#include "backends/fp8_tensor.h"
#include "kernel_search/task/device/tally.h"
#include "kernel_search/task/task.h"

uint64_t input_seed(uint64_t call_seed, int tensor);
double input_value(const Task *task, int tensor, uint64_t call_seed, int64_t index);
typedef struct {
    Fp8Scale of[MAX_TENSORS]; // each input that is_scale
} CallScales;
CallScales input_scales(const Task *task, uint64_t call_seed);

// The work of one kernel of kernel_search/task/device/check.cuh.
typedef struct {
    const char *kernel;
    int64_t count;
    union {
        MatmulCheck matmul;
        AttentionCheck attention;
    } arguments;
} CardCheck;
// `tensors` are on the card.
CardCheck reference_card_check(const Task *task, const void *const *tensors, uint64_t call_seed);
void tally_merge(ErrorTally *into, const ErrorTally *other);

// The room that an output of a folder's task takes after the worker's answer.
size_t reference_output_bytes(const TaskTensor *tensor);
// Runs `program`, from task_folder_build, and compares all of `outputs` with it. tallies[i] goes with tensor i.
int reference_compare_folder(ErrorTally *tallies, const char *outputs, const Task *task, uint64_t seed,
                             const char *program, bool confined, Error *err);
