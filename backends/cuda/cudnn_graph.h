// Building and running an operation graph through cuDNN's C backend API. The first failure is kept, later calls do
// nothing, and graph_compile reports it.
#pragma once

#include "base/error.h"

#include <cudnn.h>
#include <stdbool.h>

typedef struct {
    int64_t size[4], stride[4];
} Extent;

typedef struct {
    cudnnBackendDescriptor_t desc;
    Extent extent;
} GraphTensor;

typedef struct Graph Graph;

// Its tensors have the last `rank` axes of their extents: 4 for attention, and 3 for a matmul.
Graph *graph_new(cudnnHandle_t handle, int rank);
// Only an engine whose results repeat bit for bit may then run it.
void graph_require_determinism(Graph *graph);
void graph_free(Graph *graph);

Extent extent_dense(int64_t a, int64_t b, int64_t c, int64_t d);
Extent extent_transposed(Extent extent); // the last two axes

// Memory that graph_run finds at pointers[slot].
enum { MAX_GRAPH_SLOTS = 16 };
GraphTensor graph_memory(Graph *graph, int slot, Extent extent, cudnnDataType_t type);
// A value that exists only inside the kernel.
GraphTensor graph_virtual(Graph *graph, Extent extent, cudnnDataType_t type);
// A float in the host's memory, at pointers[slot].
GraphTensor graph_scalar(Graph *graph, int slot);
GraphTensor graph_constant(Graph *graph, float value);

// A pointwise op. Operands that the mode does not take are left out; without `out`, the result is virtual.
typedef struct {
    GraphTensor x, b, condition, out;
    int64_t axis; // of CUDNN_POINTWISE_GEN_INDEX
} Operands;
GraphTensor graph_pointwise(Graph *g, cudnnPointwiseMode_t mode, Operands with);
// These return `out`.
GraphTensor graph_matmul(Graph *graph, GraphTensor out, GraphTensor a, GraphTensor b);
GraphTensor graph_reduce(Graph *graph, GraphTensor out, cudnnReduceTensorOp_t how, GraphTensor x);
GraphTensor graph_reshape(Graph *graph, GraphTensor out, GraphTensor x);

// Builds one of the engines that cuDNN offers, counted round and round from its best guess; or the first that it can.
enum { ANY_ENGINE = -1 };
int graph_compile(Graph *graph, int engine, size_t *workspace_bytes, Error *err);
int graph_run(Graph *graph, const void *const pointers[MAX_GRAPH_SLOTS], void *workspace, Error *err);
