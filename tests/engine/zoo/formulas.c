// Formulas that stand alone.
#include "tests/engine/zoo/zoo.h"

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
