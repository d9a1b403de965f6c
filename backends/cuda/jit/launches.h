// Makes the launches that a kernel file declares.
#pragma once

#include "backends/cuda/jit/declaration.h"

// A declaration's launches, ready to be made. It points into itself, the declaration and the addresses.
typedef struct {
    EncodedMap maps[MAX_MAPS];
    void *functions[MAX_LAUNCHES], *lists[MAX_LAUNCHES][MAX_ARGUMENTS + 1];
    const Declaration *declaration;
} BoundLaunches;
// `memory` has each of the task's tensors, and SCRATCH.
int launches_bind(BoundLaunches *out, const CudaDriver *driver, void *module, Declaration *declaration,
                  const Task *task, DeviceAddress *memory, Error *err);
int launches_run(const CudaDriver *driver, BoundLaunches *bound, void *stream, Error *err);
