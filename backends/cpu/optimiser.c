// The update's kernels that are no formulas. Working weights are the master weights here.
#include "backends/cpu/kernels.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

enum { CHUNK = 4096 };

void cpu_squares(Backend *self, const ClipArgs *args)
{
    (void)self;
    double sum = 0;
    for (int64_t from = 0; from < args->count; from += CHUNK)
        sum += vector_dot(MIN(CHUNK, args->count - from), args->x + from, args->x + from);
    *args->total += sum;
}

void cpu_clip(Backend *self, const ClipArgs *args)
{
    (void)self;
    *args->scale *= fminf(1, *args->limit / (*args->scale * sqrtf(*args->total) + 1e-6F));
    *args->total = 0;
}

void cpu_average(Backend *self, const AverageArgs *args)
{
    (void)self;
#pragma omp parallel for simd
    for (int64_t i = 0; i < args->count; i++)
        args->average[i] = args->keep * args->average[i] + (1 - args->keep) * args->master[i];
}

void cpu_convert(Backend *self, const ConvertArgs *args)
{
    (void)self;
    if (args->working != args->master)
        memcpy(args->working, args->master, sizeof(float) * args->count);
}
