// Drivers for matmuls, attention, and the adjustments between them.
#include "tests/backends/cases.h"

#include <sys/param.h>

static HeadLayout head_layout(Trial *trial, HeadShape shape)
{
    HeadLayout layout = {
        .seq = shape.seq, .heads = shape.heads, .kv_heads = shape.kv_heads, .head_dim = shape.head_dim};
    float *rope = filled(shape.seq * shape.head_dim, 0);
    for (int t = 0; t < shape.seq; t++)
        for (int j = 0; j < shape.head_dim / 2; j++) {
            double angle = t * pow(10000, -2.0 * j / shape.head_dim);
            rope[t * shape.head_dim + 2 * j] = cos(angle);
            rope[t * shape.head_dim + 2 * j + 1] = sin(angle);
        }
    layout.rope = input(trial, "rope", FLOATS, shape.seq * shape.head_dim, rope);
    return layout;
}

static int qkv_width(HeadShape shape)
{
    return (shape.heads + 2 * shape.kv_heads) * shape.head_dim;
}

void drive_matmul(Trial *trial, const Case *shape)
{
    MatmulArgs p = {.m = shape->m, .n = shape->n, .k = shape->k, .batch = MAX(shape->batch, 1)};
    p.a_transposed = shape->stored[0] == 't';
    p.b_transposed = shape->stored[1] == 't';
    p.scale = shape->scale != 0 ? shape->scale : 1;
    p.add_scale = shape->add_scale != 0 ? shape->add_scale : shape->add != ADD_NONE;
    p.c_fp32 = shape->fp32;
    p.epilogue = shape->epilogue;
    if (p.epilogue == EPILOGUE_HEADS) {
        p.n = qkv_width(shape->heads);
        p.heads = head_layout(trial, shape->heads);
        if (!shape->heads.no_norm)
            p.heads.rstd = output(trial, "rstd", FLOATS, p.m * (p.heads.heads + p.heads.kv_heads), ROUNDED_ONCE);
    }

    int64_t count = p.batch * p.m * p.n;
    p.a = activations(trial, "a", p.batch * p.m * p.k, 1);
    p.b = activations(trial, "b", p.batch * p.k * p.n, 1.5F / sqrtf(p.k));
    if (p.epilogue == EPILOGUE_RELU2_BACKWARD) {
        float *activated = bell(trial, count, 1);
        for (int64_t i = 0; i < count; i++)
            activated[i] = fmaxf(activated[i], 0);
        p.activated = input(trial, "activated", ACTIVATIONS, count, activated);
    }

    Element element = p.c_fp32 ? FLOATS : ACTIVATIONS;
    double tolerance = p.c_fp32 ? FP32 : p.epilogue || shape->add ? ROUNDED_TWICE : ROUNDED_ONCE;
    p.c = updated(trial, "c", element, count, shape->add == ADD_IN_PLACE ? bell(trial, count, 1) : NULL, tolerance);
    if (shape->add != ADD_NONE)
        p.add = shape->add == ADD_IN_PLACE ? p.c : input(trial, "add", element, count, bell(trial, count, 1));
    trial->backend->matmul(trial->backend, &p);
}

static AttentionArgs attention_shape(Trial *trial, const Case *shape)
{
    AttentionArgs a = {.tokens = shape->rows * shape->heads.seq, .layout = head_layout(trial, shape->heads)};
    a.window = shape->window ? shape->window : shape->heads.seq - 1;
    a.scale = shape->scale != 0 ? shape->scale : 1 / sqrtf(shape->heads.head_dim);
    int64_t count = a.tokens * (a.layout.heads + a.layout.kv_heads);
    if (!shape->heads.no_norm)
        a.layout.rstd = input(trial, "rstd", FLOATS, count, between(trial, count, 0.5F, 2));
    return a;
}

// Backward follows the same backend's forward, as it does in training.
static void attend(Trial *trial, AttentionArgs *a, HeadShape shape, float *qkv, float *dout)
{
    Backend *backend = trial->backend;
    int64_t qkv_count = a->tokens * qkv_width(shape), out_count = a->tokens * shape.heads * shape.head_dim;
    a->qkv = input(trial, "qkv", ACTIVATIONS, qkv_count, qkv);
    a->out = output(trial, "out", ACTIVATIONS, out_count, ROUNDED_TWICE);
    a->lse = output(trial, "lse", FLOATS, a->tokens * shape.heads, FP32);
    backend->attention_forward(backend, a);

    a->dout = input(trial, "dout", ACTIVATIONS, out_count, dout);
    a->dqkv = output(trial, "dqkv", ACTIVATIONS, qkv_count, ROUNDED_OFTEN);
    a->scratch = scratch(trial, backend->traits.attention_scratch_bytes(a, backend->options));
    backend->attention_backward(backend, a);
}

void drive_attention(Trial *trial, const Case *shape)
{
    AttentionArgs a = attention_shape(trial, shape);
    float *qkv = bell(trial, a.tokens * qkv_width(shape->heads), 1);
    attend(trial, &a, shape->heads, qkv, bell(trial, a.tokens * a.layout.heads * a.layout.head_dim, 1));
}

// With all scores 0, a query takes the mean of the values that it sees. Each channel of v and of dout is 1 at one
// position and 0 elsewhere, so out and dv are known, and are 0 exactly where the window does not reach.
void drive_window_edge(Trial *trial, const Case *shape)
{
    AttentionArgs a = attention_shape(trial, shape);
    int seq = a.layout.seq, size = a.layout.head_dim, group = a.layout.heads / a.layout.kv_heads;
    int width = qkv_width(shape->heads), out_width = a.layout.heads * size, values = width - a.layout.kv_heads * size;
    float *qkv = filled(a.tokens * width, 0), *dqkv = filled(a.tokens * width, 0);
    float *out = filled(a.tokens * out_width, 0), *dout = filled(a.tokens * out_width, 0);

    for (int64_t start = 0; start < a.tokens; start += seq)
        for (int c = 0; c < a.layout.kv_heads * size; c++) {
            int spike = (c * 37 + start / seq) % seq;
            qkv[(start + spike) * width + values + c] = 1;
            for (int key = MAX(0, spike - a.window); key <= spike; key++)
                dqkv[(start + key) * width + values + c] = (float)group / (MIN(spike, a.window) + 1);
            for (int member = 0; member < group; member++) {
                int channel = (c / size * group + member) * size + c % size;
                dout[(start + spike) * out_width + channel] = 1;
                for (int query = spike; query <= MIN(spike + a.window, seq - 1); query++)
                    out[(start + query) * out_width + channel] = 1.0F / (MIN(query, a.window) + 1);
            }
        }
    attend(trial, &a, shape->heads, qkv, dout);
    expect(trial, a.out, out);
    expect(trial, a.dqkv, dqkv);
}

static AdjustArgs adjust_inputs(Trial *trial, const Case *shape)
{
    AttentionArgs attention = attention_shape(trial, shape);
    AdjustArgs a = {attention.tokens, attention.layout, .offset = shape->offset};
    if (shape->gain)
        a.sharpness = floats(trial, "sharpness", a.layout.heads, -1, 1);
    if (a.offset)
        a.keys = activations(trial, "keys", a.tokens * a.layout.kv_heads * a.layout.head_dim, 1);
    return a;
}

void drive_adjust_forward(Trial *trial, const Case *shape)
{
    AdjustArgs a = adjust_inputs(trial, shape);
    int64_t count = a.tokens * qkv_width(shape->heads);
    a.qkv = updated(trial, "qkv", ACTIVATIONS, count, bell(trial, count, 1), ROUNDED_ONCE);
    trial->backend->adjust_forward(trial->backend, &a);
}

void drive_adjust_backward(Trial *trial, const Case *shape)
{
    AdjustArgs a = adjust_inputs(trial, shape);
    int64_t count = a.tokens * qkv_width(shape->heads);
    a.qkv = activations(trial, "qkv", count, 1);
    a.dqkv = updated(trial, "dqkv", ACTIVATIONS, count, bell(trial, count, 1), ROUNDED_ONCE);
    if (a.offset)
        a.dkeys = activations(trial, "dkeys", a.tokens * a.layout.kv_heads * a.layout.head_dim, 1);
    if (a.sharpness) {
        a.dsharpness = gradient(trial, "dsharpness", a.layout.heads, FP32);
        a.scratch = scratch(trial, sizeof(float) * a.tokens * a.layout.heads);
    }
    trial->backend->adjust_backward(trial->backend, &a);
}
