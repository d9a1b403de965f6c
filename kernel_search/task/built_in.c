#include "kernel_search/task/built_in.h"

extern const char kernel_ptx_text[], kernel_cluster_text[], kernel_ring_text[];
extern const char kernel_matmul_text[], kernel_matmul_f32_text[];

const SourceFile kernel_headers[] = {{"backends/cuda/hopper/ptx.cuh", kernel_ptx_text},
                                     {"backends/cuda/hopper/cluster.cuh", kernel_cluster_text},
                                     {"kernels/device/product_ring.cuh", kernel_ring_text}};

const char *kernel_built_in(const Task *task)
{
    return task->tensors[task->input_count].type == ELEMENT_F32 ? kernel_matmul_f32_text : kernel_matmul_text;
}
