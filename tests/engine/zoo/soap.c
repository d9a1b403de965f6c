// An optimiser with matrix products. tests/engine/test_soap.c states it again.
#include "tests/engine/zoo/zoo.h"

static Tensor with_soap(Model *m, Tensor x)
{
    OptimiserRule rule = {.lr = 0.1, .per_weight = "m v", .rows_by_rows = "l u", .cols_by_cols = "r q", "u q"};
    rule.rule = formula("m = lerp(g, m, 0.9); v = lerp(square(matmul(matmul(transpose(u), g), q)), v, 0.8);"
                        "n = matmul(transpose(u), matmul(m, q)) / (sqrt(v) + 0.1);"
                        "w -= lr * matmul(matmul(u, n), transpose(q)) / (1 + total(l * l) / (rows * cols * cols));"
                        "l = lerp(matmul(g, transpose(g)), l, 0.7); r = lerp(matmul(transpose(g), g), r, 0.7);"
                        "u = qr(matmul(l, u)); q = step == 2 * floor(step / 2) ? qr(matmul(r, q)) : q");
    Weights whole = {optimiser_rule(m, "whole", rule), normal(0.2)};
    rule.block_rows = 16;
    Weights blocks = {optimiser_rule(m, "blocks", rule), normal(0.2)};
    x = linear(m, linear(m, x, (Linear){"tall", 72, .weights = whole}), (Linear){"wide", 32, .weights = whole});
    x = linear(m, linear(m, x, (Linear){"square", 32, .weights = whole}), (Linear){"square2", 32, .weights = whole});
    x = gate(m, x, (Gate){"padded", .inputs = 16, .groups = 4, .weights = whole});
    x = gate(m, x, (Gate){"row", .inputs = 16, .groups = 1, .weights = whole});
    return norm(m, linear(m, x, (Linear){"blocks", 32, .weights = blocks}));
}
ZOO_SPECIAL("soap", with_soap)
