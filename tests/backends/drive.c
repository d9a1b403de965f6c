// What drivers share.
#include "tests/backends/cases.h"

void *activations(Trial *trial, const char *name, int64_t count, float deviation)
{
    return input(trial, name, ACTIVATIONS, count, bell(trial, count, deviation));
}

int64_t elements(const Case *shape)
{
    return (int64_t)shape->tokens * shape->width;
}

float *floats(Trial *trial, const char *name, int64_t count, float low, float high)
{
    return input(trial, name, FLOATS, count, between(trial, count, low, high));
}

float *gradient(Trial *trial, const char *name, int64_t count, double tolerance)
{
    return updated(trial, name, FLOATS, count, bell(trial, count, 1), tolerance);
}

void *leaning_gradient(Trial *trial, const char *name, int64_t count, const float *towards)
{
    float *values = bell(trial, count, 1);
    for (int64_t i = 0; i < count; i++)
        values[i] = bf16_to_float(bf16_from_float(values[i] + towards[i] / 2));
    return input(trial, name, ACTIVATIONS, count, values);
}

void *result_with_add(Trial *trial, const Case *shape, const char *name, int64_t count, const void **add)
{
    float *before = shape->add == ADD_IN_PLACE ? bell(trial, count, 1) : NULL;
    void *result = updated(trial, name, ACTIVATIONS, count, before, ROUNDED_TWICE);
    *add = shape->add == ADD_IN_PLACE ? result : shape->add == ADD_OTHER ? activations(trial, "add", count, 1) : NULL;
    return result;
}

int case_run(Trial *out, const Case *shape, Backend *backend, Error *err)
{
    *out = trial_start(backend);
    shape->drive(out, shape);
    if (trial_finish(out, err) == 0)
        return 0;
    trial_free(out);
    return -1;
}
