#include "backends/cuda/cudnn_matmul.h"

#include "backends/cuda/cudnn_graph.h"
#include "backends/cuda/libraries.h"
#include "base/memory.h"

#include <stdlib.h>

enum { A, B, C, ACTIVATED, THRESHOLD };

struct CudnnMatmul {
    cudnnHandle_t handle; // threads cannot share one
    Graph *graph;         // NULL if refused
    Error refusal;
};

static GraphTensor matrix(Graph *g, int slot, int64_t rows, int64_t cols, bool transposed)
{
    Extent stored = transposed ? extent_transposed(extent_dense(1, 1, cols, rows)) : extent_dense(1, 1, rows, cols);
    return graph_memory(g, slot, stored, CUDNN_DATA_BFLOAT16);
}

static GraphTensor apply(Graph *g, GraphTensor x, cudnnPointwiseMode_t mode, GraphTensor y)
{
    return graph_pointwise(g, mode, (Operands){.x = x, .b = y});
}

static void describe(Graph *g, const MatmulArgs *p)
{
    GraphTensor a = matrix(g, A, p->m, p->k, p->a_transposed), b = matrix(g, B, p->k, p->n, p->b_transposed);
    GraphTensor x = graph_matmul(g, graph_virtual(g, extent_dense(1, 1, p->m, p->n), CUDNN_DATA_FLOAT), a, b), factor;
    if (p->epilogue == EPILOGUE_RELU2) {
        x = apply(g, x, CUDNN_POINTWISE_SUB, graph_scalar(g, THRESHOLD));
        factor = x = graph_pointwise(g, CUDNN_POINTWISE_RELU_FWD, (Operands){.x = x});
    } else {
        factor = graph_pointwise(g, CUDNN_POINTWISE_SQRT, (Operands){.x = matrix(g, ACTIVATED, p->m, p->n, false)});
        x = apply(g, x, CUDNN_POINTWISE_MUL, graph_constant(g, 2));
    }
    graph_pointwise(g, CUDNN_POINTWISE_MUL, (Operands){x, factor, .out = matrix(g, C, p->m, p->n, false)});
}

int cudnn_matmul_variants(const MatmulArgs *args)
{
    bool pointwise = args->epilogue == EPILOGUE_RELU2 || args->epilogue == EPILOGUE_RELU2_BACKWARD;
    return pointwise && !args->a8.format && load_cudnn(&(Cuda){0}) ? CUDNN_MATMUL_VARIANTS : 0;
}

static int compile(CudnnMatmul *matmul, const Cuda *cuda, const MatmulArgs *args, int variant, Error *err)
{
    cudaSetDevice(cuda->backend.options.device); // each thread has its own
    cudnnStatus_t status = cudnn.Create(&matmul->handle);
    if (status != CUDNN_STATUS_SUCCESS || (status = cudnn.SetStream(matmul->handle, cuda->stream)))
        return fail(err, "cuDNN cannot start: %s", cudnn.GetErrorString(status));
    matmul->graph = graph_new(matmul->handle, 3);
    describe(matmul->graph, args);
    size_t bytes = 0;
    if (graph_compile(matmul->graph, variant, &bytes, err) < 0)
        return -1;
    return bytes <= WORKSPACE_BYTES ? 0 : fail(err, "cuDNN wants a workspace of %zu bytes", bytes);
}

CudnnMatmul *cudnn_matmul_build(const Cuda *cuda, const MatmulArgs *args, int variant)
{
    CudnnMatmul *matmul = xcalloc(1, sizeof *matmul);
    if (compile(matmul, cuda, args, variant, &matmul->refusal) < 0) {
        graph_free(matmul->graph);
        matmul->graph = NULL;
    }
    return matmul;
}

const char *cudnn_matmul_refusal(const CudnnMatmul *matmul)
{
    return matmul->graph ? NULL : matmul->refusal.message;
}

void cudnn_matmul_run(Cuda *cuda, CudnnMatmul *matmul, const MatmulArgs *args)
{
    const void *pointers[MAX_GRAPH_SLOTS] = {
        [A] = args->a, [B] = args->b, [C] = args->c, [ACTIVATED] = args->activated, [THRESHOLD] = &args->threshold};
    if (!matmul->graph || graph_run(matmul->graph, pointers, cuda->workspace, &matmul->refusal) < 0)
        cuda_fail(cuda, "a matmul with an epilogue: %s", matmul->refusal.message);
}

void cudnn_matmul_free(CudnnMatmul *matmul)
{
    if (!matmul)
        return;
    graph_free(matmul->graph);
    if (matmul->handle)
        cudnn.Destroy(matmul->handle);
    free(matmul);
}
