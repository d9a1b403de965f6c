// What the engine computes in fewer passes than it is written in, and near misses that it must leave as they are.
#include "tests/engine/zoo/zoo.h"

#include <stdio.h>

static Tensor row(Model *m, const char *name, int width)
{
    return embed(m, table(m, name, width, around_one()));
}

// Rows that only the sum reads, which share its gradient; one of them is read again, by gates that add in place.
static Tensor with_rows(Model *m, Tensor x)
{
    Tensor a = row(m, "a", x.width), b = embed(m, ngrams(m, "b", 2, 11, x.width)), c = row(m, "c", x.width);
    Tensor open = gates(m, c, (Gates){.count = 1, .inputs = 8, .weights = spread(8)});
    Tensor d = row(m, "d", x.width), e = row(m, "e", x.width), f = project(m, "f", x, x.width);
    Tensor sum = norm(m, mix(m, {c}, {a}, {b}, {x}, {d, scalar(m, "w", around_one())}, {e}, {f}));
    return compute(m, "sum * open", sum, open);
}
ZOO_MODEL("sum of rows", with_rows)

// With no weights, the backward pass reads the sum and not its terms.
static Tensor with_plain_sum(Model *m, Tensor x)
{
    Term terms[6] = {{x}};
    for (int i = 1; i < 5; i++) {
        scope(m, "term%d", i);
        terms[i] = (Term){project(m, "y", x, x.width), .scale = i % 2 ? 1 : -0.5};
    }
    terms[5] = terms[1];
    return norm(m, mix_terms(m, terms, COUNT_OF(terms)));
}
ZOO_MODEL("plain sum", with_plain_sum)

// More terms than one launch takes, with a weight and a tensor that come twice.
static Tensor with_long_sum(Model *m, Tensor x)
{
    Term terms[14];
    for (int i = 0; i < 12; i++) {
        scope(m, "term%d", i);
        terms[i] = (Term){project(m, "y", x, x.width), i == 5 ? terms[1].weight : scalar(m, "w", around_one()), 0.3};
    }
    terms[12] = terms[11];
    terms[13] = (Term){x};
    return mix_terms(m, terms, COUNT_OF(terms));
}
ZOO_MODEL("long sum", with_long_sum)

// With `disguised`, the formula has the same value in a form that no op knows.
static Formula spelt(Formula f, bool disguised)
{
    static char text[128];
    snprintf(text, sizeof text, "min(%s, 1e30)", f.text);
    f.text = disguised ? text : f.text;
    return f;
}

// The first two are ReLU² with a threshold.
static Tensor thresholds(Model *m, Tensor x, bool disguised)
{
    const Formula activations[] = {formula("square(relu(x - 0.5))"), formula("max(0, 0.25 + x) * max(0, 0.25 + x)"),
                                   formula("square(relu(0.5 - x))"), formula("square(relu(0.5 * x))")};
    for (size_t i = 0; i < COUNT_OF(activations); i++) {
        scope(m, "mlp%zu", i);
        Mlp f = hidden(x, 48);
        f.activation_formula = spelt(activations[i], disguised);
        x = mlp(m, norm(m, x), f);
    }
    return x;
}

// The first two are gains.
static Tensor sharpness(Model *m, Tensor x, bool disguised)
{
    Param zeros = vector(m, "zeros", 2, (Weights){adam, constant(0)}), s = vector(m, "s", 2, around_one());
    Param all = scalar(m, "all", around_one());
    const Formula on_q[] = {formula("q * zeros", zeros), formula("s * q / (2 + all * all)", s, all),
                            formula("q * s * width() / 32", s), formula("q * (channel() < 8)")};
    for (size_t i = 0; i < COUNT_OF(on_q); i++) {
        scope(m, "attention%zu", i);
        Attention a = heads(x, 2, 1, i == 1 ? 64 : 16);
        a.on_q = spelt(on_q[i], disguised);
        x = attention(m, norm(m, x), a);
    }
    return x;
}

static Tensor offsets(Model *m, Tensor x, bool disguised)
{
    Attention a = heads(x, 2, 1, 48);
    a.key_offset = 32;
    a.on_k = disguised ? formula("k * 1") : a.on_k;
    return attention(m, norm(m, x), a);
}

#define BOTH_SPELLINGS(body)                        \
    static Tensor with_##body(Model *m, Tensor x)   \
    {                                               \
        return body(m, x, false);                   \
    }                                               \
    static Tensor hiding_##body(Model *m, Tensor x) \
    {                                               \
        return body(m, x, true);                    \
    }                                               \
    ZOO_MODEL(#body, with_##body)                   \
    ZOO_SPECIAL("disguised " #body, hiding_##body)
BOTH_SPELLINGS(thresholds)
BOTH_SPELLINGS(sharpness)
BOTH_SPELLINGS(offsets)

// Two layers in which every producer of FP8 has a part.
static Tensor with_record_layers(Model *m, Tensor x)
{
    Tensor x0 = x = norm(m, mix(m, {x}, {row(m, "more", x.width)}));
    Term results[2];
    for (int i = 0; i < 2; i++) {
        scope(m, "block%d", i);
        x = mix(m, {x}, {x0, .scale = 0.2});
        Tensor source = norm(m, x);
        Attention a = heads(x, 2, 2, 64);
        a.on_q = formula("q * exp(s)", named("s", vector(m, "s", 2, (Weights){adam, uniform(0.2)})));
        a.values[0] = (ValueTable){table(m, "values", 128, around_one()), 8, spread(8)};
        a.values[1] = (ValueTable){ngrams(m, "bigrams", 2, 11, 128), 8, spread(8), .gate_first = 8};
        if (i) {
            a.key_offset = 32;
            Tensor open = gates(m, source, (Gates){.count = 2, .inputs = 24, .weights = spread(24)});
            a.on_heads = formula("norm(y) * open", open);
        }
        x = attention(m, source, a);
        Mlp f = hidden(x, 48);
        f.activation_formula = formula("square(relu(x - 0.5))");
        x = mlp(m, norm(m, x), f);
        results[i] = (Term){x, .scale = 0.5};
    }
    return norm(m, mix_terms(m, results, 2));
}
ZOO_MODEL("record layers", with_record_layers)

// Heads of 128, in the matmul's epilogue, that fill one of its tiles and a half.
static Tensor with_gated_heads(Model *m, Tensor x)
{
    Tensor source = norm(m, x), open = gates(m, source, (Gates){.count = 3, .inputs = 24, .weights = spread(24)});
    Attention a = heads(x, 3, 3, 128);
    a.rope_channels = a.key_offset = 64;
    a.on_heads = formula("norm(y) * open", open);
    return attention(m, source, a);
}
ZOO_SPECIAL("gated heads", with_gated_heads)

// Results that are read before and after their norm, and only after it, and one that prev() keeps apart from it.
static Tensor with_normed_computes(Model *m, Tensor x)
{
    Param slope = scalar(m, "slope", around_one());
    Tensor y = project(m, "y", x, x.width), sum = compute(m, "x + norm(y)", x, y), n = norm(m, sum);
    Tensor renewed = norm(m, compute(m, "sum + sigmoid(slope * mean(sum)) * n", sum, n, slope));
    return norm(m, compute(m, "renewed + 0.5 * prev(n)", renewed, n));
}
ZOO_MODEL("normed computes", with_normed_computes)

static Tensor with_relu2_mlp(Model *m, Tensor x)
{
    return mlp(m, norm(m, x), hidden(x, 48));
}
ZOO_SPECIAL("relu2 mlp", with_relu2_mlp)

static Tensor with_gated_mlp(Model *m, Tensor x)
{
    Mlp f = hidden(x, 48);
    f.gated = true;
    f.activation_formula = formula("silu(x) * y * s", named("s", vector(m, "s", 48, around_one())));
    return mlp(m, x, f);
}
ZOO_SPECIAL("gated mlp", with_gated_mlp)

static Tensor with_gelu_mlp(Model *m, Tensor x)
{
    Mlp f = hidden(x, 48);
    f.activation = GELU;
    return mlp(m, norm(m, x), f);
}
ZOO_SPECIAL("gelu mlp", with_gelu_mlp)
