// Loops over `n` floats, compiled for the widest vectors that the processor has. An output may be one of the inputs.
#pragma once

#include "base/vectorised.h"

float vector_dot(int n, const float *x, const float *y);
float vector_max(int n, const float *x);

// y = a x + add, where add may be NULL
void vector_scale_add(int n, float *y, float a, const float *x, const float *add);
// y = exp(x - shift); returns the sum of y
float vector_exp(int n, float *y, const float *x, float shift);
// y = cap tanh(x / cap)
void vector_softcap(int n, float *y, const float *x, float cap);

// y = x / rms(x); returns 1 / rms(x)
float vector_norm(int n, float *y, const float *x);
// dx = rstd (dy - y mean(dy y)) + add, where add may be NULL
void vector_norm_backward(int n, float *dx, const float *dy, const float *y, float rstd, const float *add);
