// Formulas that stand alone.
#include "tests/engine/zoo/zoo.h"

#include <stdio.h>

static Tensor with_compute(Model *m, Tensor x)
{
    Tensor y = project(m, "y", x, x.width);
    Param a = scalar(m, "a", around_one()), v = vector(m, "v", x.width, around_one());
    Param each = vector(m, "each", 2, around_one()), t = vector(m, "t", 8, around_one());
    Schedule s = schedule(m, BY_STEP, {0, 0.5}, {4, 1});
    x = compute(m, "x + a * v * prev(y, 2) + s * norm(y, 2) * each * t", x, y, a, v, each, tiled(t), s);
    return compute(m, "u = tanh(x * same); y + k * u", x, named("same", x), y, named("k", 0.5));
}
ZOO_MODEL("compute", with_compute)

static Tensor with_dropout(Model *m, Tensor x)
{
    Param a = scalar(m, "a", around_one());
    return compute(m, "x + a * (x * mask(0.5) + prev(x * mask(0.3, 2)) + noise())", x, a);
}
ZOO_SPECIAL("dropout", with_dropout)

static Tensor with_fading_in(Model *m, Tensor x)
{
    return compute(m, "x * fade", x, named("fade", schedule(m, BY_STEP, {0, 0}, {1, 1})));
}
ZOO_SPECIAL("fading in", with_fading_in)

// Two of these, one inside the other. Each reads all the operands that it is given.
static Tensor random_compute(Model *m, StepInputs in)
{
    static const char *const forms[] = {"prev(u, k) + u",
                                        "norm(u, 2) * g",
                                        "u * softmax(y, 4)",
                                        "tanh(u) * prev(y * g)",
                                        "u - mean(prev(u))",
                                        "silu(u) * cos(position())",
                                        "u * sigmoid(logsumexp(prev(y, k)))"};
    char text[256];
    const char *inner = forms[below(COUNT_OF(forms))], *outer = forms[below(COUNT_OF(forms))];
    snprintf(text, sizeof text, "u = x * v; u = %s; u = %s; 0.5 * (u + g * y)", inner, outer);
    Param v = vector(m, "v", below(2) ? in.x.width : 4, around_one());
    Tensor g = gates(m, in.y, (Gates){.count = 1 << below(3), .first = 8, .inputs = 16, .weights = spread(16)});
    int k = 1 + below(5);
    return compute(m, text, in.x, in.y, v, g, k);
}
ZOO_STEP(random_compute, 2)
