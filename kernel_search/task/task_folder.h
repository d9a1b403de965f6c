// A task of the user's own: a folder with task.json and reference.c (docs/kernels.md).
#pragma once

#include "kernel_search/task/task.h"

int task_folder_read(Task *out, const char *folder, Error *err);
// Appends the reference's source, which is the task's definition.
void task_folder_describe(Buffer *out, const Task *task);

// Compiles the reference, confined, into a program in the cache. The caller frees *program.
int task_folder_build(char **program, const Task *task, bool confined, Error *err);
// Runs it, confined, on the inputs of this seed. `outputs` gets every output in turn, as doubles.
int task_folder_run(Buffer *outputs, const char *program, const Task *task, uint64_t seed, bool confined, Error *err);
// Names the folder's files as they are now.
void task_folder_hash(char out[TASK_CONTENT_SIZE], const char *folder);
