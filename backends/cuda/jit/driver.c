#include "backends/cuda/jit/driver.h"

#include "base/memory.h"

#include <dlfcn.h>

// Constants and layouts from cuda.h.
enum { MAX_DYNAMIC_SHARED = 8, CLUSTER_DIMENSION = 4, MAP_F16 = 6, MAP_F32 = 7, MAP_BF16 = 9, PROMOTE_128 = 2 };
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
    const struct {
        void *slot;
        const char *name;
    } calls[] = {{&out->init, "cuInit"},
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
                 {&out->find_function, "cuModuleGetFunction"},
                 {&out->set_attribute, "cuFuncSetAttribute"},
                 {&out->launch, "cuLaunchKernelEx"},
                 {&out->encode_map, "cuTensorMapEncodeTiled"}};
    void *library = dlopen("libcuda.so.1", RTLD_LAZY);
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        void *function = library ? dlsym(library, calls[i].name) : NULL;
        if (!function)
            return fail(err, "there is no NVIDIA driver with %s; install version 525 or later", calls[i].name);
        memcpy(calls[i].slot, &function, sizeof function);
    }
    return 0;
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

// Finds the kernel, and allows it its shared memory.
static int prepare(void **function, const CudaDriver *driver, void *module, const KernelLaunch *launch, Error *err)
{
    int status = driver->find_function(function, module, launch->kernel);
    if (status == 0 && launch->shared_bytes)
        status = driver->set_attribute(*function, MAX_DYNAMIC_SHARED, (int)launch->shared_bytes);
    return driver_check(driver, status, launch->kernel, err);
}

int driver_launch(const CudaDriver *driver, void *function, const KernelLaunch *launch, void **arguments, void *stream)
{
    LaunchAttribute cluster = {.id = CLUSTER_DIMENSION};
    LaunchConfig config = {.shared_bytes = (unsigned)launch->shared_bytes, .stream = stream, .attributes = &cluster};
    for (int i = 0; i < 3; i++) {
        config.grid[i] = (unsigned)launch->grid[i];
        config.block[i] = (unsigned)launch->block[i];
        cluster.value[i] = (unsigned)launch->cluster[i];
        config.attribute_count |= launch->cluster[i] > 1;
    }
    return driver->launch(&config, function, arguments, NULL);
}

static int encode_map(EncodedMap *out, const CudaDriver *driver, const TensorMap *map, const TaskTensor *tensor,
                      DeviceAddress address)
{
    const uint64_t sizes[] = {(uint64_t)tensor->cols, (uint64_t)tensor->rows};
    const uint64_t row_bytes = sizes[0] * element_bytes(tensor->type);
    const uint32_t box[] = {(uint32_t)map->box[1], (uint32_t)map->box[0]}, steps[] = {1, 1};
    int type = tensor->type == ELEMENT_F32 ? MAP_F32 : tensor->type == ELEMENT_F16 ? MAP_F16 : MAP_BF16;
    int swizzle = map->swizzle == 128 ? 3 : (int)map->swizzle / 32;
    return driver->encode_map(out, type, 2, address, sizes, &row_bytes, box, steps, 0, swizzle, PROMOTE_128, 0);
}

int driver_bind(BoundLaunches *out, const CudaDriver *driver, void *module, Declaration *declaration, const Task *task,
                DeviceAddress *memory, Error *err)
{
    *out = (BoundLaunches){.declaration = declaration};
    for (int i = 0; i < declaration->map_count; i++) {
        const TensorMap *map = &declaration->maps[i];
        int status = encode_map(&out->maps[i], driver, map, &task->tensors[map->tensor], memory[map->tensor]);
        if (driver_check(driver, status, map->name, err) < 0)
            return -1;
    }
    for (int i = 0; i < declaration->launch_count; i++) {
        KernelLaunch *launch = &declaration->launches[i];
        if (prepare(&out->functions[i], driver, module, launch, err) < 0)
            return -1;
        for (int j = 0; j < launch->argument_count; j++) {
            Argument *a = &launch->arguments[j];
            out->lists[i][j] = a->kind == ARGUMENT_NUMBER   ? (void *)&a->value
                               : a->kind == ARGUMENT_MEMORY ? (void *)&memory[a->value]
                                                            : (void *)&out->maps[a->value];
        }
    }
    return 0;
}

int driver_launch_bound(const CudaDriver *driver, BoundLaunches *bound, void *stream, Error *err)
{
    for (int i = 0; i < bound->declaration->launch_count; i++) {
        const KernelLaunch *launch = &bound->declaration->launches[i];
        int status = driver_launch(driver, bound->functions[i], launch, bound->lists[i], stream);
        if (driver_check(driver, status, launch->kernel, err) < 0)
            return -1;
    }
    return 0;
}
