// Drivers for the update's kernels that are no formulas.
#include "tests/backends/cases.h"

static float *state(Trial *trial, const char *name, int64_t count, float deviation)
{
    return updated(trial, name, FLOATS, count, bell(trial, count, deviation), FP32);
}

// The gradient comes in two runs.
void drive_clip(Trial *trial, const Case *shape)
{
    ClipArgs a = {shape->n, .total = updated(trial, "total", FLOATS, 1, filled(1, 0), 0)};
    a.limit = input_bytes(trial, "limit", &shape->scale, sizeof shape->scale);
    for (int run = 0; run < 2; run++) {
        a.x = input(trial, "x", FLOATS, a.count, bell(trial, a.count, 1 / sqrtf(a.count)));
        trial->backend->squares(trial->backend, &a);
    }
    a.scale = updated(trial, "scale", FLOATS, 1, filled(1, 0.5F), FP32);
    trial->backend->clip(trial->backend, &a);
}

void drive_average(Trial *trial, const Case *shape)
{
    AverageArgs a = {shape->n, shape->scale, .master = floats(trial, "master", shape->n, -1, 1)};
    a.average = state(trial, "average", a.count, 1);
    a.working = working_copy(trial, a.average, a.count, NULL);
    trial->backend->average(trial->backend, &a);
}

// A heavy diagonal of both signs keeps the matrices far from singular, where Q would depend on the rounding.
void drive_qr(Trial *trial, const Case *shape)
{
    QrArgs a = {shape->n, (shape->n + 7) / 8 * 8, .batch = shape->batch};
    int64_t size = (int64_t)a.stride * a.stride, count = a.batch * size;
    float *values = bell(trial, count, 1), when = shape->skipped ? 0 : 1;
    for (int64_t i = 0; i < count; i++) {
        bool on_diagonal = i % size % (a.stride + 1) == 0;
        values[i] = shape->scale * (values[i] + (on_diagonal ? copysignf(3 * sqrtf(a.side), values[i]) : 0));
    }
    a.a = updated(trial, "a", FLOATS, count, values, FP32);
    a.scratch = scratch(trial, count * sizeof(float));
    a.when = input_bytes(trial, "when", &when, sizeof when);
    trial->backend->qr(trial->backend, &a);
}

void drive_convert(Trial *trial, const Case *shape)
{
    float *master = bell(trial, shape->n, 1);
    for (int i = 0; i < shape->n; i++)
        master[i] *= 1.2345F; // no longer exact in bf16
    ConvertArgs a = {.count = shape->n, .master = input(trial, "master", FLOATS, shape->n, master)};
    a.working = output(trial, "working", ACTIVATIONS, a.count, ROUNDED_ONCE);
    trial->backend->convert(trial->backend, &a);
}
