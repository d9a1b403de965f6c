// Attention.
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
    if (below(2))
        a.values[0] = (ValueTable){table(m, "values", kv_heads * head_dim, around_one()), 16, spread(16)};
    if (below(2))
        a.values[1] = (ValueTable){ngrams(m, "ngrams", 2 + below(3), 50, kv_heads * head_dim), 8, spread(8)};
    return attention(m, norm(m, x), a);
}
ZOO_STEP(random_attention, 2)
