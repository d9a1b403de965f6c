// Drivers for matmuls, and for what mixes tokens: attention and the scan.
#include "tests/backends/cases.h"

#include "base/memory.h"

#include <stdlib.h>
#include <sys/param.h>

HeadLayout head_layout(Trial *trial, HeadShape shape)
{
    HeadLayout layout = {.seq = shape.seq,
                         .heads = shape.heads,
                         .kv_heads = shape.kv_heads,
                         .head_dim = shape.head_dim,
                         .value_dim = shape.value_dim};
    float *rope = filled(shape.seq * shape.head_dim, 0);
    for (int t = 0; t < shape.seq; t++)
        for (int j = 0; j < shape.head_dim / 2; j++) {
            double angle = t * pow(10000, -2.0 * j / shape.head_dim);
            rope[t * shape.head_dim + 2 * j] = cos(angle);
            rope[t * shape.head_dim + 2 * j + 1] = sin(angle);
        }
    layout.rope = input(trial, "rope", FLOATS, shape.seq * shape.head_dim, rope);
    if (shape.gains) { // one is 0, and one negative
        float *gains = between(trial, shape.heads, 0.5F, 2);
        gains[0] = 0;
        gains[1] *= -1;
        layout.gains = input(trial, "gains", FLOATS, shape.heads, gains);
    }
    return layout;
}

void take_epilogue(MatmulArgs *p, Trial *trial, const Case *shape)
{
    p->epilogue = shape->epilogue;
    p->threshold = shape->threshold;
    if (p->epilogue == EPILOGUE_HEADS) {
        p->heads = head_layout(trial, shape->heads);
        p->n = qkv_width(&p->heads);
        if (!shape->heads.no_norm)
            p->heads.rstd = output(trial, "rstd", FLOATS, p->m * (p->heads.heads + p->heads.kv_heads), ROUNDED_ONCE);
    }
}

float *rectified_bell(Trial *trial, int64_t count)
{
    float *values = bell(trial, count, 1);
    for (int64_t i = 0; i < count; i++)
        values[i] = fmaxf(values[i], 0);
    return values;
}

void drive_matmul(Trial *trial, const Case *shape)
{
    MatmulArgs p = {.m = shape->m, .n = shape->n, .k = shape->k, .batch = MAX(shape->batch, 1)};
    p.a_transposed = shape->stored[0] == 't';
    p.b_transposed = shape->stored[1] == 't';
    p.scale = shape->scale != 0 ? shape->scale : 1;
    p.add_scale = shape->add_scale != 0 ? shape->add_scale : shape->add != ADD_NONE;
    p.c_fp32 = shape->fp32;
    take_epilogue(&p, trial, shape);

    int64_t count = p.batch * p.m * p.n;
    p.a = activations(trial, "a", p.batch * p.m * p.k, 1);
    p.b = activations(trial, "b", p.batch * p.k * p.n, 1.5F / sqrtf(p.k));
    if (p.epilogue == EPILOGUE_RELU2_BACKWARD)
        p.activated = input(trial, "activated", ACTIVATIONS, count, rectified_bell(trial, count));

    Element element = p.c_fp32 ? FLOATS : ACTIVATIONS;
    double tolerance = p.c_fp32 ? FP32 : p.epilogue || shape->add ? ROUNDED_TWICE : ROUNDED_ONCE;
    p.c = updated(trial, "c", element, count, shape->add == ADD_IN_PLACE ? bell(trial, count, 1) : NULL, tolerance);
    if (shape->add != ADD_NONE)
        p.add = shape->add == ADD_IN_PLACE ? p.c : input(trial, "add", element, count, bell(trial, count, 1));
    p.lookup = take_lookup(&(LookupArgs){0}, &p, trial, shape);
    trial->backend->matmul(trial->backend, &p);
}

// Documents of about the case's length, the same at each call. Those of the first row start at multiples of 64, where
// tiles do. The caller frees the result.
static int32_t *document_starts(const Case *shape, int seq)
{
    int32_t *starts = xcalloc((size_t)shape->rows * seq, sizeof *starts);
    Random random = {1};
    for (int t = 1; shape->documents && t < shape->rows * seq; t++) {
        int position = t % seq, step = t < seq && shape->documents > 64 ? 64 : 1;
        bool begins = position % step == 0 && (int)(random_next(&random) % shape->documents) < step;
        starts[t] = begins || position == 0 ? position : starts[t - 1];
    }
    return starts;
}

static const int32_t *documents_input(Trial *trial, const Case *shape, int seq)
{
    int32_t *starts = document_starts(shape, seq);
    const int32_t *device =
        shape->documents ? input_bytes(trial, "starts", starts, sizeof *starts * shape->rows * seq) : NULL;
    free(starts);
    return device;
}

static AttentionArgs attention_shape(Trial *trial, const Case *shape)
{
    AttentionArgs a = {.tokens = shape->rows * shape->heads.seq, .layout = head_layout(trial, shape->heads)};
    a.window = shape->window ? shape->window : shape->heads.seq - 1;
    a.scale = shape->scale != 0 ? shape->scale : 1 / sqrtf(shape->heads.head_dim);
    int64_t count = a.tokens * (a.layout.heads + a.layout.kv_heads);
    if (!shape->heads.no_norm)
        a.layout.rstd = input(trial, "rstd", FLOATS, count, between(trial, count, 0.5F, 2));
    a.documents = shape->documents;
    a.document_starts = documents_input(trial, shape, a.layout.seq);
    if (shape->sinks) {
        a.sinks = floats(trial, "sinks", a.layout.heads, -1, 4);
        a.dsinks = gradient(trial, "dsinks", a.layout.heads, ROUNDED_OFTEN);
    }
    return a;
}

// The keys' way from dkeys into dqkv.
static void turn_keys_back(Backend *backend, const AttentionArgs *a)
{
    const HeadLayout *h = &a->layout;
    size_t first = h->heads * h->head_dim, each = backend->traits.activation_bytes;
    HeadsArgs keys = heads_in_place(h, a->tokens, (const char *)a->qkv + first * each, a->dkeys);
    keys.heads = h->kv_heads;
    keys.gained = 0;
    keys.rstd += h->heads;
    keys.dx = (char *)a->dqkv + first * (a->dqkv8.format ? 1 : each);
    keys.dx8 = a->dqkv8;
    keys.dx_stride = keys.x_stride;
    keys.x_stride = h->kv_heads * h->head_dim;
    backend->heads_backward(backend, &keys);
}

// Backward follows the same backend's forward, as it does in training.
static void attend(Trial *trial, AttentionArgs *a, float *qkv, float *dout, Fp8Format format)
{
    Backend *backend = trial->backend;
    int64_t qkv_count = a->tokens * qkv_width(&a->layout),
            out_count = a->tokens * a->layout.heads * value_dim_of(&a->layout);
    a->qkv = input(trial, "qkv", ACTIVATIONS, qkv_count, qkv);
    a->out = output(trial, "out", ACTIVATIONS, out_count, ROUNDED_TWICE);
    a->lse = output(trial, "lse", FLOATS, a->tokens * a->layout.heads, FP32);
    a->scratch = a->documents ? scratch(trial, backend->traits.attention_scratch_bytes(a, backend->options)) : NULL;
    backend->attention_forward(backend, a);

    a->dout = input(trial, "dout", ACTIVATIONS, out_count, dout);
    a->dqkv8 = format ? fp8_to_write(trial, format) : (Fp8){0};
    a->dqkv = format ? fp8_output(trial, "dqkv", a->dqkv8, qkv_count, ROUNDED_TO_E5M2)
                     : output(trial, "dqkv", ACTIVATIONS, qkv_count, ROUNDED_OFTEN);
    if (a->layout.gains)
        a->layout.dgains = output(trial, "dgains", FLOATS, a->layout.heads, ROUNDED_OFTEN);
    a->scratch = scratch(trial, backend->traits.attention_scratch_bytes(a, backend->options));
    backend->attention_backward(backend, a);
    if (a->keys)
        turn_keys_back(backend, a);
}

void drive_attention(Trial *trial, const Case *shape)
{
    AttentionArgs a = attention_shape(trial, shape);
    float *qkv = bell(trial, a.tokens * qkv_width(&a.layout), 1);
    for (int64_t t = 0; shape->heads.gains && t < a.tokens; t++)
        for (int c = 0; c < a.layout.head_dim; c++)
            qkv[t * qkv_width(&a.layout) + c] *= usable_gain(0);
    if (shape->keys_apart) {
        int64_t count = a.tokens * a.layout.kv_heads * a.layout.head_dim;
        a.keys = input(trial, "keys", ACTIVATIONS, count, bell(trial, count, 1));
        a.dkeys = output(trial, "dkeys", ACTIVATIONS, count, ROUNDED_OFTEN);
    }
    attend(trial, &a, qkv, bell(trial, a.tokens * a.layout.heads * value_dim_of(&a.layout), 1), shape->format);
}

// With all scores 0, a query takes the mean of the values that it sees. Each channel of v and of dout is 1 at one
// position and 0 elsewhere, so out and dv are known, and are 0 exactly where the window or the document does not reach.
void drive_window_edge(Trial *trial, const Case *shape)
{
    AttentionArgs a = attention_shape(trial, shape);
    int seq = a.layout.seq, size = a.layout.head_dim, group = a.layout.heads / a.layout.kv_heads;
    int width = qkv_width(&a.layout), out_width = a.layout.heads * size, values = width - a.layout.kv_heads * size;
    float *qkv = filled(a.tokens * width, 0), *dqkv = filled(a.tokens * width, 0);
    float *out = filled(a.tokens * out_width, 0), *dout = filled(a.tokens * out_width, 0);
    int32_t *first_seen = document_starts(shape, seq);
    for (int64_t t = 0; t < a.tokens; t++)
        first_seen[t] = MAX(first_seen[t], t % seq - a.window);

    for (int64_t start = 0; start < a.tokens; start += seq)
        for (int c = 0; c < a.layout.kv_heads * size; c++) {
            int spike = (c * 37 + start / seq) % seq;
            qkv[(start + spike) * width + values + c] = 1;
            for (int key = first_seen[start + spike]; key <= spike; key++)
                dqkv[(start + key) * width + values + c] = (float)group / (spike + 1 - first_seen[start + spike]);
            for (int member = 0; member < group; member++) {
                int channel = (c / size * group + member) * size + c % size;
                dout[(start + spike) * out_width + channel] = 1;
                for (int query = spike; query < seq && first_seen[start + query] <= spike; query++)
                    out[(start + query) * out_width + channel] = 1.0F / (query + 1 - first_seen[start + query]);
            }
        }
    attend(trial, &a, qkv, dout, FP8_NONE);
    free(first_seen);
    expect(trial, a.out, out);
    expect(trial, a.dqkv, dqkv);
}

// The queries alone, with rstd's rows as long as if there were keys too. Forward writes the part that is theirs.
static HeadsArgs queries_of(Trial *trial, const Case *shape)
{
    HeadLayout h = head_layout(trial, shape->heads);
    HeadsArgs a = {shape->rows * h.seq, h.seq, h.heads, h.head_dim, h.rope, .rstd_stride = h.heads + h.kv_heads};
    a.x_stride = h.heads * h.head_dim;
    a.y_stride = qkv_width(&h);
    a.gains = h.gains;
    a.gained = h.gains ? h.heads - 1 : 0;
    int64_t count = a.tokens * a.rstd_stride;
    if (!shape->heads.no_norm)
        a.rstd = updated(trial, "rstd", FLOATS, count, between(trial, count, 0.5F, 2), FP32);
    return a;
}

void drive_heads_forward(Trial *trial, const Case *shape)
{
    HeadsArgs a = queries_of(trial, shape);
    a.x = activations(trial, "x", a.tokens * a.x_stride, 2);
    a.y = updated(trial, "y", ACTIVATIONS, a.tokens * a.y_stride, bell(trial, a.tokens * a.y_stride, 1), ROUNDED_ONCE);
    trial->backend->heads_forward(trial->backend, &a);
}

void drive_heads_backward(Trial *trial, const Case *shape)
{
    HeadsArgs a = queries_of(trial, shape);
    float *y = bell(trial, a.tokens * a.y_stride, 1);
    for (int64_t i = 0; a.gains && i < a.tokens * a.y_stride; i++)
        y[i] *= i % a.y_stride < a.head_dim ? usable_gain(0) : 1;
    a.y = input(trial, "y", ACTIVATIONS, a.tokens * a.y_stride, y);
    a.dgains = a.gains ? output(trial, "dgains", FLOATS, a.gained, ROUNDED_ONCE) : NULL;
    a.dy = activations(trial, "dy", a.tokens * a.x_stride, 1);
    a.offset = shape->offset;
    if (shape->format) {
        a.dx8 = fp8_to_write(trial, shape->format);
        trial->backend->quantise(trial->backend, &(QuantiseArgs){a.tokens, (int)a.x_stride, a.dy, .y.fp8 = a.dx8});
    }
    a.dx = shape->format ? fp8_output(trial, "dx", a.dx8, a.tokens * a.x_stride, ROUNDED_TWICE)
                         : output(trial, "dx", ACTIVATIONS, a.tokens * a.x_stride, ROUNDED_ONCE);
    trial->backend->heads_backward(trial->backend, &a);
}

// a is so near 1 that tokens far back count.
static ScanArgs scan_inputs(Trial *trial, const Case *shape)
{
    ScanArgs s = {shape->tokens, shape->tokens / shape->rows, .width = shape->width};
    s.document_starts = documents_input(trial, shape, s.seq);
    s.a = input(trial, "a", ACTIVATIONS, elements(shape), between(trial, elements(shape), 0.96F, 1.02F));
    return s;
}

void drive_scan_forward(Trial *trial, const Case *shape)
{
    ScanArgs s = scan_inputs(trial, shape);
    s.b = activations(trial, "b", elements(shape), 1);
    s.h = output(trial, "h", ACTIVATIONS, elements(shape), ROUNDED_ONCE);
    trial->backend->scan_forward(trial->backend, &s);
}

void drive_scan_backward(Trial *trial, const Case *shape)
{
    ScanArgs s = scan_inputs(trial, shape);
    s.h = activations(trial, "h", elements(shape), 1);
    s.dh = activations(trial, "dh", elements(shape), 1);
    s.da = result_with_add(trial, shape, "da", elements(shape), &s.da_add);
    s.db = result_with_add(trial, shape, "db", elements(shape), &s.db_add);
    trial->backend->scan_backward(trial->backend, &s);
}
