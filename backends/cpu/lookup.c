// Embedding tables and the gates on them.
#include "backends/cpu/kernels.h"

#include <math.h>
#include <string.h>

static void gate_forward(const GateArgs *args)
{
#pragma omp parallel for
    for (int64_t t = 0; t < args->tokens; t++)
        for (int g = 0; g < args->groups; g++) {
            float z = vector_dot(args->inputs, row_of(args->x, t, args->width), row_of(args->weight, g, args->inputs));
            args->gates[t * args->groups + g] = args->scale != 0 ? args->scale / (1 + expf(-z)) : z;
        }
}

void cpu_gate_forward(Backend *self, const GateArgs *args)
{
    (void)self;
    for (; args; args = args->next)
        gate_forward(args);
}

// One thread, as every token adds to the same few weights.
static void gate_backward(const GateArgs *args)
{
    int n = args->inputs;
    for (int64_t t = 0; t < args->tokens; t++)
        for (int g = 0; g < args->groups; g++) {
            float gate = args->gates[t * args->groups + g], dz = 0;
            for (int part = 0; part < args->parts; part++)
                dz += args->dgates[(t * args->groups + g) * args->parts + part];
            dz *= args->scale != 0 ? gate * (1 - gate / args->scale) : 1;
            float *dweight = row_of(args->dweight, g, n), *dx = row_of(args->dx, t, args->dx_width);
            vector_scale_add(n, dweight, dz, row_of(args->x, t, args->width), dweight);
            vector_scale_add(n, dx, dz, row_of(args->weight, g, n), g || !args->replaces ? dx : NULL);
        }
}

void cpu_gate_backward(Backend *self, const GateArgs *args)
{
    (void)self;
    for (; args; args = args->next)
        gate_backward(args);
}

// A run of channels that share a hash, a gate and a draw of signs.
typedef struct {
    int first, count;
    int64_t entry; // where it starts in the table
    float gate;
} Span;

static Span span_at(const LookupArgs *args, int64_t t, int first)
{
    int share = args->width / (args->more_hashes + 1);
    Span span = {first, .count = args->signs ? 8 : args->gates ? lookup_piece(args) : share};
    span.entry = (int64_t)args->ids[first / share * args->tokens + t] * share + first % share;
    span.gate = args->gates ? args->gates[t * args->groups + first * args->groups / args->width] : 1;
    return span;
}

// Gives `values`, or a copy of them in `room` with their signs.
static const float *with_signs(float room[8], const LookupArgs *args, int64_t t, Span span, const float *values)
{
    if (!args->signs)
        return values;
    uint32_t negated = lookup_signs(args->signs[t], span.first);
    for (int i = 0; i < 8; i++)
        room[i] = negated >> i & 1 ? -values[i] : values[i];
    return room;
}

static void look_up(const LookupArgs *args)
{
#pragma omp parallel for
    for (int64_t t = 0; t < args->tokens; t++)
        for (int first = 0; first < args->width;) {
            Span span = span_at(args, t, first);
            float room[8], *y = row_of(args->y, t, args->stride) + first;
            const float *entry = with_signs(room, args, t, span, (const float *)args->table + span.entry);
            vector_scale_add(span.count, y, span.gate, entry, args->accumulate ? y : NULL);
            first += span.count;
        }
}

void cpu_lookup_forward(Backend *self, const LookupArgs *args)
{
    (void)self;
    for (; args; args = args->next)
        look_up(args);
}

static void lookup_backward_token(const LookupArgs *args, int hash, int64_t t, float *drow)
{
    int share = args->width / (args->more_hashes + 1), piece = lookup_piece(args);
    float widened[args->width];
    if (args->dy8.format)
        cpu_from_fp8(widened, args->dy8, (const uint8_t *)args->dy + t * args->stride, args->width);
    const float *row = args->dy8.format ? widened : row_of(args->dy, t, args->stride);
    for (int first = hash * share; first < (hash + 1) * share;) {
        Span span = span_at(args, t, first);
        float room[8], *dentry = drow + first % share;
        const float *dy = with_signs(room, args, t, span, row + first);
        vector_scale_add(span.count, dentry, span.gate, dy, dentry);
        if (args->gates) {
            float *dgate = &args->dgates[(t * args->width + first) / piece];
            float so_far = first % piece ? *dgate : 0;
            *dgate = so_far + vector_dot(span.count, dy, (const float *)args->table + span.entry);
        }
        first += span.count;
    }
}

// The thread that meets an id's first position takes all its positions.
static void lookup_backward(const LookupArgs *args)
{
    int share = args->width / (args->more_hashes + 1);
    for (int hash = 0; hash <= args->more_hashes; hash++) {
        const int32_t *ids = args->ids + hash * args->tokens, *order = args->order + hash * args->tokens;
#pragma omp parallel for
        for (int64_t first = 0; first < args->tokens; first++) {
            int32_t id = ids[order[first]];
            if (first > 0 && ids[order[first - 1]] == id)
                continue;
            int32_t place = args->places ? args->places[hash * args->tokens + order[first]] : id;
            float *drow = row_of(args->dtable, lookup_row(place), share);
            if (args->replaces && place < 0)
                memset(drow, 0, (size_t)share * sizeof *drow);
            for (int64_t i = first; i < args->tokens && ids[order[i]] == id; i++)
                lookup_backward_token(args, hash, order[i], drow);
        }
    }
}

void cpu_lookup_backward(Backend *self, const LookupArgs *args)
{
    (void)self;
    for (; args; args = args->next)
        lookup_backward(args);
}
