// Every op and option of the release 0.1.0. plan.json is what that release made of it, for 16 tokens of 300.
#include "ops.h"

void build(Model *m)
{
    static const double steps[][3] = {{3.4, -4.7, 2}, {3.4, -4.7, 2}};
    Schedule fall = schedule(m, BY_TIME, {0, 1}, {1, 0.5}), momentum = schedule(m, BY_STEP, {0, 0.9});
    Group adam = adamw(m, "adam", (AdamW){0.01, 0.8, 0.95, 1e-6, 0.1, fall, fall});
    Group rows = row_rmsprop(m, "rows", (AdamW){0.01, .beta2 = 0.9, .eps = 1e-6});
    Group matrices = muon(m, "matrices", (Muon){0.02, 0.95, 0.1, momentum, fall, fall, 2, steps});
    Weights w = {matrices, normal(0.2)}, v = {adam, uniform(1)};
    training(m, (Training){32, 2, .clip = 1, .average = momentum});

    Tensor x0 = embed(m, table(m, "embedding", 32, v));
    Tensor x = mix(m, {x0, scalar(m, "a", v)}, {embed(m, ngram_table(m, "bigrams", (Ngrams){2, 50, 32, {rows}}))});
    Param gain = vector(m, "gain", 32, v);
    x = gate(m, x, (Gate){"smear", .inputs = 16, .weights = w, .gain = gain, .shift = 1, .add_to = x});
    x = gate(m, x, (Gate){"skip", x0, 8, .groups = 4, .weights = w});
    x = mix(m, {times(m, x, gain)}, {norm_times(m, x0, gain)}, {shift(m, x, 2)}, {mul(m, x, shift(m, x0, 0))});
    for (Activation activation = RELU2; activation <= TANH; activation++) {
        scope(m, "layer%d", activation);
        x = mlp(m, norm(m, x), (Mlp){"plain", 16, w, w, x, activation});
        x = mlp(m, norm(m, x), (Mlp){"gated", 16, w, w, x, activation, true});
        x = linear(m, unary(m, norm(m, x), activation), (Linear){.width = 32, .weights = w, .add_to = x});
    }
    scope(m, "");
    Attention a = {"attn", 2, 1, 32, 5, 100, true, {{table(m, "values", 32, v), 16, w}}, w, w, x, 12, 1.3, v, 16, 8, w};
    x = attention(m, norm(m, x), a);
    x = attention(m, norm(m, x), (Attention){"plain", 2, .head_dim = 16, .qkv = w, .out = w, .add_to = x});
    x = gate(m, x, (Gate){"last", .inputs = 8, .weights = w, .add_to = x0});
    head_loss(m, norm(m, x), (HeadLoss){15, v});
}
