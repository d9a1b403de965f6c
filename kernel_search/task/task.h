// Tasks as the search sees them: by any name, at other sizes, and in words.
#pragma once

#include "backends/cuda/jit/task.h"
#include "backends/hardware.h"
#include "base/random.h"
#include "kernel_search/task/device/values.h"

// A built-in task's name, or a folder.
int task_open(Task *out, const char *name, Error *err);
// The same task at other sizes, drawn at random.
int task_vary(Task *out, const Task *task, Random *random, Error *err);
double task_peak_flops(const Task *task, const Hardware *card); // in the task's type; 0 if it is unknown
// The least time that the card's peaks allow, or 0 if they are unknown.
double task_limit_seconds(const Task *task, const Hardware *card);
typedef struct {
    char text[MAX_SIZES * (NAME_SIZE + 24)];
} TaskSizesText;
TaskSizesText task_sizes_text(const Task *task); // "M=64 N=64 K=512"
// Everything that the writer of a kernel needs to know.
void task_describe(Buffer *out, const Task *task);
