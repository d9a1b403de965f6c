#include "backends/cuda/jit/driver.h"

#include "base/memory.h"
#include "base/symbols.h"

#include <dlfcn.h>

// Constants and layouts from cuda.h.
enum { MAX_DYNAMIC_SHARED = 8, CLUSTER_DIMENSION = 4 };
typedef struct {
    int id, padding;
    _Alignas(8) unsigned value[16];
} LaunchAttribute;
typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    void *stream;
    LaunchAttribute *attributes;
    unsigned attribute_count;
} LaunchConfig;

int driver_check(const CudaDriver *driver, int status, const char *what, Error *err)
{
    const char *text = NULL;
    if (status == 0)
        return 0;
    driver->error_text(status, &text);
    return fail(err, "%s: %s (CUDA error %d)", what, text ? text : "it failed", status);
}

int driver_load(CudaDriver *out, Error *err)
{
    const Symbol calls[] = {{&out->init, "cuInit"},
                            {&out->error_text, "cuGetErrorString"},
                            {&out->device, "cuDeviceGet"},
                            {&out->retain_context, "cuDevicePrimaryCtxRetain"},
                            {&out->set_context, "cuCtxSetCurrent"},
                            {&out->synchronise, "cuCtxSynchronize"},
                            {&out->allocate, "cuMemAlloc_v2"},
                            {&out->set_bytes, "cuMemsetD8_v2"},
                            {&out->set_bytes_in, "cuMemsetD8Async"},
                            {&out->upload, "cuMemcpyHtoD_v2"},
                            {&out->download, "cuMemcpyDtoH_v2"},
                            {&out->load_module, "cuModuleLoad"},
                            {&out->load_image, "cuModuleLoadData"},
                            {&out->unload_module, "cuModuleUnload"},
                            {&out->occupancy, "cuOccupancyMaxActiveBlocksPerMultiprocessor"},
                            {&out->find_function, "cuModuleGetFunction"},
                            {&out->set_attribute, "cuFuncSetAttribute"},
                            {&out->launch, "cuLaunchKernelEx"},
                            {&out->encode_map, "cuTensorMapEncodeTiled"}};
    const char *missing = symbols_find(dlopen("libcuda.so.1", RTLD_LAZY), calls, COUNT_OF(calls));
    return missing ? fail(err, "there is no NVIDIA driver with %s; install version 525 or later", missing) : 0;
}

int driver_open(CudaDriver *out, Error *err)
{
    if (driver_load(out, err) < 0)
        return -1;
    void *context = NULL;
    int handle = 0, status = out->init(0);
    status = status ? status : out->device(&handle, 0);
    status = status ? status : out->retain_context(&context, handle);
    return driver_check(out, status ? status : out->set_context(context), "cannot open the card", err);
}

int driver_find_kernel(void **function, const CudaDriver *driver, void *module, const char *name, int64_t shared_bytes,
                       Error *err)
{
    int status = driver->find_function(function, module, name);
    if (status == 0 && shared_bytes)
        status = driver->set_attribute(*function, MAX_DYNAMIC_SHARED, (int)shared_bytes);
    return driver_check(driver, status, name, err);
}

int driver_launch(const CudaDriver *driver, void *function, const LaunchShape *shape, void **arguments, void *stream)
{
    LaunchAttribute cluster = {.id = CLUSTER_DIMENSION};
    LaunchConfig config = {.shared_bytes = (unsigned)shape->shared_bytes, .stream = stream, .attributes = &cluster};
    for (int i = 0; i < 3; i++) {
        config.grid[i] = (unsigned)shape->grid[i];
        config.block[i] = (unsigned)shape->block[i];
        cluster.value[i] = (unsigned)shape->cluster[i];
        config.attribute_count |= shape->cluster[i] > 1;
    }
    return driver->launch(&config, function, arguments, NULL);
}
