// Attention, a block of queries at a time against all the keys that any of them sees.
#include "backends/cpu/kernels.h"
#include "backends/fp8.h"
#include "base/memory.h"

#include <cblas.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { QUERY_BLOCK = 32 };

typedef struct {
    const AttentionArgs *args;
    int first_query, queries, first_key, keys; // positions within the row
    int64_t q, k, v, out, lse;                 // offsets of the first query's and first key's data
    int head, size, value_size, stride, out_stride;
    const int32_t *document_starts; // of the row, or NULL
} Block;

static int first_key_seen(const Block *b, int query)
{
    return MAX(b->document_starts ? b->document_starts[query] : 0, query - b->args->window);
}

static Block block_at(const AttentionArgs *args, int64_t row, int head, int first_query)
{
    const HeadLayout *layout = &args->layout;
    Block b = {args,
               first_query,
               .head = head,
               .size = layout->head_dim,
               .value_size = value_dim_of(layout),
               .stride = qkv_width(layout)};
    int kv_head = head / (layout->heads / layout->kv_heads);
    b.queries = MIN(QUERY_BLOCK, layout->seq - first_query);
    b.document_starts = args->documents ? args->document_starts + row * layout->seq : NULL;
    b.first_key = first_key_seen(&b, first_query);
    b.keys = first_query + b.queries - b.first_key;
    b.out_stride = layout->heads * b.value_size;
    b.q = (row * layout->seq + first_query) * b.stride + head * b.size;
    b.k = (row * layout->seq + b.first_key) * b.stride + (layout->heads + kv_head) * b.size;
    b.v = b.k + (layout->kv_heads - kv_head) * b.size + kv_head * b.value_size;
    b.out = (row * layout->seq + first_query) * b.out_stride + head * b.value_size;
    b.lse = (row * layout->heads + head) * layout->seq + first_query;
    return b;
}

// scores[queries, keys] = scale * x[queries, size] y[keys, size]^T, where y lies in qkv
static void score(const Block *b, int size, float *scores, float scale, const float *x, int x_stride, const float *y)
{
    if (b->queries == 1) // sgemm would first copy y
        cblas_sgemv(CblasRowMajor, CblasNoTrans, b->keys, size, scale, y, b->stride, x, 1, 0, scores, 1);
    else
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, b->queries, b->keys, size, scale, x, x_stride, y,
                    b->stride, 0, scores, b->keys);
}

// x[queries, size] = weights[queries, keys] y[keys, size], where y lies in qkv
static void gather(const Block *b, int size, float *x, int x_stride, const float *weights, const float *y)
{
    if (b->queries == 1)
        cblas_sgemv(CblasRowMajor, CblasTrans, b->keys, size, 1, y, b->stride, weights, 1, 0, x, 1);
    else
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, b->queries, size, b->keys, 1, weights, b->keys, y,
                    b->stride, 0, x, x_stride);
}

// y[keys, size] += weights[queries, keys]^T x[queries, size], where y lies in dqkv
static void scatter(const Block *b, int size, float *y, const float *weights, const float *x, int x_stride)
{
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, b->keys, size, b->queries, 1, weights, b->keys, x, x_stride, 1,
                y, b->stride);
}

// Zeroes the scores of the keys that query i does not see, and returns the `*count` others.
static float *visible(const Block *b, float *scores, int i, int *count)
{
    float *row = row_of(scores, i, b->keys);
    int query = b->first_query + i;
    int from = first_key_seen(b, query) - b->first_key, to = query + 1 - b->first_key;
    memset(row, 0, sizeof(float) * from);
    memset(row + to, 0, sizeof(float) * (b->keys - to));
    *count = to - from;
    return row + from;
}

static void forward_block(const Block *b, float *weights)
{
    const float *qkv = b->args->qkv;
    score(b, b->size, weights, b->args->scale, qkv + b->q, b->stride, qkv + b->k);
    for (int i = 0, count; i < b->queries; i++) {
        float *row = visible(b, weights, i, &count);
        float sink = b->args->sinks ? b->args->sinks[b->head] : -INFINITY, most = MAX(sink, vector_max(count, row));
        float sum = vector_exp(count, row, row, most) + expf(sink - most);
        vector_scale_add(count, row, 1 / sum, row, NULL);
        b->args->lse[b->lse + i] = most + logf(sum);
    }
    gather(b, b->value_size, (float *)b->args->out + b->out, b->out_stride, weights, qkv + b->v);
}

VECTORISED static void softmax_backward(int n, float *dweights, const float *weights, float mean, float scale)
{
#pragma omp simd
    for (int i = 0; i < n; i++)
        dweights[i] = scale * weights[i] * (dweights[i] - mean);
}

// dout . out of the head that starts at this element.
static float dot_of(const AttentionArgs *args, int64_t first)
{
    int size = value_dim_of(&args->layout);
    if (!args->dots)
        return vector_dot(size, (const float *)args->dout + first, (const float *)args->out + first);
    float sum = 0;
    for (int i = 0; i < size / DOT_CHANNELS; i++)
        sum += args->dots[first / DOT_CHANNELS + i];
    return sum;
}

static void backward_block(const Block *b, float *weights, float *dweights)
{
    const AttentionArgs *args = b->args;
    const float *qkv = args->qkv, *dout = (const float *)args->dout + b->out;
    float *dqkv = args->dqkv;
    score(b, b->size, weights, args->scale, qkv + b->q, b->stride, qkv + b->k);
    score(b, b->value_size, dweights, 1, dout, b->out_stride, qkv + b->v);
    for (int i = 0, count; i < b->queries; i++) {
        float *row = visible(b, weights, i, &count);
        vector_exp(count, row, row, args->lse[b->lse + i]);
        float mean = dot_of(args, b->out + (int64_t)i * b->out_stride);
        softmax_backward(b->keys, row_of(dweights, i, b->keys), row_of(weights, i, b->keys), mean, args->scale);
    }
    gather(b, b->size, dqkv + b->q, b->stride, dweights, qkv + b->k);
    scatter(b, b->size, dqkv + b->k, dweights, qkv + b->q, b->stride);
    scatter(b, b->value_size, dqkv + b->v, weights, dout, b->out_stride);
}

void cpu_attention_from(const AttentionArgs *args, int first_query)
{
    const HeadLayout *layout = &args->layout;
#pragma omp parallel
    {
        float *weights = xmalloc(sizeof(float) * QUERY_BLOCK * layout->seq);
#pragma omp for collapse(2) schedule(dynamic)
        for (int64_t row = 0; row < args->tokens / layout->seq; row++)
            for (int head = 0; head < layout->heads; head++)
                for (int query = first_query; query < layout->seq; query += QUERY_BLOCK) {
                    Block block = block_at(args, row, head, query);
                    block.out -= (int64_t)first_query * block.out_stride;
                    block.lse -= (int64_t)first_query * (head + 1);
                    forward_block(&block, weights);
                }
        free(weights);
    }
}

void cpu_insert_keys(float *qkv, const AttentionArgs *args)
{
    const HeadLayout *h = &args->layout;
    int width = h->kv_heads * h->head_dim;
    for (int64_t t = 0; args->keys && t < args->tokens; t++)
        memcpy(row_of(qkv, t, qkv_width(h)) + h->heads * h->head_dim, row_of(args->keys, t, width),
               sizeof(float) * width);
}

// If the keys lie apart, points args->qkv to a copy that has them, and gives that for the caller to free.
static float *join_keys(AttentionArgs *args)
{
    if (!args->keys)
        return NULL;
    size_t bytes = sizeof(float) * args->tokens * qkv_width(&args->layout);
    float *qkv = memcpy(xmalloc(bytes), args->qkv, bytes);
    cpu_insert_keys(qkv, args);
    args->qkv = qkv;
    return qkv;
}

void cpu_attention_forward(Backend *self, const AttentionArgs *args)
{
    (void)self;
    AttentionArgs joined = *args;
    float *qkv = join_keys(&joined);
    cpu_attention_from(&joined, 0);
    free(qkv);
}

static void sinks_backward(const AttentionArgs *args)
{
    int seq = args->layout.seq, heads = args->layout.heads, size = value_dim_of(&args->layout);
#pragma omp parallel for
    for (int head = 0; head < heads; head++) {
        double sum = 0;
        for (int64_t t = 0; t < args->tokens; t++)
            sum +=
                expf(args->sinks[head] - args->lse[(t / seq * heads + head) * seq + t % seq]) *
                vector_dot(size, row_of(args->dout, t * heads + head, size), row_of(args->out, t * heads + head, size));
        args->dsinks[head] -= (float)sum;
    }
}

static void backward(Backend *self, const AttentionArgs *args)
{
    const HeadLayout *layout = &args->layout;
    int group = layout->heads / layout->kv_heads, keys_width = layout->kv_heads * layout->head_dim;
    AttentionArgs joined = *args;
    float *qkv = join_keys(&joined);
    memset(args->dqkv, 0, sizeof(float) * args->tokens * qkv_width(layout));
#pragma omp parallel
    {
        float *weights = xmalloc(sizeof(float) * QUERY_BLOCK * layout->seq);
        float *dweights = xmalloc(sizeof(float) * QUERY_BLOCK * layout->seq);
        // One thread takes all the heads that add to the same keys and values.
#pragma omp for collapse(2) schedule(dynamic)
        for (int64_t row = 0; row < args->tokens / layout->seq; row++)
            for (int kv_head = 0; kv_head < layout->kv_heads; kv_head++)
                for (int head = kv_head * group; head < (kv_head + 1) * group; head++)
                    for (int query = 0; query < layout->seq; query += QUERY_BLOCK) {
                        Block block = block_at(&joined, row, head, query);
                        backward_block(&block, weights, dweights);
                    }
        free(weights);
        free(dweights);
    }
    free(qkv);
    for (int64_t t = 0; args->keys && t < args->tokens; t++)
        memcpy(row_of(args->dkeys, t, keys_width),
               row_of(args->dqkv, t, qkv_width(layout)) + layout->heads * layout->head_dim, sizeof(float) * keys_width);
    HeadsArgs heads = heads_in_place(layout, args->tokens, args->qkv, args->dqkv);
    heads.heads = args->keys ? layout->heads : heads.heads;
    cpu_heads_backward(self, &heads);
    if (args->sinks)
        sinks_backward(args);
}

void cpu_attention_backward(Backend *self, const AttentionArgs *args)
{
    if (!args->dqkv8.format) {
        backward(self, args);
        return;
    }
    int width = qkv_width(&args->layout);
    AttentionArgs wide = *args;
    wide.dqkv = xcalloc(args->tokens * width, sizeof(float));
    backward(self, &wide);
    float reach = cpu_reach(args->dout, args->tokens, args->layout.heads * value_dim_of(&args->layout));
    cpu_copy_to_fp8((Fp8Copy){args->dqkv, .fp8 = args->dqkv8}, wide.dqkv, args->tokens, width, DQKV_HEADROOM * reach);
    free(wide.dqkv);
}
