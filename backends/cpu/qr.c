// Householder's QR. Row j of the scratch holds column j, and then its reflection I - v v^T as v.
#include "backends/cpu/kernels.h"

#include <math.h>
#include <string.h>

static void reflect(float *x, const float *v, int from, int side)
{
    float along = vector_dot(side - from, x + from, v + from);
#pragma omp simd
    for (int i = from; i < side; i++)
        x[i] -= along * v[i];
}

// x[from:] becomes the v that takes it onto its first axis, on the other side of 0 from x[from].
static void make_reflection(float *x, int from, int side)
{
    double squares = 0, top = 0;
    for (int i = from; i < side; i++) {
        squares += (double)x[i] * x[i];
        top = fmax(top, fabsf(x[i]));
    }
    double length = sqrt(squares), first = x[from];
    double scale = top < QR_NEGLIGIBLE ? 0 : 1 / sqrt(length * (length + fabs(first)));
    for (int i = from; i < side; i++)
        x[i] = (float)(scale * (i == from ? first + copysign(length, first) : x[i]));
}

static void factor(float *a, float *columns, int side, int64_t stride)
{
    for (int j = 0; j < side; j++) {
        float *x = columns + j * stride;
        for (int i = 0; i < side; i++)
            x[i] = a[i * stride + j];
        for (int k = 0; k < j; k++)
            reflect(x, columns + k * stride, k, side);
        make_reflection(x, j, side);
    }
    float q[QR_MAX_SIDE];
    for (int j = 0; j < side; j++) {
        memset(q, 0, (size_t)side * sizeof *q);
        q[j] = columns[j * stride + j] > 0 ? -1 : 1;
        for (int k = j; k >= 0; k--)
            reflect(q, columns + k * stride, k, side);
        for (int i = 0; i < side; i++)
            a[i * stride + j] = q[i];
    }
}

void cpu_qr(Backend *self, const QrArgs *args)
{
    (void)self;
    if (args->when && *args->when == 0)
        return;
    int64_t size = (int64_t)args->stride * args->stride;
#pragma omp parallel for
    for (int i = 0; i < args->batch; i++)
        factor(args->a + i * size, args->scratch + i * size, args->side, args->stride);
}
