// RMS norm, alone and after a weighted sum.
#include "backends/cpu/kernels.h"
#include "base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

void cpu_norm_forward(Backend *self, const NormArgs *args)
{
    (void)self;
    int n = args->width;
#pragma omp parallel for
    for (int64_t t = 0; t < args->tokens; t++)
        args->rstd[t] = vector_norm(n, row_of(args->y, t, n), row_of(args->x, t, n));
}

void cpu_norm_backward(Backend *self, const NormArgs *args)
{
    (void)self;
    int n = args->width;
#pragma omp parallel for
    for (int64_t t = 0; t < args->tokens; t++)
        vector_norm_backward(n, row_of(args->dx, t, n), row_of(args->dy, t, n), row_of(args->y, t, n), args->rstd[t],
                             row_of(args->dx_add, t, n));
}

static float coefficient(const MixTerm *term)
{
    return term->weight ? term->scale * *term->weight : term->scale;
}

static const float *term_row(const MixArgs *args, int i, int64_t t)
{
    const MixTerm *term = &args->terms[i];
    return row_of(term->x, term->ids ? term->ids[t] : t, args->width);
}

static float row_scale(const MixArgs *args, int i, int64_t t)
{
    return args->terms[i].row_scales ? args->terms[i].row_scales[t] : 1;
}

static void sum_terms(const MixArgs *args, int64_t t, float *sum)
{
    for (int i = 0; i < args->count; i++) {
        float scale = coefficient(&args->terms[i]) * row_scale(args, i, t);
        vector_scale_add(args->width, sum, scale, term_row(args, i, t), i ? sum : NULL);
    }
}

void cpu_mix_forward(Backend *self, const MixArgs *args)
{
    (void)self;
    int n = args->width;
    float *whole = args->copy.bytes ? xcalloc(args->tokens * n, sizeof *whole) : NULL;
#pragma omp parallel for
    for (int64_t t = 0; t < args->tokens; t++) {
        float sum[n];
        sum_terms(args, t, sum);
        if (args->sum)
            memcpy(row_of(args->sum, t, n), sum, sizeof sum);
        vector_norm(n, sum, sum);
        if (args->normed)
            memcpy(row_of(args->normed, t, n), sum, sizeof *sum * (args->normed_channels ? args->normed_channels : n));
        if (whole)
            memcpy(row_of(whole, t, n), sum, sizeof sum);
    }
    if (whole)
        cpu_copy_to_fp8(args->copy, whole, args->tokens, n, sqrtf(n));
    free(whole);
}

// dots[i] is this token's part of term i's dweight, before the scale.
static void mix_backward_token(const MixArgs *args, int64_t t, float *dots)
{
    int n = args->width;
    float dsum[n];
    if (args->dnormed) {
        float normed[n];
        sum_terms(args, t, normed);
        float rstd = vector_norm(n, normed, normed);
        memcpy(dsum, row_of(args->dnormed, t, n), sizeof dsum);
        if (args->dnormed_add)
            vector_scale_add(args->added_channels, dsum, 1, row_of(args->dnormed_add, t, args->added_channels), dsum);
        vector_norm_backward(n, dsum, dsum, normed, rstd, row_of(args->dsum, t, n));
    } else {
        vector_scale_add(n, dsum, 1, row_of(args->dsum, t, n), NULL);
    }

    for (int i = 0; i < args->count; i++)
        dots[i] = args->terms[i].dweight ? row_scale(args, i, t) * vector_dot(n, dsum, term_row(args, i, t)) : 0;
    for (int i = 0; i < args->count; i++) {
        const MixTerm *term = &args->terms[i];
        float total = 0;
        for (int j = i; j < args->count; j++)
            total += j == i || args->terms[j].repeats == i + 1 ? coefficient(&args->terms[j]) : 0;
        if (term->dx)
            vector_scale_add(n, row_of(term->dx, t, n), total, dsum, row_of(term->dx_add, t, n));
    }
}

void cpu_mix_backward(Backend *self, const MixArgs *args)
{
    float *dots = xcalloc(args->tokens * args->count, sizeof *dots);
#pragma omp parallel for
    for (int64_t t = 0; t < args->tokens; t++)
        mix_backward_token(args, t, dots + t * args->count);

    for (int i = 0; i < args->count; i++) {
        double sum = 0;
        for (int64_t t = 0; t < args->tokens; t++)
            sum += dots[t * args->count + i];
        if (args->terms[i].dweight)
            *args->terms[i].dweight += args->terms[i].scale * sum;
    }
    free(dots);
    if (args->copy.bytes)
        cpu_quantise(self, &(QuantiseArgs){args->tokens, args->width, args->terms[args->copied].dx, .y = args->copy});
}
