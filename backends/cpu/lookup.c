// Embedding tables and the gates on them.
#include "backends/cpu/kernels.h"

#include <math.h>

void cpu_gate_forward(Backend *self, const GateArgs *args)
{
    (void)self;
#pragma omp parallel for
    for (int64_t t = 0; t < args->tokens; t++)
        for (int g = 0; g < args->groups; g++) {
            float z = vector_dot(args->inputs, row_of(args->x, t, args->width), row_of(args->weight, g, args->inputs));
            args->gates[t * args->groups + g] = args->scale != 0 ? args->scale / (1 + expf(-z)) : z;
        }
}

// One thread, as every token adds to the same few weights.
void cpu_gate_backward(Backend *self, const GateArgs *args)
{
    (void)self;
    int n = args->inputs;
    for (int64_t t = 0; t < args->tokens; t++)
        for (int g = 0; g < args->groups; g++) {
            float gate = args->gates[t * args->groups + g];
            float dz = args->dgates[t * args->groups + g] * (args->scale != 0 ? gate * (1 - gate / args->scale) : 1);
            float *dweight = row_of(args->dweight, g, n), *dx = row_of(args->dx, t, args->width);
            vector_scale_add(n, dweight, dz, row_of(args->x, t, args->width), dweight);
            vector_scale_add(n, dx, dz, row_of(args->weight, g, n), dx);
        }
}

void cpu_lookup_forward(Backend *self, const LookupArgs *args)
{
    (void)self;
    int groups = args->gates ? args->groups : 1, n = args->width / groups;
#pragma omp parallel for
    for (int64_t t = 0; t < args->tokens; t++)
        for (int g = 0; g < groups; g++) {
            float gate = args->gates ? args->gates[t * groups + g] : 1;
            float *y = row_of(args->y, t, args->stride) + g * n;
            const float *entry = row_of(args->table, args->ids[t], args->width) + g * n;
            vector_scale_add(n, y, gate, entry, args->accumulate ? y : NULL);
        }
}

static void lookup_backward_token(const LookupArgs *args, int64_t t)
{
    int groups = args->gates ? args->groups : 1, n = args->width / groups;
    for (int g = 0; g < groups; g++) {
        int64_t entry = (int64_t)args->ids[t] * args->width + g * n;
        const float *dy = row_of(args->dy, t, args->stride) + g * n;
        float gate = args->gates ? args->gates[t * groups + g] : 1;
        vector_scale_add(n, args->dtable + entry, gate, dy, args->dtable + entry);
        if (args->gates)
            args->dgates[t * groups + g] = vector_dot(n, dy, (const float *)args->table + entry);
    }
}

// The thread that meets an id's first position takes all its positions.
void cpu_lookup_backward(Backend *self, const LookupArgs *args)
{
    (void)self;
#pragma omp parallel for
    for (int64_t first = 0; first < args->tokens; first++) {
        int32_t id = args->ids[args->order[first]];
        if (first > 0 && args->ids[args->order[first - 1]] == id)
            continue;
        if (args->touched)
            args->touched[id] = 1;
        for (int64_t i = first; i < args->tokens && args->ids[args->order[i]] == id; i++)
            lookup_backward_token(args, args->order[i]);
    }
}
