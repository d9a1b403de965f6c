#include "backends/cpu/vector.h"

#include "backends/kernels.h"

#include <math.h>
#include <stddef.h>

// glibc has vector forms of these, but announces them only under -ffast-math, which would hide NaNs.
#if defined(__x86_64__) && !defined(__clang__) && __GLIBC_PREREQ(2, 35)
float expf(float) __attribute__((simd("notinbranch")));
float tanhf(float) __attribute__((simd("notinbranch")));
#endif

VECTORISED float vector_dot(int n, const float *x, const float *y)
{
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < n; i++)
        sum += x[i] * y[i];
    return sum;
}

VECTORISED float vector_max(int n, const float *x)
{
    float most = -INFINITY;
#pragma omp simd reduction(max : most)
    for (int i = 0; i < n; i++)
        most = x[i] > most ? x[i] : most;
    return most;
}

VECTORISED void vector_scale_add(int n, float *y, float a, const float *x, const float *add)
{
#pragma omp simd
    for (int i = 0; i < n; i++)
        y[i] = add ? a * x[i] + add[i] : a * x[i];
}

VECTORISED float vector_exp(int n, float *y, const float *x, float shift)
{
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < n; i++) {
        y[i] = expf(x[i] - shift);
        sum += y[i];
    }
    return sum;
}

VECTORISED void vector_softcap(int n, float *y, const float *x, float cap)
{
    float inverse = 1 / cap;
#pragma omp simd
    for (int i = 0; i < n; i++)
        y[i] = cap * tanhf(x[i] * inverse);
}

float vector_norm(int n, float *y, const float *x)
{
    float rstd = 1 / sqrtf(vector_dot(n, x, x) / n + RMS_EPSILON);
    vector_scale_add(n, y, rstd, x, NULL);
    return rstd;
}

VECTORISED void vector_norm_backward(int n, float *dx, const float *dy, const float *y, float rstd, const float *add)
{
    float mean = vector_dot(n, dy, y) / n;
#pragma omp simd
    for (int i = 0; i < n; i++)
        dx[i] = rstd * (dy[i] - y[i] * mean) + (add ? add[i] : 0);
}
