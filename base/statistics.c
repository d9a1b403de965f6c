#include "base/statistics.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>

int compare_numbers(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double quantile(double *values, size_t count, double part)
{
    if (count == 0)
        return NAN;
    qsort(values, count, sizeof *values, compare_numbers);
    double place = part * (double)(count - 1), low = values[(size_t)place], high = values[(size_t)ceil(place)];
    return low + (high - low) * (place - floor(place));
}

double relative_error(const float *got, const float *want, const float *origin, size_t count)
{
    double wrong = 0, size = 0;
    for (size_t i = 0; i < count; i++) {
        wrong += pow((double)got[i] - want[i], 2);
        size += pow((double)want[i] - (origin ? origin[i] : 0), 2);
    }
    double error = wrong == 0 ? 0 : sqrt(wrong / size);
    return isnan(error) ? INFINITY : error;
}

void moments_add(Moments *moments, double value)
{
    double deviation = value - moments->mean;
    moments->count++;
    moments->mean += deviation / moments->count;
    moments->squares += deviation * (value - moments->mean);
}

double moments_error(Moments moments)
{
    return sqrt(moments.squares / (moments.count - 1) / moments.count);
}

// With T = sqrt(freedom) tan(a), the angle's density is proportional to cos(a)^(freedom - 1), and integrating
// by parts lowers that power by two at a time.
double student_probability(double t, int freedom)
{
    double angle = atan(t / sqrt(freedom)), sine = sin(angle), cosine = cos(angle);
    bool odd = freedom % 2;
    double part = odd ? angle : sine, whole = odd ? M_PI / 2 : 1, power = odd ? cosine : cosine * cosine;
    for (int n = odd ? 2 : 3; n < freedom; n += 2) {
        part = (power * sine + (n - 1) * part) / n;
        whole = (n - 1) * whole / n;
        power *= cosine * cosine;
    }
    return 0.5 + 0.5 * part / whole;
}

double student_quantile(double probability, int freedom)
{
    double low = 0, high = 1e4;
    while (high - low > 1e-9) {
        double middle = (low + high) / 2;
        *(student_probability(middle, freedom) < probability ? &low : &high) = middle;
    }
    return low;
}
