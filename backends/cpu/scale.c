// A tensor shifted, normalised, and multiplied by gains and gates.
#include "backends/cpu/kernels.h"

#include <string.h>

// Writes f(x[t - shift]) to `out`, and returns the norm's rstd.
static float source_row(const ScaleArgs *args, int64_t t, float *out)
{
    if (t % args->seq < args->shift)
        memset(out, 0, sizeof(float) * args->width);
    else
        memcpy(out, row_of(args->x, t - args->shift, args->stride), sizeof(float) * args->width);
    return args->normalise ? vector_norm(args->width, out, out) : 1;
}

static void apply_gates(const ScaleArgs *args, int64_t t, float *x)
{
    for (int g = 0; args->gates && g < args->groups; g++) {
        int n = args->width / args->groups;
        vector_scale_add(n, x + g * n, args->gates[t * args->groups + g], x + g * n, NULL);
    }
}

static void apply_gain(const ScaleArgs *args, float *x)
{
    if (args->gain)
        vector_multiply(args->width, x, args->gain, x);
}

void cpu_scale_forward(Backend *self, const ScaleArgs *args)
{
    (void)self;
    int n = args->width;
#pragma omp parallel for
    for (int64_t t = 0; t < args->tokens; t++) {
        float x[n];
        source_row(args, t, x);
        apply_gain(args, x);
        apply_gates(args, t, x);
        vector_scale_add(n, row_of(args->y, t, n), 1, x, row_of(args->add, t, n));
    }
}

// A token with no source stands in for one of the last in its row, which no token reads.
static void backward_token(const ScaleArgs *args, int64_t t)
{
    int n = args->width, position = t % args->seq;
    int64_t source = t - position + (position + args->seq - args->shift % args->seq) % args->seq;
    float x[n], dy[n], matmul[n], rstd = source_row(args, t, x);
    vector_scale_add(n, dy, position >= args->shift, row_of(args->dy, t, n), NULL);

    memcpy(matmul, x, sizeof x);
    apply_gain(args, matmul);
    for (int g = 0; args->gates && g < args->groups; g++) {
        int size = n / args->groups;
        args->dgates[t * args->groups + g] = vector_dot(size, dy + g * size, matmul + g * size);
    }
    apply_gates(args, t, dy);
    if (args->gain) {
        vector_multiply(n, matmul, dy, x);
        vector_scale_add(n, args->dgain, 1, matmul, args->dgain);
    }
    apply_gain(args, dy);
    if (args->normalise)
        vector_norm_backward(n, dy, dy, x, rstd, NULL);
    vector_scale_add(n, row_of(args->dx, source, n), 1, dy, row_of(args->dx_add, source, n));
}

// With a gain, one thread, as every token adds to its gradient.
void cpu_scale_backward(Backend *self, const ScaleArgs *args)
{
    (void)self;
#pragma omp parallel for if (!args->gain)
    for (int64_t t = 0; t < args->tokens; t++)
        backward_token(args, t);
}
