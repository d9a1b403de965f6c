// Drivers for the kernels that scale or activate a tensor channel by channel.
#include "tests/backends/cases.h"

static ScaleArgs scale_inputs(Trial *trial, const Case *shape)
{
    ScaleArgs a = {shape->tokens,          shape->tokens / shape->rows, shape->shift, shape->width, shape->groups,
                   .stride = shape->width, .normalise = shape->normed};
    if (a.groups)
        a.gates = floats(trial, "gates", a.tokens * a.groups, 0, 2);
    if (shape->gain)
        a.gain = floats(trial, "gain", a.width, -0.5F, 2);
    return a;
}

void drive_scale_forward(Trial *trial, const Case *shape)
{
    ScaleArgs a = scale_inputs(trial, shape);
    a.stride = shape->stride ? shape->stride : a.width;
    a.x = activations(trial, "x", a.tokens * a.stride, 2);
    a.y = result_with_add(trial, shape, "y", elements(shape), &a.add);
    trial->backend->scale_forward(trial->backend, &a);
}

void drive_scale_backward(Trial *trial, const Case *shape)
{
    ScaleArgs a = scale_inputs(trial, shape);
    float *x = bell(trial, elements(shape), 2);
    a.dy = leaning_gradient(trial, "dy", elements(shape), x);
    a.x = input(trial, "x", ACTIVATIONS, elements(shape), x);
    a.dx = result_with_add(trial, shape, "dx", elements(shape), &a.dx_add);
    if (a.gates)
        a.dgates = output(trial, "dgates", FLOATS, a.tokens * a.groups, FP32);
    if (a.gain)
        a.dgain = gradient(trial, "dgain", a.width, FP32);
    trial->backend->scale_backward(trial->backend, &a);
}
