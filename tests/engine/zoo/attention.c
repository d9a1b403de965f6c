// Attention and the scan.
#include "tests/engine/zoo/zoo.h"

static Tensor with_attention(Model *m, Tensor x)
{
    Attention a = heads(x, 4, 2, 16);
    a.window = 5;
    a.values[0] = (ValueTable){table(m, "values", 32, around_one()), 16, spread(16)};
    return attention(m, norm(m, x), a);
}
ZOO_MODEL("attention", with_attention)

static Tensor with_plain_attention(Model *m, Tensor x)
{
    Attention a = heads(x, 1, 1, 32);
    a.qk_norm = false;
    a.rope_base = 0;
    return attention(m, x, a);
}
ZOO_MODEL("plain attention", with_plain_attention)

static Tensor with_adjusted_attention(Model *m, Tensor x)
{
    Attention a = heads(x, 2, 1, 32);
    a.rope_channels = 12;
    a.qk_scale = 1.3;
    a.sharpness = (Weights){adam, uniform(0.5)};
    a.key_offset = 16;
    a.out_gate_inputs = 8;
    a.out_gate = spread(8);
    return attention(m, norm(m, x), a);
}
ZOO_MODEL("adjusted attention", with_adjusted_attention)

static Tensor with_ngram_values(Model *m, Tensor x)
{
    Attention a = heads(x, 2, 2, 16);
    a.values[0] = (ValueTable){ngrams(m, "bigrams", 2, 7, 32), 8, spread(8)};
    a.values[3] = (ValueTable){ngrams(m, "trigrams", 3, 500, 32), 24, spread(24)};
    return attention(m, x, a);
}
ZOO_MODEL("ngram values", with_ngram_values)

static Tensor with_attention_options(Model *m, Tensor x)
{
    Attention a = heads(x, 4, 2, 16);
    a.value_dim = 32;
    a.out = spread(128);
    a.v = (Weights){adam, normal(0.2)};
    a.within_documents = true;
    a.sinks = vector(m, "sinks", 4, around_one());
    a.values[0] = (ValueTable){table(m, "values", 64, around_one()), 16, spread(16), .gate_first = 8};
    return attention(m, norm(m, x), a);
}
ZOO_MODEL("attention options", with_attention_options)

static Tensor with_attention_formulas(Model *m, Tensor x)
{
    Tensor v0, n = norm(m, x), g = gates(m, n, (Gates){.count = 2, .first = 16, .inputs = 8, .weights = spread(8)});
    Attention a = heads(x, 2, 2, 16);
    a.give_v = &v0;
    a.on_v = formula("v + g * prev(v, 2)", g);
    a.on_heads = formula("g * norm(y + n)", g, n);
    x = attention(m, n, a);

    Param s = scalar(m, "s", around_one()), bias = vector(m, "bias", 16, around_one());
    a = heads(x, 2, 2, 16);
    a.name = "second";
    a.sharpness = (Weights){adam, uniform(0.5)};
    a.key_offset = 6;
    a.on_q = formula("q + bias * prev(q)", tiled(bias));
    a.on_k = formula("k - mean(k)");
    a.on_v = formula("lerp(v, v0, s)", v0, s);
    return attention(m, norm(m, x), a);
}
ZOO_MODEL("attention formulas", with_attention_formulas)

static Tensor with_given_qkv(Model *m, Tensor x)
{
    Tensor k = project(m, "k", x, 16), v = project(m, "v", x, 48);
    Attention a = {.head_dim = 16, .window = 4, .rope_base = 100, .qk_norm = true, .on_k = formula("tanh(k)")};
    a.sinks = vector(m, "sinks", 2, around_one());
    a.on_heads = formula("y * sigmoid(mean(y))");
    x = project(m, "out", attend_to(m, x, k, v, a), x.width);
    return attend_to(m, x, x, x, (Attention){.head_dim = 32, .within_documents = true});
}
ZOO_MODEL("given qkv", with_given_qkv)

static Tensor with_scans(Model *m, Tensor x)
{
    Tensor a = unary(m, project(m, "a", x, x.width), SIGMOID), h = scan(m, a, x, true);
    return mix(m, {h}, {scan(m, a, a, false), .scale = 0.2}, {x});
}
ZOO_MODEL("scans", with_scans)

static Tensor random_attention(Model *m, StepInputs in)
{
    Tensor x = in.x;
    int kv_heads = 1 + below(2), group = 1 + below(3), head_dim = (int[]){16, 32, 64, 128}[below(4)];
    Attention a = heads(x, kv_heads * group, kv_heads, head_dim);
    a.add_to = in.maybe;
    a.window = below(2) ? 0 : 1 + below(sequence_length(m));
    a.qk_norm = below(4);
    a.rope_channels = below(3) ? 0 : head_dim / 2;
    a.key_offset = below(3) ? 0 : 16;
    if (!below(3))
        a.sharpness = (Weights){adam, uniform(0.3)};
    a.out_gate_inputs = below(3) ? 0 : 8;
    a.out_gate = spread(8);
    a.within_documents = below(2);
    a.value_dim = below(3) ? head_dim : head_dim == 64 ? 128 : 32;
    a.out = spread(a.heads * a.value_dim);
    if (!below(3))
        a.sinks = vector(m, "sinks", a.heads, around_one());
    if (!below(3))
        a.on_heads = formula("y * rsqrt(mean(y * y) + 0.1)");
    if (!below(3))
        a.on_v = formula("v + 0.5 * prev(v)");
    if (below(2))
        a.values[0] =
            (ValueTable){table(m, "values", kv_heads * a.value_dim, around_one()), 16, spread(16), 8 * below(3)};
    if (below(2))
        a.values[1] = (ValueTable){ngrams(m, "ngrams", 2 + below(3), 50, kv_heads * a.value_dim), 8, spread(8)};
    return attention(m, norm(m, x), a);
}
ZOO_STEP(random_attention, 2)

static Tensor random_given_qkv(Model *m, StepInputs in)
{
    Attention a = {.head_dim = 16 << below(2), .rope_base = 100, .qk_norm = true, .within_documents = below(2)};
    return attend_to(m, in.y, in.maybe.id ? in.maybe : in.y, in.x, a);
}
ZOO_STEP(random_given_qkv, 1)

static Tensor random_scan(Model *m, StepInputs in)
{
    return scan(m, compute(m, "0.7 * sigmoid(y)", in.y), in.x, below(2));
}
ZOO_STEP(random_scan, 1)
