// The calls of CUDA's driver API that load and launch kernels, loaded at run time. Each returns 0 on success.
#pragma once

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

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
    int (*load_image)(void **module, const void *image);
    int (*unload_module)(void *module);
    int (*occupancy)(int *blocks, void *function, int threads, size_t shared_bytes);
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
// Also allows the kernel its shared memory.
int driver_find_kernel(void **function, const CudaDriver *driver, void *module, const char *name, int64_t shared_bytes,
                       Error *err);

typedef struct {
    int64_t grid[3], block[3], cluster[3], shared_bytes;
} LaunchShape;
int driver_launch(const CudaDriver *driver, void *function, const LaunchShape *shape, void **arguments, void *stream);
