// The generated kernels of one card. Sources are noted as they turn up, and all that wait are compiled at once.
#pragma once

#include "backends/cuda/formula/nvrtc.h"
#include "backends/cuda/jit/driver.h"
#include "base/sha256.h"

#include <stdbool.h>

typedef struct {
    Digest key; // of what the source was made from
    char *source;
    int threads, shared_bytes;
    // Once it is loaded:
    void *handle, *function;
    int resident; // blocks that an SM can hold
} Module;

// The owner fills in the first part.
typedef struct {
    CudaDriver driver;
    int (*compile)(Buffer *image, const char *source, NvrtcTarget target, Error *err);
    NvrtcTarget target;
    int sms;
    bool hopper; // Hopper-only kernels may run
    void *stream, *workspace;
    size_t workspace_bytes;

    Module **modules;
    size_t count, loaded;
} FormulaCard;

Digest module_key(const Digest *program, const void *layout, size_t size);
// NULL if it has not been noted. Modules last until modules_close.
Module *modules_find(const FormulaCard *card, const Digest *key);
// Takes over the source, which defines a kernel named `formula`.
Module *modules_note(FormulaCard *card, Module module);
// Launches one, in clusters of `cluster` blocks. It must be loaded.
int module_launch(const FormulaCard *card, const Module *module, const int64_t grid[3], int cluster, void *params,
                  Error *err);
// Compiles and loads all that have been noted.
int modules_load(FormulaCard *card, Error *err);
void modules_close(FormulaCard *card);
