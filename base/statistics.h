#pragma once

#include <stddef.h>

// For qsort and bsearch on doubles.
int compare_numbers(const void *left, const void *right);
// The value that this part of the others lie below, or NAN if there are none. Sorts `values`.
double quantile(double *values, size_t count, double part);
// |got - want| / |want - origin| over whole vectors, where `origin` may be NULL. A NaN in them gives INFINITY.
double relative_error(const float *got, const float *want, const float *origin, size_t count);

// Of the values added so far. Start as {0}.
typedef struct {
    int count;
    double mean, squares; // of the deviations from the mean
} Moments;
void moments_add(Moments *moments, double value);
// The standard error of the mean. It needs two values.
double moments_error(Moments moments);

// P(T < t) in Student's distribution.
double student_probability(double t, int freedom);
// The t that it stays below with this probability, which must be at least a half.
double student_quantile(double probability, int freedom);
