// Builds the model that the variable MODEL chooses: a name, or a number, which seeds a random model. If it is empty,
// this prints the listed models' names.
#include "tests/engine/zoo/zoo.h"

#include <stdio.h>
#include <stdlib.h>

static struct {
    const char *name;
    ZooBody *body;
    bool listed;
} models[256];
static ZooStep *steps[256];
static int model_count, step_count;

void zoo_add_model(const char *name, ZooBody *body, bool listed)
{
    models[model_count].name = name;
    models[model_count].body = body;
    models[model_count++].listed = listed;
}

void zoo_add_step(ZooStep *step, int weight)
{
    while (weight--)
        steps[step_count++] = step;
}

Group adam, matrices, rows;
Training run;
HeadLoss head;
Random chance;

Weights spread(int inputs)
{
    return (Weights){matrices, normal(1 / sqrt(inputs))};
}

Weights around_one(void)
{
    return (Weights){adam, uniform(1.5)};
}

Param ngrams(Model *m, const char *name, int order, int count, int width)
{
    return ngram_table(m, name, (Ngrams){order, count, width, {order == 2 ? rows : adam, normal(1)}});
}

Attention heads(Tensor x, int count, int kv_heads, int head_dim)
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

Mlp hidden(Tensor x, int width)
{
    return (Mlp){.hidden = width, .up = spread(x.width), .down = spread(2 * width), .add_to = x};
}

Tensor project(Model *m, const char *name, Tensor x, int width)
{
    return linear(m, x, (Linear){name, width, .weights = spread(x.width)});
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

int below(int bound)
{
    return (int)random_below(&chance, bound);
}

// What a random model whose seed is followed by " unruly" has after each op. With " plain" it has a copy there.
// With " wired", its ops are those of wiring.c.
static bool is_unruly, is_plain, is_wired;
static Tensor only_in_training(Model *m, Tensor x)
{
    penalty(m, formula("square(x)", x));
    extra_head(m, "ahead", norm(m, mix(m, {x})), (HeadLoss){3, head.weights, .objective = formula("loss + loss2")});
    return compute(m, "x * mask(0.2) + 0.1 * noise(2)", x);
}

// Ops read any earlier tensors, and the result is the sum of those that nothing has read.
static Tensor random_model(Model *m, Tensor x)
{
    enum { MOST_OPS = 12 };
    int ops = is_wired ? MOST_OPS : 7;
    Tensor made[MOST_OPS + 1] = {x};
    bool is_read[MOST_OPS + 1] = {false};
    for (int i = 1; i <= ops; i++) {
        scope(m, "op%d", i);
        int from = below(2) ? i - 1 : below(i);
        Tensor other = made[below(i)], maybe = below(3) ? made[below(i)] : (Tensor){0};
        made[i] = (is_wired ? random_wiring : steps[below(step_count)])(m, (StepInputs){made[from], other, maybe});
        made[i] = is_unruly ? only_in_training(m, made[i]) : is_plain ? compute(m, "x", named("x", made[i])) : made[i];
        is_read[from] = true;
    }
    Term terms[MOST_OPS + 1];
    int count = 0;
    for (int i = 0; i <= ops; i++)
        if (!is_read[i])
            terms[count++] = (Term){.x = made[i]};
    run.clip = below(2) ? 0 : 0.5;
    if (below(2))
        run.average = schedule(m, BY_STEP, {0, 0.5});
    return norm(m, mix_terms(m, terms, count));
}

void build(Model *m)
{
    static const double coefficients[][3] = {{3.4, -4.7, 2}, {3.4, -4.7, 2}};
    const char *name = getenv("MODEL");
    require(name, "MODEL is not set");
    chance.state = strtoul(name, NULL, 10);
    is_unruly = strstr(name, " unruly");
    is_plain = chance.state && strstr(name, " plain");
    is_wired = strstr(name, " wired");
    ZooBody *body = chance.state ? random_model : NULL;
    for (int i = 0; i < model_count; i++) {
        body = strcmp(name, models[i].name) == 0 ? models[i].body : body;
        if (!*name && models[i].listed)
            puts(models[i].name);
    }
    if (!*name)
        exit(0);
    for (size_t i = 0; i < COUNT_OF(odd_shapes); i++)
        odd_shape = strcmp(name, odd_shapes[i].name) == 0 ? &odd_shapes[i] : odd_shape;
    body = odd_shape ? with_odd_shape : body;
    require(body, "there is no model '%s'", name);

    adam = adamw(m, "adam", (AdamW){.lr = 0.01, .beta1 = 0.8, .beta2 = 0.95, .eps = 1e-6, .decay = 0.1});
    rows = row_rmsprop(m, "rows", (AdamW){.lr = 0.01, .beta2 = 0.9, .eps = 1e-6, .decay = 0.1});
    Schedule momentum = schedule(m, BY_STEP, {0, 0.9});
    matrices = muon(m, "matrices", (Muon){0.02, 0.95, .momentum = momentum, .steps = 2, .coefficients = coefficients});
    run = (Training){.tokens_per_step = 2L * sequence_length(m), .max_rows = 2};

    int width = odd_shape ? odd_shape->width : chance.state ? 32 << below(3) : 32;
    head = (HeadLoss){.softcap = 3, .weights = {adam, normal(1 / sqrt(width))}};
    Tensor x = body(m, embed(m, table(m, "embedding", width, around_one())));
    head_loss(m, x, head);
    training(m, run);
}
