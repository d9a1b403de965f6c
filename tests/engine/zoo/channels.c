// Gates, gains, shifts and activations.
#include "tests/engine/zoo/zoo.h"

// The second gate's input has no other reader, and so no gradient yet.
static Tensor with_gates(Model *m, Tensor x)
{
    Param gain = vector(m, "gain", x.width, around_one());
    x = gate(m, x, (Gate){"smear", .inputs = 16, .weights = spread(16), .gain = gain, .shift = 1, .add_to = x});
    return gate(m, x, (Gate){"skip", project(m, "from", x, 8), 8, .groups = 4, .weights = spread(8)});
}
ZOO_MODEL("gates", with_gates)

static Tensor with_shift(Model *m, Tensor x)
{
    return mix(m, {shift(m, x, 3)}, {x});
}
ZOO_MODEL("shift", with_shift)

static Tensor with_gains(Model *m, Tensor x)
{
    Tensor y = norm_times(m, x, vector(m, "after_norm", x.width, around_one()));
    return mix(m, {times(m, y, vector(m, "alone", x.width, around_one()))}, {x});
}
ZOO_MODEL("gains", with_gains)

static Tensor with_unary(Model *m, Tensor x)
{
    Tensor sum = x;
    for (Activation activation = RELU2; activation <= TANH; activation++)
        sum = mix(m, {sum}, {unary(m, x, activation), .scale = 0.5});
    return sum;
}
ZOO_MODEL("unary", with_unary)

static Tensor with_mul(Model *m, Tensor x)
{
    return mix(m, {mul(m, x, x)}, {mul(m, project(m, "y", x, x.width), x)});
}
ZOO_MODEL("mul", with_mul)

static Tensor with_slices(Model *m, Tensor x)
{
    Tensor start = slice(m, x, 0, 16), middle = slice(m, x, 8, 8);
    return mix(m, {concat(m, middle, start, middle)}, {x, .scale = 0.5});
}
ZOO_MODEL("slices", with_slices)

// The last has too many inputs for the gate kernels.
static Tensor with_narrow_gates(Model *m, Tensor x)
{
    Tensor a = gates(m, x, (Gates){"a", 2, .first = 8, .inputs = 16, .weights = spread(16)});
    Tensor b = gates(m, x, (Gates){"b", 4, .first = 16, .weights = spread(16), .raw = true});
    Tensor c = gates(m, project(m, "wide", x, 144), (Gates){"c", 2, .first = 8, .weights = spread(136)});
    x = compute(m, "a * x + b * prev(c)", a, b, c, x);
    return compute(m, "x * a", x, a);
}
ZOO_MODEL("narrow gates", with_narrow_gates)

static Tensor random_slices(Model *m, StepInputs in)
{
    int cut = 8 * (1 + below(in.x.width / 8 - 1));
    Tensor end = slice(m, in.x, cut, in.x.width - cut);
    return concat(m, end, slice(m, in.y, 0, cut));
}
ZOO_STEP(random_slices, 1)

static Tensor random_gate(Model *m, StepInputs in)
{
    Gate gating = {.from = in.y, .inputs = 8, .weights = spread(8), .add_to = in.maybe};
    gating.groups = 1 << below(3);
    gating.shift = below(3);
    return gate(m, in.x, gating);
}
ZOO_STEP(random_gate, 1)

static Tensor random_channels(Model *m, StepInputs in)
{
    switch (below(3)) {
    case 0:
        return mix(m, {shift(m, in.x, 1 + below(4))}, {in.y});
    case 1:
        return mul(m, unary(m, in.x, below(2) ? TANH : SIGMOID), in.y);
    default:
        return norm_times(m, in.x, vector(m, "gain", in.x.width, around_one()));
    }
}
ZOO_STEP(random_channels, 2)
