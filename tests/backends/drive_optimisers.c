// Drivers for the optimisers. Rates are large beside the weights, so that a fault in the step shows in them.
#include "tests/backends/cases.h"

#include <assert.h>
#include <string.h>
#include <sys/param.h>

enum { MAX_MATRICES = 4 };

static const StepValues *step_values(Trial *trial)
{
    StepValues values = {
        0.3F, 0.2F, 0.8F, 0.95F, .eps = 0.01F, .bias1 = 0.488F, .bias2 = 0.143F, .gradient_scale = 0.5F};
    return input_bytes(trial, "values", &values, sizeof values);
}

static float *state(Trial *trial, const char *name, int64_t count, float deviation)
{
    return updated(trial, name, FLOATS, count, bell(trial, count, deviation), FP32);
}

static float *variances(Trial *trial, int64_t count, float most)
{
    return updated(trial, "moment2", FLOATS, count, between(trial, count, 0, most), FP32);
}

static float *spent_gradient(Trial *trial, int64_t count, float deviation)
{
    float *gradient = state(trial, "gradient", count, deviation);
    expect(trial, gradient, filled(count, 0));
    return gradient;
}

void drive_adam(Trial *trial, const Case *shape)
{
    AdamArgs a = {.count = shape->n, .values = step_values(trial)};
    a.state.master = state(trial, "master", a.count, 0.3F);
    a.state.working = working_copy(trial, a.state.master, a.count, NULL);
    a.state.gradient = spent_gradient(trial, a.count, 0.2F);
    a.state.moment1 = state(trial, "moment1", a.count, 0.05F);
    a.state.moment2 = variances(trial, a.count, 0.002F);
    trial->backend->adam(trial->backend, &a);
}

// Every third row is touched, and a run of them at the end. The others must keep even their gradient.
void drive_row_step(Trial *trial, const Case *shape)
{
    RowStepArgs a = {shape->m, shape->n, .values = step_values(trial)};
    int64_t count = a.rows * a.width;
    float *touched = filled(a.rows, 0), *weights = bell(trial, count, 0.3F);
    for (int64_t row = 0; row < a.rows; row++)
        touched[row] = row % 3 == 1 || row + 10 > a.rows ? 1 + row % 2 : 0;
    a.touched = updated(trial, "touched", FLOATS, a.rows, touched, 0);
    float *copy = memcpy(filled(count, 0), weights, sizeof(float) * count);
    a.state.master = updated(trial, "master", FLOATS, count, weights, FP32);
    a.state.working = working_copy(trial, a.state.master, count, copy);
    a.state.gradient = state(trial, "gradient", count, 0.2F);
    a.state.moment1 = shape->momentum ? state(trial, "moment1", count, 0.05F) : NULL;
    a.state.moment2 = variances(trial, shape->momentum ? count : a.rows, 0.002F);
    trial->backend->row_step(trial->backend, &a);
}

// The gradient comes in two runs. A StepValues is all floats, so it can be compared as such.
void drive_clip(Trial *trial, const Case *shape)
{
    enum { GROUPS = 3, VALUES = GROUPS * sizeof(StepValues) / sizeof(float) };
    ClipArgs a = {shape->n, .total = updated(trial, "total", FLOATS, 1, filled(1, 0), 0), .limit = shape->scale};
    for (int run = 0; run < 2; run++) {
        a.x = input(trial, "x", FLOATS, a.count, bell(trial, a.count, 1 / sqrtf(a.count)));
        trial->backend->squares(trial->backend, &a);
    }
    a.count = GROUPS;
    a.values = updated(trial, "values", FLOATS, VALUES, filled(VALUES, 0.5F), FP32);
    trial->backend->clip(trial->backend, &a);
}

void drive_average(Trial *trial, const Case *shape)
{
    AverageArgs a = {shape->n, shape->scale, .master = floats(trial, "master", shape->n, -1, 1)};
    a.average = state(trial, "average", a.count, 1);
    a.working = working_copy(trial, a.average, a.count, NULL);
    trial->backend->average(trial->backend, &a);
}

static MuonArgs muon_shape(Trial *trial, const Case *shape)
{
    MuonArgs a = {shape->batch, shape->m, shape->n, roundup(shape->m, 8), roundup(shape->n, 8), .x = NULL};
    assert(a.count <= MAX_MATRICES);
    a.values = step_values(trial);
    a.scratch = scratch(trial, sizeof(float) * a.count * 2 * MAX(a.rows, a.cols));
    return a;
}

// The two halves are tested apart, as the matmuls between them would blur a fault.
void drive_muon_begin(Trial *trial, const Case *shape)
{
    MuonArgs a = muon_shape(trial, shape);
    ParamState states[MAX_MATRICES] = {0};
    for (int i = 0; i < a.count; i++) {
        float size = shape->scale != 0 ? shape->scale : i + 1;
        states[i].gradient = spent_gradient(trial, a.rows * a.cols, size);
        states[i].moment1 = state(trial, "moment1", a.rows * a.cols, size / 4);
    }
    a.states = input_bytes(trial, "states", states, sizeof states);
    a.x = output(trial, "x", ACTIVATIONS, a.count * a.padded_rows * a.padded_cols, ROUNDED_TWICE);
    trial->backend->muon_begin(trial->backend, &a);
}

void drive_muon_end(Trial *trial, const Case *shape)
{
    MuonArgs a = muon_shape(trial, shape);
    ParamState states[MAX_MATRICES] = {0};
    for (int i = 0; i < a.count; i++) {
        states[i].master = state(trial, "master", a.rows * a.cols, 0.1F);
        states[i].working = working_copy(trial, states[i].master, a.rows * a.cols, NULL);
        states[i].moment2 = variances(trial, MAX(a.rows, a.cols), 0.002F * i); // the first starts at 0
    }
    a.states = input_bytes(trial, "states", states, sizeof states);

    int64_t count = a.count * a.padded_rows * a.padded_cols;
    float *x = bell(trial, count, 0.05F);
    for (int64_t i = 0; i < count; i++)
        if (shape->no_gradient || i % a.padded_cols >= a.cols || i / a.padded_cols % a.padded_rows >= a.rows)
            x[i] = 0;
    a.x = input(trial, "x", ACTIVATIONS, count, x);
    trial->backend->muon_end(trial->backend, &a);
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
