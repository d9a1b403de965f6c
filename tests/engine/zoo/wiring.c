// Bare ops that read any earlier tensor, and share their tables. Which of them the engine fuses follows from who reads
// what, so a chain of these meets the orders that no tidy block has.
#include "tests/engine/zoo/zoo.h"

static Param shared_table(Model *m, int width)
{
    static Param tables[3];
    int which = below(3);
    if (!tables[which].id)
        tables[which] = which ? ngrams(m, which == 1 ? "bigrams" : "trigrams", 1 + which, 50, width)
                              : table(m, "tokens", width, around_one());
    return tables[which];
}

static Tensor wired_attention(Model *m, StepInputs in)
{
    int count = in.x.width == 128 ? 2 : 1;
    Attention a = heads(in.x, count, count, in.x.width / count);
    a.add_to = in.maybe;
    a.key_offset = below(3) ? 0 : 16;
    a.out_gate_inputs = below(3) ? 0 : 16;
    a.out_gate = spread(16);
    for (int i = 0, tables = below(4); i < tables; i++) {
        int inputs = 8 << below(2);
        Param rows_of_values = shared_table(m, in.x.width);
        a.values[i] = (ValueTable){rows_of_values, inputs, spread(inputs), 8 * below(3)};
    }
    return attention(m, in.x, a);
}

static Tensor wired_mix(Model *m, StepInputs in)
{
    Term terms[9];
    int count = 1 + below(below(2) ? 3 : 9), own = below(count);
    bool weighs = below(2);
    for (int i = 0; i < count; i++) {
        Tensor others[] = {in.x, in.y, in.maybe.id ? in.maybe : in.y};
        terms[i] = (Term){i == own ? in.x : below(3) ? others[below(3)] : embed(m, shared_table(m, in.x.width))};
        terms[i].scale = below(2) ? 1 : 0.5;
        if (weighs && below(2))
            terms[i].weight = scalar(m, (char[]){(char)('a' + i), 0}, around_one());
    }
    return mix_terms(m, terms, count);
}

static Tensor wired_gate(Model *m, StepInputs in)
{
    int first = 8 * below(2), inputs = 8 << below(2);
    Tensor open = gates(m, in.x, (Gates){.count = 2, .first = first, .inputs = inputs, .weights = spread(inputs)});
    return compute(m, "y * open", in.y, open);
}

Tensor random_wiring(Model *m, StepInputs in)
{
    Mlp f = hidden(in.x, 32);
    f.add_to = in.maybe;
    switch (below(10)) {
    case 0:
        return mlp(m, in.x, f);
    case 1:
        return linear(m, in.x, (Linear){.width = in.x.width, .weights = spread(in.x.width), .add_to = in.maybe});
    case 2:
        return wired_gate(m, in);
    case 3:
    case 4:
        return wired_attention(m, in);
    case 5:
    case 6:
        return wired_mix(m, in);
    default:
        return norm(m, in.x);
    }
}
