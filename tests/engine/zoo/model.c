// Small models for the engine's tests, chosen by the variable MODEL: a name from one of the tables, or a number,
// which seeds a random model. Weights are random, since zeros would hide most gradients.
#include "base/memory.h"
#include "base/random.h"
#include "plan/dsl/ops.h"

#include <stdlib.h>

static Group adam, matrices, rows;
static Training run;
static HeadLoss head;
static Random chance;

static Weights spread(int inputs)
{
    return (Weights){matrices, normal(1 / sqrt(inputs))};
}

static Weights around_one(void)
{
    return (Weights){adam, uniform(1.5)};
}

static Param ngrams(Model *m, const char *name, int order, int count, int width)
{
    return ngram_table(m, name, (Ngrams){order, count, width, {order == 2 ? rows : adam, normal(1)}});
}

static Attention heads(Tensor x, int count, int kv_heads, int head_dim)
{
    return (Attention){.heads = count,
                       .kv_heads = kv_heads,
                       .head_dim = head_dim,
                       .rope_base = 100,
                       .qk_norm = true,
                       .qkv = spread(x.width),
                       .out = spread(count * head_dim),
                       .add_to = x};
}

static Mlp hidden(Tensor x, int width)
{
    return (Mlp){.hidden = width, .up = spread(x.width), .down = spread(2 * width), .add_to = x};
}

static Tensor project(Model *m, const char *name, Tensor x, int width)
{
    return linear(m, x, (Linear){name, width, .weights = spread(x.width)});
}

// ---- One op at a time. x is the embedding, whose gradient shows whether the op's dx is right. ----

static Tensor only_embed(Model *m, Tensor x)
{
    (void)m;
    head.softcap = 0;
    return x;
}

// A mix reads the norm of an embedding from its table. Here two such norms have one table.
static Tensor with_norm(Model *m, Tensor x)
{
    Tensor first = norm(m, x), second = norm(m, x);
    return mix(m, {first, scalar(m, "a", around_one())}, {x}, {second, .scale = 0.5}, {first, .scale = -0.25});
}

static Tensor with_linear(Model *m, Tensor x)
{
    Tensor wide = project(m, "wide", x, 40);
    return linear(m, wide, (Linear){.width = x.width, .weights = spread(40), .add_to = x});
}

// Terms that share a tensor, more terms than a node holds, and a sum that is read both before and after its norm.
static Tensor with_mix(Model *m, Tensor x)
{
    Param a = scalar(m, "a", around_one()), b = scalar(m, "b", around_one());
    Tensor y = project(m, "y", x, x.width), sum = mix(m, {x, a}, {y, b, -0.5}, {x, .scale = 2}, {y}, {x, b});
    return mix(m, {norm(m, sum), a}, {sum, .scale = 0.3});
}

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

static Tensor with_attention(Model *m, Tensor x)
{
    Attention a = heads(x, 4, 2, 16);
    a.window = 5;
    a.values[0] = (ValueTable){table(m, "values", 32, around_one()), 16, spread(16)};
    return attention(m, norm(m, x), a);
}

static Tensor with_plain_attention(Model *m, Tensor x)
{
    Attention a = heads(x, 1, 1, 32);
    a.qk_norm = false;
    a.rope_base = 0;
    return attention(m, x, a);
}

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

static Tensor with_ngram_values(Model *m, Tensor x)
{
    Attention a = heads(x, 2, 2, 16);
    a.values[0] = (ValueTable){ngrams(m, "bigrams", 2, 7, 32), 8, spread(8)};
    a.values[3] = (ValueTable){ngrams(m, "trigrams", 3, 500, 32), 24, spread(24)};
    return attention(m, x, a);
}

static Tensor with_ngrams(Model *m, Tensor x)
{
    Tensor bigrams = embed(m, ngrams(m, "bigrams", 2, 9001, x.width));
    Tensor trigrams = embed(m, ngrams(m, "trigrams", 3, 300, x.width));
    return gate(m, mix(m, {bigrams}, {trigrams}), (Gate){.from = x, .inputs = 8, .weights = spread(8), .add_to = x});
}

// The second gate's input has no other reader, and so no gradient yet.
static Tensor with_gates(Model *m, Tensor x)
{
    Param gain = vector(m, "gain", x.width, around_one());
    x = gate(m, x, (Gate){"smear", .inputs = 16, .weights = spread(16), .gain = gain, .shift = 1, .add_to = x});
    return gate(m, x, (Gate){"skip", project(m, "from", x, 8), 8, .groups = 4, .weights = spread(8)});
}

static Tensor with_shift(Model *m, Tensor x)
{
    return mix(m, {shift(m, x, 3)}, {x});
}

static Tensor with_gains(Model *m, Tensor x)
{
    Tensor y = norm_times(m, x, vector(m, "after_norm", x.width, around_one()));
    return mix(m, {times(m, y, vector(m, "alone", x.width, around_one()))}, {x});
}

static Tensor with_unary(Model *m, Tensor x)
{
    Tensor sum = x;
    for (Activation activation = RELU2; activation <= TANH; activation++)
        sum = mix(m, {sum}, {unary(m, x, activation), .scale = 0.5});
    return sum;
}

static Tensor with_mul(Model *m, Tensor x)
{
    return mix(m, {mul(m, x, x)}, {mul(m, project(m, "y", x, x.width), x)});
}

static Tensor with_tied_head(Model *m, Tensor x)
{
    head.tied = table(m, "embedding", x.width, around_one());
    return mix(m, {project(m, "y", x, x.width), .scale = 0.2});
}

static Tensor with_reused_layer(Model *m, Tensor x)
{
    for (int i = 0; i < 2; i++) {
        x = attention(m, norm(m, x), heads(x, 2, 2, 16));
        x = mlp(m, norm(m, x), hidden(x, 24));
    }
    return x;
}

// ---- The update's options ----

static Tensor with_clip(Model *m, Tensor x)
{
    run.clip = 0.01;
    return with_linear(m, with_ngrams(m, x));
}

static Tensor with_average(Model *m, Tensor x)
{
    run.average = schedule(m, BY_STEP, {0, 0.75});
    run.batch_schedule = schedule(m, BY_TIME, {0, 1}, {1, 4});
    return with_linear(m, with_ngrams(m, x));
}

// ---- A block of the real model, in shapes that do not fill the card's tiles ----

typedef struct {
    const char *name;
    int width, head_dim, kv_heads, hidden, rows;
} OddShape;

static const OddShape odd_shapes[] = {
    {"width 384, 72 rows", 384, 128, 3, 1536, 72},
    {"width 640, ratio 3.5", 640, 128, 5, 2240, 2},
    {"width 896, grouped heads of 64", 896, 64, 2, 3584, 3},
};
static const OddShape *odd_shape; // the chosen one, or NULL

static Tensor with_odd_shape(Model *m, Tensor x)
{
    run = (Training){.tokens_per_step = (long)odd_shape->rows * sequence_length(m), .max_rows = odd_shape->rows};
    Tensor x0 = norm(m, x);
    x = mix(m, {x0, scalar(m, "resid", around_one())}, {x0});
    Attention a = heads(x, x.width / odd_shape->head_dim, odd_shape->kv_heads, odd_shape->head_dim);
    a.values[0] = (ValueTable){table(m, "values", a.kv_heads * a.head_dim, around_one()), 32, spread(32)};
    x = attention(m, norm(m, x), a);
    x = mlp(m, norm(m, x), hidden(x, odd_shape->hidden));
    return norm(m, mix(m, {x}, {x0, scalar(m, "skip", around_one())}));
}

// ---- Random models ----

static int below(int bound)
{
    return (int)random_below(&chance, bound);
}

static Tensor random_attention(Model *m, Tensor x, Tensor add_to)
{
    int kv_heads = 1 + below(2), group = 1 + below(3), head_dim = (int[]){16, 32, 64, 128}[below(4)];
    Attention a = heads(x, kv_heads * group, kv_heads, head_dim);
    a.add_to = add_to;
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

// `maybe` is another tensor, or none.
static Tensor random_op(Model *m, Tensor x, Tensor y, Tensor maybe)
{
    Mlp options = hidden(x, 16 * (1 + below(5)));
    Gate gating = {.from = y, .inputs = 8, .weights = spread(8), .add_to = maybe};
    switch (below(11)) {
    case 0:
        return norm(m, x);
    case 1:
        return norm(m, mix(m, {x, scalar(m, "a", around_one())}, {y, .scale = 0.7}));
    case 2:
        return linear(m, x, (Linear){.width = x.width, .weights = spread(x.width), .add_to = maybe});
    case 3:
        options.activation = below(2) ? RELU2 : GELU;
        options.gated = !below(3);
        options.add_to = maybe;
        return mlp(m, norm(m, x), options);
    case 4:
        gating.groups = 1 << below(3);
        gating.shift = below(3);
        return gate(m, x, gating);
    case 5:
        return mix(m, {shift(m, x, 1 + below(4))}, {y});
    case 6:
        return mul(m, unary(m, x, below(2) ? TANH : SIGMOID), y);
    case 7:
        return norm_times(m, x, vector(m, "gain", x.width, around_one()));
    case 8:
        return mix(m, {embed(m, ngrams(m, "ngrams", 2 + below(2), 100, x.width))}, {x});
    default:
        return random_attention(m, x, maybe);
    }
}

// Ops read any earlier tensors, and the result is the sum of those that nothing has read.
static Tensor random_model(Model *m, Tensor x)
{
    enum { OPS = 7 };
    Tensor made[OPS + 1] = {x};
    bool is_read[OPS + 1] = {false};
    for (int i = 1; i <= OPS; i++) {
        scope(m, "op%d", i);
        int from = below(2) ? i - 1 : below(i);
        Tensor other = made[below(i)], maybe = below(3) ? made[below(i)] : (Tensor){0};
        made[i] = random_op(m, made[from], other, maybe);
        is_read[from] = true;
    }
    Term terms[OPS + 1];
    int count = 0;
    for (int i = 0; i <= OPS; i++)
        if (!is_read[i])
            terms[count++] = (Term){.x = made[i]};
    run.clip = below(2) ? 0 : 0.5;
    if (below(2))
        run.average = schedule(m, BY_STEP, {0, 0.5});
    return norm(m, mix_terms(m, terms, count));
}

static const struct {
    const char *name;
    Tensor (*body)(Model *m, Tensor x);
} models[] = {
    {"embed", only_embed},
    {"norm", with_norm},
    {"linear", with_linear},
    {"mix", with_mix},
    {"mlps", with_mlps},
    {"attention", with_attention},
    {"plain attention", with_plain_attention},
    {"adjusted attention", with_adjusted_attention},
    {"ngram values", with_ngram_values},
    {"ngrams", with_ngrams},
    {"gates", with_gates},
    {"shift", with_shift},
    {"gains", with_gains},
    {"unary", with_unary},
    {"mul", with_mul},
    {"tied head", with_tied_head},
    {"reused layer", with_reused_layer},
    {"clip", with_clip},
    {"average", with_average},
};

void build(Model *m)
{
    static const double steps[][3] = {{3.4, -4.7, 2}, {3.4, -4.7, 2}};
    const char *name = getenv("MODEL");
    require(name, "MODEL is not set");
    chance.state = strtoul(name, NULL, 10);
    Tensor (*body)(Model *, Tensor) = chance.state ? random_model : NULL;
    for (size_t i = 0; i < COUNT_OF(models); i++)
        body = strcmp(name, models[i].name) == 0 ? models[i].body : body;
    for (size_t i = 0; i < COUNT_OF(odd_shapes); i++)
        odd_shape = strcmp(name, odd_shapes[i].name) == 0 ? &odd_shapes[i] : odd_shape;
    body = odd_shape ? with_odd_shape : body;
    require(body, "there is no model '%s'", name);

    adam = adamw(m, "adam", (AdamW){.lr = 0.01, .beta1 = 0.8, .beta2 = 0.95, .eps = 1e-6, .decay = 0.1});
    rows = row_rmsprop(m, "rows", (AdamW){.lr = 0.01, .beta2 = 0.9, .eps = 1e-6, .decay = 0.1});
    Schedule momentum = schedule(m, BY_STEP, {0, 0.9});
    matrices = muon(m, "matrices", (Muon){0.02, 0.95, .momentum = momentum, .steps = 2, .coefficients = steps});
    run = (Training){.tokens_per_step = 2L * sequence_length(m), .max_rows = 2};

    int width = odd_shape ? odd_shape->width : chance.state ? 32 << below(3) : 32;
    head = (HeadLoss){.softcap = 3, .weights = {adam, normal(1 / sqrt(width))}};
    Tensor x = body(m, embed(m, table(m, "embedding", width, around_one())));
    head_loss(m, x, head);
    training(m, run);
}
