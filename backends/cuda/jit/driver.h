// The calls of CUDA's driver API that launch found kernels, loaded at run time. Each returns 0 on success.
#pragma once

#include "backends/cuda/jit/declaration.h"

typedef uint64_t DeviceAddress;
typedef struct {
    _Alignas(128) unsigned char bytes[128];
} EncodedMap;

typedef struct {
    int (*init)(unsigned flags);
    int (*error_text)(int error, const char **text);
    int (*device)(int *handle, int ordinal);
    int (*retain_context)(void **context, int handle);
    int (*set_context)(void *context);
    int (*synchronise)(void);
    int (*allocate)(DeviceAddress *out, size_t bytes);
    int (*set_bytes)(DeviceAddress to, unsigned char value, size_t bytes);
    int (*set_bytes_in)(DeviceAddress to, unsigned char value, size_t bytes, void *stream);
    int (*upload)(DeviceAddress to, const void *from, size_t bytes);
    int (*download)(void *to, DeviceAddress from, size_t bytes);
    int (*load_module)(void **module, const char *path);
    int (*find_function)(void **function, void *module, const char *name);
    int (*set_attribute)(void *function, int attribute, int value);
    int (*launch)(const void *config, void *function, void **arguments, void **extra);
    int (*encode_map)(EncodedMap *out, int type, uint32_t rank, DeviceAddress tensor, const uint64_t *sizes,
                      const uint64_t *strides, const uint32_t *box, const uint32_t *steps, int interleave, int swizzle,
                      int promotion, int fill);
} CudaDriver;

int driver_load(CudaDriver *out, Error *err);
// Also makes the first card's primary context current. It lasts until the process ends.
int driver_open(CudaDriver *out, Error *err);
// Turns a status into a message.
int driver_check(const CudaDriver *driver, int status, const char *what, Error *err);
int driver_launch(const CudaDriver *driver, void *function, const KernelLaunch *launch, void **arguments, void *stream);

// A declaration's launches, ready to be made. It points into itself, the declaration and the addresses.
typedef struct {
    EncodedMap maps[MAX_MAPS];
    void *functions[MAX_LAUNCHES], *lists[MAX_LAUNCHES][MAX_ARGUMENTS + 1];
    const Declaration *declaration;
} BoundLaunches;
// `memory` has each of the task's tensors, and SCRATCH.
int driver_bind(BoundLaunches *out, const CudaDriver *driver, void *module, Declaration *declaration, const Task *task,
                DeviceAddress *memory, Error *err);
int driver_launch_bound(const CudaDriver *driver, BoundLaunches *bound, void *stream, Error *err);
