// Attention by our own kernels on Hopper, and otherwise through cuDNN. That finds its fused kernels by matching the
// graph's structure, so the order and the form of these operations matter, down to a multiplication by 1.
#include "backends/cuda/hopper/attention.h"
#include "backends/cuda/cudnn_graph.h"
#include "backends/cuda/libraries.h"
#include "backends/cuda/rows/around_attention.h"
#include "backends/fp8.h"
#include "base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { Q, K, V, OUT, LSE, DOUT, DQ, DK, DV, ROW_DOT, DQ_SUM, BIAS };

typedef struct {
    int rows, seq, heads, kv_heads, head_dim, value_dim, window, documents, keys_apart, backward;
    float scale;
} AttentionShape;

typedef struct {
    AttentionShape shape;
    Graph *graph;
    size_t workspace_bytes;
    void *own_workspace; // only if cuDNN wants more than was planned for it
} Compiled;

typedef struct Attentions {
    cudnnHandle_t handle;
    Compiled *compiled;
    size_t count;
} Attentions;

typedef struct {
    Graph *g;
    AttentionShape s;
    Extent q, k, v, out, scores, per_query; // axes are (row, head, token, channel)
} Builder;

static Builder builder_of(Graph *g, AttentionShape s)
{
    int64_t d = s.head_dim, dv = s.value_dim, packed = (s.heads + s.kv_heads) * d + s.kv_heads * dv,
            joined = s.heads * dv, keys = s.keys_apart ? s.kv_heads * d : packed;
    return (Builder){g,
                     s,
                     .q = {{s.rows, s.heads, s.seq, d}, {s.seq * packed, d, packed, 1}},
                     .k = {{s.rows, s.kv_heads, s.seq, d}, {s.seq * keys, d, keys, 1}},
                     .v = {{s.rows, s.kv_heads, s.seq, dv}, {s.seq * packed, dv, packed, 1}},
                     .out = {{s.rows, s.heads, s.seq, dv}, {s.seq * joined, dv, joined, 1}},
                     .scores = extent_dense(s.rows, s.heads, s.seq, s.seq),
                     .per_query = extent_dense(s.rows, s.heads, s.seq, 1)};
}

static GraphTensor bf16_at(const Builder *b, int slot, Extent extent)
{
    return graph_memory(b->g, slot, extent, CUDNN_DATA_BFLOAT16);
}

static GraphTensor fp32_at(const Builder *b, int slot, Extent extent)
{
    return graph_memory(b->g, slot, extent, CUDNN_DATA_FLOAT);
}

static GraphTensor fp32(const Builder *b, Extent extent)
{
    return graph_virtual(b->g, extent, CUDNN_DATA_FLOAT);
}

static GraphTensor apply(const Builder *b, GraphTensor x, cudnnPointwiseMode_t mode, GraphTensor y)
{
    return graph_pointwise(b->g, mode, (Operands){.x = x, .b = y});
}

static GraphTensor index_along(const Builder *b, GraphTensor scores, int axis)
{
    return graph_pointwise(b->g, CUDNN_POINTWISE_GEN_INDEX, (Operands){.x = scores, .axis = axis});
}

static GraphTensor keep_where(const Builder *b, GraphTensor scores, GraphTensor condition)
{
    Operands operands = {.x = scores, .b = graph_constant(b->g, -INFINITY), .condition = condition};
    return graph_pointwise(b->g, CUDNN_POINTWISE_BINARY_SELECT, operands);
}

static int bias_stride(int seq)
{
    return (seq + 7) / 8 * 8;
}

// The document mask is a bias in memory, which cuDNN's fused kernels take both ways.
static GraphTensor within_documents(const Builder *b, GraphTensor scores)
{
    int64_t seq = b->s.seq, stride = bias_stride(b->s.seq);
    Extent bias = {{b->s.rows, 1, seq, seq}, {seq * stride, seq * stride, stride, 1}};
    return b->s.documents ? apply(b, scores, CUDNN_POINTWISE_ADD, bf16_at(b, BIAS, bias)) : scores;
}

// Keeps key <= query, and key + window + 1 > query.
static GraphTensor masked(const Builder *b, GraphTensor scores)
{
    GraphTensor query = index_along(b, scores, 2), key = index_along(b, scores, 3);
    scores = keep_where(b, scores, apply(b, query, CUDNN_POINTWISE_CMP_GE, key));
    if (b->s.window + 1 >= b->s.seq)
        return scores;
    query = index_along(b, scores, 2);
    key = index_along(b, scores, 3);
    GraphTensor horizon = apply(b, key, CUDNN_POINTWISE_ADD, graph_constant(b->g, (float)(b->s.window + 1)));
    return keep_where(b, scores, apply(b, horizon, CUDNN_POINTWISE_CMP_GT, query));
}

static void describe_forward(const Builder *b)
{
    Graph *g = b->g;
    GraphTensor scores =
        graph_matmul(g, fp32(b, b->scores), bf16_at(b, Q, b->q), bf16_at(b, K, extent_transposed(b->k)));
    scores = masked(b, within_documents(b, apply(b, scores, CUDNN_POINTWISE_MUL, graph_constant(g, b->s.scale))));
    GraphTensor peak = graph_reduce(g, fp32(b, b->per_query), CUDNN_REDUCE_TENSOR_MAX, scores);
    GraphTensor shifted = apply(b, scores, CUDNN_POINTWISE_SUB, peak);
    GraphTensor weights = graph_pointwise(g, CUDNN_POINTWISE_EXP, (Operands){.x = shifted});
    GraphTensor total = graph_reduce(g, fp32(b, b->per_query), CUDNN_REDUCE_TENSOR_ADD, weights);
    GraphTensor log_total = graph_pointwise(g, CUDNN_POINTWISE_LOG, (Operands){.x = total});
    graph_pointwise(g, CUDNN_POINTWISE_ADD, (Operands){peak, log_total, .out = fp32_at(b, LSE, b->per_query)});
    GraphTensor shares = graph_virtual(g, b->scores, CUDNN_DATA_BFLOAT16);
    graph_pointwise(g, CUDNN_POINTWISE_DIV, (Operands){weights, total, .out = shares});
    graph_matmul(g, bf16_at(b, OUT, b->out), shares, bf16_at(b, V, b->v));
}

// slot = by_score^T by_query, summed over the query heads of each group.
static void describe_kv_gradient(const Builder *b, int slot, GraphTensor by_score, GraphTensor by_query)
{
    Graph *g = b->g;
    GraphTensor flipped =
        graph_reshape(g, graph_virtual(g, extent_transposed(b->scores), CUDNN_DATA_BFLOAT16), by_score);
    GraphTensor result = bf16_at(b, slot, slot == DV ? b->v : b->k);
    if (b->s.heads == b->s.kv_heads) {
        graph_matmul(g, result, flipped, by_query);
        return;
    }
    GraphTensor by_head =
        graph_virtual(g, extent_dense(b->s.rows, b->s.heads, b->s.seq, result.extent.size[3]), CUDNN_DATA_BFLOAT16);
    graph_reduce(g, result, CUDNN_REDUCE_TENSOR_ADD, graph_matmul(g, by_head, flipped, by_query));
}

static void describe_backward(const Builder *b, bool deterministic)
{
    Graph *g = b->g;
    GraphTensor q = bf16_at(b, Q, b->q), keys = bf16_at(b, K, extent_transposed(b->k)), dout = bf16_at(b, DOUT, b->out);
    GraphTensor scale = graph_constant(g, b->s.scale);

    GraphTensor matmuls = apply(b, dout, CUDNN_POINTWISE_MUL, bf16_at(b, OUT, b->out));
    GraphTensor row_dot = graph_reduce(g, fp32(b, b->per_query), CUDNN_REDUCE_TENSOR_ADD, matmuls);
    row_dot = graph_pointwise(g, CUDNN_POINTWISE_MUL,
                              (Operands){row_dot, graph_constant(g, 1), .out = fp32_at(b, ROW_DOT, b->per_query)});

    GraphTensor scores = apply(b, graph_matmul(g, fp32(b, b->scores), q, keys), CUDNN_POINTWISE_MUL, scale);
    scores = masked(b, apply(b, within_documents(b, scores), CUDNN_POINTWISE_SUB, fp32_at(b, LSE, b->per_query)));
    GraphTensor shares = graph_pointwise(g, CUDNN_POINTWISE_EXP, (Operands){.x = scores});
    describe_kv_gradient(b, DV, shares, dout);

    GraphTensor dscores = graph_matmul(g, fp32(b, b->scores), dout, bf16_at(b, V, extent_transposed(b->v)));
    dscores = apply(b, dscores, CUDNN_POINTWISE_SUB, row_dot);
    dscores = apply(b, apply(b, dscores, CUDNN_POINTWISE_MUL, shares), CUDNN_POINTWISE_MUL, scale);
    describe_kv_gradient(b, DK, dscores, q);

    // Summing dq in fp32 memory selects the faster kernel, whose atomic additions come in any order.
    GraphTensor k = graph_reshape(g, graph_virtual(g, b->k, CUDNN_DATA_BFLOAT16), keys), dq = bf16_at(b, DQ, b->q);
    if (deterministic) {
        graph_matmul(g, dq, dscores, k);
        return;
    }
    GraphTensor sum = fp32_at(b, DQ_SUM, extent_dense(b->s.rows, b->s.heads, b->s.seq, b->s.head_dim));
    graph_pointwise(g, CUDNN_POINTWISE_IDENTITY, (Operands){graph_matmul(g, sum, dscores, k), .out = dq});
}

// The scratch is the documents' bias, and for backward also the row dots, the fp32 dq, dqkv on its way to FP8, and then
// cuDNN's workspace.
typedef struct {
    size_t row_dots, dq_sum, dqkv, workspace, end;
} ScratchLayout;

static size_t aligned(size_t bytes)
{
    return (bytes + 1023) / 1024 * 1024;
}

static ScratchLayout scratch_layout(const AttentionArgs *args, BackendOptions options)
{
    const HeadLayout *h = &args->layout;
    size_t queries = (size_t)args->tokens * (size_t)h->heads, elements = queries * (size_t)h->head_dim;
    ScratchLayout at = {.row_dots =
                            args->documents ? aligned(2 * (size_t)args->tokens * (size_t)bias_stride(h->seq)) : 0};
    at.dq_sum = at.row_dots + aligned(queries * sizeof(float));
    at.dqkv = at.dq_sum + (options.deterministic ? 0 : aligned(elements * sizeof(float)));
    at.workspace = at.dqkv + (args->dqkv8.format ? aligned(2 * (size_t)args->tokens * (size_t)qkv_width(h)) : 0);
    // Grouped heads keep dk and dv by query head, and the deterministic kernel keeps every score's gradient.
    at.end = at.workspace + (1 << 20) +
             (h->heads > h->kv_heads ? 2 * (elements + queries * (size_t)value_dim_of(h)) : 0) +
             (options.deterministic ? 2 * queries * (size_t)h->seq : 0);
    return at;
}

size_t cuda_attention_scratch_bytes(const AttentionArgs *shape, BackendOptions options)
{
    // Memory is planned without a card, so there is room for either way.
    size_t library = scratch_layout(shape, options).end;
    size_t own = hopper_attention_supports(shape) ? hopper_attention_scratch_bytes(shape) : 0;
    return own > library ? own : library;
}

static Compiled *prepare(Cuda *cuda, const AttentionArgs *args, bool backward)
{
    if (!cuda->attentions && load_cudnn(cuda)) {
        cuda->attentions = xcalloc(1, sizeof(Attentions));
        cudnnStatus_t status = cudnn.Create(&cuda->attentions->handle);
        if (status != CUDNN_STATUS_SUCCESS || (status = cudnn.SetStream(cuda->attentions->handle, cuda->stream)))
            cuda_fail(cuda, "cuDNN cannot start: %s", cudnn.GetErrorString(status));
    }
    if (cuda->failed)
        return NULL;
    Attentions *all = cuda->attentions;
    const HeadLayout *h = &args->layout;
    AttentionShape s = {(int)(args->tokens / h->seq),
                        h->seq,
                        h->heads,
                        h->kv_heads,
                        h->head_dim,
                        value_dim_of(h),
                        args->window,
                        args->documents,
                        args->keys != NULL,
                        backward,
                        args->scale};
    for (size_t i = 0; i < all->count; i++)
        if (memcmp(&all->compiled[i].shape, &s, offsetof(AttentionShape, scale)) == 0 &&
            all->compiled[i].shape.scale == s.scale)
            return &all->compiled[i];

    all->compiled = array_grow(all->compiled, all->count, sizeof(Compiled));
    Compiled *compiled = &all->compiled[all->count++];
    *compiled = (Compiled){s, .graph = graph_new(all->handle, 4)};
    if (cuda->backend.options.deterministic)
        graph_require_determinism(compiled->graph);
    Builder builder = builder_of(compiled->graph, s);
    if (backward)
        describe_backward(&builder, cuda->backend.options.deterministic);
    else
        describe_forward(&builder);
    Error err;
    if (graph_compile(compiled->graph, ANY_ENGINE, &compiled->workspace_bytes, &err) < 0)
        cuda_fail(cuda, "attention with %d heads of %d over %d tokens: %s", s.heads, s.head_dim, s.seq, err.message);
    return cuda->failed ? NULL : compiled;
}

static void run(Cuda *cuda, const AttentionArgs *args, bool backward)
{
    Compiled *compiled = prepare(cuda, args, backward);
    if (!compiled)
        return;
    size_t head_bytes = 2 * (size_t)args->layout.head_dim, room = WORKSPACE_BYTES;
    size_t k = head_bytes * (size_t)args->layout.heads, v = k + head_bytes * (size_t)args->layout.kv_heads;
    const char *qkv = args->qkv;
    const void *pointers[MAX_GRAPH_SLOTS] = {[Q] = qkv,         [K] = args->keys ? args->keys : qkv + k,
                                             [V] = qkv + v,     [OUT] = args->out,
                                             [LSE] = args->lse, [BIAS] = args->scratch};
    if (args->documents)
        cuda_document_bias(cuda, args, args->scratch, bias_stride(args->layout.seq));
    void *workspace = cuda->workspace;
    if (backward) {
        ScratchLayout at = scratch_layout(args, cuda->backend.options);
        char *dqkv = args->dqkv, *scratch = args->scratch;
        pointers[DOUT] = args->dout;
        pointers[DQ] = dqkv;
        pointers[DK] = args->keys ? args->dkeys : dqkv + k;
        pointers[DV] = dqkv + v;
        pointers[ROW_DOT] = scratch + at.row_dots;
        pointers[DQ_SUM] = scratch + at.dq_sum;
        if (compiled->workspace_bytes > room) {
            workspace = scratch + at.workspace;
            room = at.end - at.workspace;
        }
    }
    if (compiled->workspace_bytes > room) {
        if (!compiled->own_workspace &&
            !CUDA_TRY(cuda, cudaMalloc(&compiled->own_workspace, compiled->workspace_bytes)))
            return;
        workspace = compiled->own_workspace;
    }
    Error err;
    if (graph_run(compiled->graph, pointers, workspace, &err) < 0)
        cuda_fail(cuda, "attention: %s", err.message);
}

static bool choose_own_kernel(Cuda *cuda, const AttentionArgs *args)
{
    if (cuda->hopper && !hopper_attention_supports(args))
        cuda->backend.slow_path =
            "cuDNN, as Hopper's kernels take heads of 64 or 128, values no narrower, and a multiple of 128 tokens";
    bool own = cuda->hopper && hopper_attention_supports(args);
    cuda->backend.launches[own ? ROUTE_HOPPER_ATTENTION : ROUTE_LIBRARY]++;
    return own;
}

void cuda_attention_forward(Backend *self, const AttentionArgs *args)
{
    Cuda *cuda = cuda_of(self);
    if (choose_own_kernel(cuda, args))
        CUDA_TRY(cuda, hopper_attention_forward(args, cuda->workspace, cuda->stream));
    else
        run(cuda, args, false);
    if (args->sinks)
        cuda_sinks_forward(cuda, args);
}

static void own_backward(Cuda *cuda, const AttentionArgs *args)
{
    const HeadLayout *h = &args->layout;
    CUDA_TRY(cuda, hopper_attention_backward(args, cuda->workspace, cuda->stream));
    if (h->gains)
        cuda_sum_partials(cuda, h->dgains, cuda->workspace, h->heads, (int)(args->tokens / GAIN_SHARE_TOKENS),
                          h->heads);
}

static void library_backward(Cuda *cuda, const AttentionArgs *args)
{
    AttentionArgs wide = *args;
    if (args->dqkv8.format)
        wide.dqkv = (char *)args->scratch + scratch_layout(args, cuda->backend.options).dqkv;
    run(cuda, &wide, true);
    HeadsArgs heads = heads_in_place(&args->layout, args->tokens, args->qkv, wide.dqkv);
    heads.heads = args->keys ? args->layout.heads : heads.heads;
    cuda_heads_backward(&cuda->backend, &heads);
    if (args->dqkv8.format)
        cuda_convert_to_fp8(cuda, &(QuantiseArgs){args->tokens, qkv_width(&args->layout), wide.dqkv,
                                                  .y = {args->dqkv, .fp8 = args->dqkv8}});
}

void cuda_attention_backward(Backend *self, const AttentionArgs *args)
{
    Cuda *cuda = cuda_of(self);
    const HeadLayout *h = &args->layout;
    if (args->sinks)
        cuda_sinks_backward(cuda, args);
    if (args->dqkv8.format)
        cuda_find_scale(cuda, args->dqkv8, args->dout, args->tokens, h->heads * value_dim_of(h), DQKV_HEADROOM);
    (choose_own_kernel(cuda, args) ? own_backward : library_backward)(cuda, args);
}

void cuda_attentions_close(Cuda *cuda)
{
    Attentions *all = cuda->attentions;
    if (!all)
        return;
    for (size_t i = 0; i < all->count; i++) {
        graph_free(all->compiled[i].graph);
        cudaFree(all->compiled[i].own_workspace);
    }
    if (all->handle)
        cudnn.Destroy(all->handle);
    free(all->compiled);
    free(all);
}
