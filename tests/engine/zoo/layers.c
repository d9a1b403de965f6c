// Norms, sums and dense layers.
#include "tests/engine/zoo/zoo.h"

// A mix reads the norm of an embedding from its table. Here two such norms have one table.
static Tensor with_norm(Model *m, Tensor x)
{
    Tensor first = norm(m, x), second = norm(m, x);
    return mix(m, {first, scalar(m, "a", around_one())}, {x}, {second, .scale = 0.5}, {first, .scale = -0.25});
}
ZOO_MODEL("norm", with_norm)

Tensor with_linear(Model *m, Tensor x)
{
    Tensor wide = project(m, "wide", x, 40);
    return linear(m, wide, (Linear){.width = x.width, .weights = spread(40), .add_to = x});
}
ZOO_MODEL("linear", with_linear)

// Terms that share a tensor, more terms than a node holds, and a sum that is read both before and after its norm.
static Tensor with_mix(Model *m, Tensor x)
{
    Param a = scalar(m, "a", around_one()), b = scalar(m, "b", around_one());
    Tensor y = project(m, "y", x, x.width), sum = mix(m, {x, a}, {y, b, -0.5}, {x, .scale = 2}, {y}, {x, b});
    return mix(m, {norm(m, sum), a}, {sum, .scale = 0.3});
}
ZOO_MODEL("mix", with_mix)

static Tensor with_mlps(Model *m, Tensor x)
{
    for (int i = 0; i < 4; i++) {
        scope(m, "mlp%d", i);
        Mlp options = hidden(x, 48);
        options.activation = (Activation[]){RELU2, GELU, SILU, RELU2}[i];
        options.gated = i >= 2;
        x = mlp(m, norm(m, x), options);
    }
    return x;
}
ZOO_MODEL("mlps", with_mlps)

static Tensor with_fused_formulas(Model *m, Tensor x)
{
    Param t = scalar(m, "t", around_one()), bias = vector(m, "bias", x.width, around_one());
    Mlp f = hidden(x, 48);
    f.activation_formula = formula("square(relu(x - 0.2 * t)) + t * tanh(x)", t);
    x = mlp(m, norm(m, x), f);
    f = hidden(x, 32);
    f.name = "gated";
    f.gated = true;
    f.activation_formula = formula("silu(x) * norm(y) + prev(x) * stream", named("stream", x));
    x = mlp(m, norm(m, x), f);
    Linear l = {.width = x.width, .weights = spread(x.width), .add_to = x};
    l.on_result = formula("sigmoid(y + bias) * x", bias, x);
    return linear(m, x, l);
}
ZOO_MODEL("fused formulas", with_fused_formulas)

static Tensor with_reused_layer(Model *m, Tensor x)
{
    for (int i = 0; i < 2; i++) {
        x = attention(m, norm(m, x), heads(x, 2, 2, 16));
        x = mlp(m, norm(m, x), hidden(x, 24));
    }
    return x;
}
ZOO_MODEL("reused layer", with_reused_layer)

static Tensor random_norm(Model *m, StepInputs in)
{
    return norm(m, below(2) ? in.x : mix(m, {in.x, scalar(m, "a", around_one())}, {in.y, .scale = 0.7}));
}
ZOO_STEP(random_norm, 2)

static Tensor random_linear(Model *m, StepInputs in)
{
    return linear(m, in.x, (Linear){.width = in.x.width, .weights = spread(in.x.width), .add_to = in.maybe});
}
ZOO_STEP(random_linear, 1)

static Tensor random_mlp(Model *m, StepInputs in)
{
    Mlp options = hidden(in.x, 16 * (1 + below(5)));
    options.activation = below(2) ? RELU2 : GELU;
    options.gated = !below(3);
    options.add_to = in.maybe;
    return mlp(m, norm(m, in.x), options);
}
ZOO_STEP(random_mlp, 1)
