// Matmuls as tasks, and the way between those and the trainer's arguments.
#pragma once

#include "backends/cuda/jit/driver.h"
#include "backends/cuda/jit/task.h"
#include "backends/kernels.h"

// `at` is what follows "product:". It leaves the task to be measured.
int matmul_task_open(Task *task, const char *at, Error *err);
// False if the trainer's matmul does something that the name leaves out. A promoted kernel replaces every matmul of its
// name, so whatever MatmulArgs gains must be named or refused here.
bool matmul_task_name(char name[TASK_NAME_SIZE], const MatmulArgs *p);
// The trainer's matmul on the task's tensors.
MatmulArgs matmul_task_args(const Task *task, void *const *tensors);
// The other way: each of the task's tensors, from a matmul of its name.
void matmul_task_addresses(DeviceAddress *out, const Task *task, const MatmulArgs *p);
