#include "backends/cuda/jit/launches.h"

enum { MAP_BYTES = 0, MAP_F16 = 6, MAP_F32 = 7, MAP_BF16 = 9, PROMOTE_128 = 2 }; // from cuda.h

static int encode_map(EncodedMap *out, const CudaDriver *driver, const TensorMap *map, const TaskTensor *tensor,
                      DeviceAddress address)
{
    const uint64_t sizes[] = {(uint64_t)tensor->cols, (uint64_t)tensor->rows};
    const uint64_t row_bytes = sizes[0] * element_bytes(tensor->type);
    const uint32_t box[] = {(uint32_t)map->box[1], (uint32_t)map->box[0]}, steps[] = {1, 1};
    const int types[] = {[ELEMENT_BF16] = MAP_BF16,
                         [ELEMENT_F16] = MAP_F16,
                         [ELEMENT_F32] = MAP_F32,
                         [ELEMENT_E4M3] = MAP_BYTES,
                         [ELEMENT_E5M2] = MAP_BYTES};
    int type = types[tensor->type];
    int swizzle = map->swizzle == 128 ? 3 : (int)map->swizzle / 32;
    return driver->encode_map(out, type, 2, address, sizes, &row_bytes, box, steps, 0, swizzle, PROMOTE_128, 0);
}

int launches_bind(BoundLaunches *out, const CudaDriver *driver, void *module, Declaration *declaration,
                  const Task *task, DeviceAddress *memory, Error *err)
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
        if (driver_find_kernel(&out->functions[i], driver, module, launch->kernel, launch->shape.shared_bytes, err) < 0)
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

int launches_run(const CudaDriver *driver, BoundLaunches *bound, void *stream, Error *err)
{
    for (int i = 0; i < bound->declaration->launch_count; i++) {
        const KernelLaunch *launch = &bound->declaration->launches[i];
        int status = driver_launch(driver, bound->functions[i], &launch->shape, bound->lists[i], stream);
        if (driver_check(driver, status, launch->kernel, err) < 0)
            return -1;
    }
    return 0;
}
