#include "backends/cpu/cached.h"

#include "backends/cpu/kernels.h"
#include "base/memory.h"
#include "formula/interpret.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

// One tensor, for every token of the row so far.
typedef struct {
    float *rows; // [seq, width]
    int width;
} History;

typedef struct {
    Backend table;
    int seq, position;
    History *histories;
    size_t history_count, turn;
} CachedBackend;

static float *next_history(CachedBackend *c, int width)
{
    if (c->turn == c->history_count) {
        c->histories = array_grow(c->histories, c->history_count, sizeof *c->histories);
        c->histories[c->history_count++] = (History){xcalloc((size_t)c->seq, sizeof(float) * width), width};
    }
    assert(c->histories[c->turn].width == width);
    return c->histories[c->turn++].rows;
}

// Adds the pass's rows to the next history, and gives its start.
static float *remember(CachedBackend *c, const void *x, int64_t rows, int width, int64_t stride)
{
    float *history = next_history(c, width);
    for (int64_t t = 0; t < rows; t++)
        memcpy(row_of(history, c->position + t, width), row_of(x, t, stride), sizeof(float) * width);
    return history;
}

static bool reads_earlier_rows(const Program *program, int slot)
{
    for (int id = 1; id <= program->node_count; id++)
        if (program->nodes[id].op == FORMULA_LOAD && program->nodes[id].index == slot && program->nodes[id].shift)
            return program->slots[slot].per_row;
    return false;
}

static void formula(Backend *self, const FormulaArgs *args)
{
    CachedBackend *c = (CachedBackend *)self;
    FormulaArgs ours = *args;
    for (int slot = 0; slot < args->program->slot_count; slot++) {
        if (!reads_earlier_rows(args->program, slot))
            continue;
        int cols = args->program->slots[slot].cols;
        int64_t stride = args->strides[slot] ? args->strides[slot] : cols;
        ours.arrays[slot] = row_of(remember(c, args->arrays[slot], args->rows, cols, stride), c->position, cols);
        ours.strides[slot] = cols;
    }
    program_interpret_from(&ours, c->position);
}

static void heads_forward(Backend *self, const HeadsArgs *args)
{
    HeadsArgs ours = *args;
    ours.rope = row_of(args->rope, ((CachedBackend *)self)->position, args->head_dim);
    cpu_heads_forward(self, &ours);
}

static void attention_forward(Backend *self, const AttentionArgs *args)
{
    CachedBackend *c = (CachedBackend *)self;
    int width = qkv_width(&args->layout);
    AttentionArgs ours = *args;
    ours.qkv = remember(c, args->qkv, args->tokens, width, width);
    cpu_insert_keys(row_of(ours.qkv, c->position, width), args);
    ours.tokens = ours.layout.seq = c->position + (int)args->tokens;
    cpu_attention_from(&ours, c->position);
}

static void scan_forward(Backend *self, const ScanArgs *args)
{
    CachedBackend *c = (CachedBackend *)self;
    int width = args->width;
    float *history = next_history(c, width);
    for (int t = 0, position = c->position; t < args->tokens; t++, position++) {
        const float *a = row_of(args->a, t, width), *b = row_of(args->b, t, width);
        float *h = row_of(history, position, width);
        bool carries = position != (args->document_starts ? args->document_starts[position] : 0);
        for (int i = 0; i < width; i++)
            h[i] = (carries ? a[i] * h[i - width] : 0) + b[i];
        memcpy(row_of(args->h, t, width), h, sizeof(float) * width);
    }
}

static void loss(Backend *self, const LossArgs *args)
{
    (void)self, (void)args;
}

static void close_backend(Backend *self)
{
    CachedBackend *c = (CachedBackend *)self;
    for (size_t i = 0; i < c->history_count; i++)
        free(c->histories[i].rows);
    free(c->histories);
    free(c);
}

Backend *cached_backend_open(int seq)
{
    CachedBackend *c = xcalloc(1, sizeof *c);
    Backend *plain = cpu_backend_open((BackendOptions){0});
    *c = (CachedBackend){*plain, .seq = seq};
    plain->close(plain);
    c->table.formula = formula;
    c->table.heads_forward = heads_forward;
    c->table.attention_forward = attention_forward;
    c->table.scan_forward = scan_forward;
    c->table.loss = loss;
    c->table.close = close_backend;
    // These keep state of their own behind the plain table.
    c->table.event_record = NULL;
    c->table.event_seconds = NULL;
    c->table.wait = NULL;
    return &c->table;
}

void cached_backend_seek(Backend *backend, int position)
{
    CachedBackend *c = (CachedBackend *)backend;
    c->position = position;
    c->turn = 0;
}
