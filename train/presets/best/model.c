// The preset best: the two published records together, on Andrej Karpathy's autoresearch.
// From Tencent Hunyuan's Hyra come the rich input and the optimisers. From AutoTrust come the n-gram tables in
// attention's values, the norm on each head and the MLP's threshold, and from modded-nanogpt the offset keys.
// Tables and lookups add knowledge without adding matmuls, which are what the budget pays for.
#include "config.h"
#include "ops.h"

enum { GATE_INPUTS = 32, BUCKETS = 32 };

typedef struct {
    Schedule rate;
    Group head, embedding, values, induction, lookups, resid, skip, sharpness, matrices;
} Groups;

static Group adam(Model *m, const char *name, double lr, double decay, Schedule rate)
{
    return adamw(m, name, (AdamW){lr, ADAM_BETA1, ADAM_BETA2, 1e-10, decay, rate});
}

static Group matrices(Model *m, Schedule rate)
{
    static const double polar_express[][3] = {
        {8.156554524902461, -22.48329292557795, 15.878769915207462},
        {4.042929935166739, -2.808917465908714, 0.5000178451051316},
        {3.8916678022926607, -2.772484153217685, 0.5060648178503393},
        {3.285753657755655, -2.3681294933425376, 0.46449024233003106},
        {2.3465413258596377, -1.7097828382687081, 0.42323551169305323},
    };
    Schedule rise = schedule(m, BY_STEP, {0, 0.85}, {200, 0.95});
    Schedule fall = schedule(m, BY_TIME, {0.5, 0.95}, {1, FINAL_MOMENTUM});
    Schedule decay_schedule = schedule(m, BY_TIME, {0, 1}, {1, 0});
    double beta2 = 0.9, decay = WEIGHT_DECAY;
    Formula rule = formula("momentum = min(rise, fall);" MUON_RULE, rise, fall, beta2, decay, decay_schedule);
    return optimiser_rule(m, "matrices",
                          (OptimiserRule){rule, MATRIX_LR, rate, .per_weight = "moment1", .per_line = "moment2",
                                          .steps = 5, .coefficients = polar_express});
}

// Adam with a warm-up. At first all layers' skip weights get the same gradient, and it is only rounding. A full step
// down would change the sign of the whole stream, and a run that starts so falls behind.
static Group skips(Model *m, Schedule rate)
{
    Schedule warm_up = schedule(m, BY_STEP, {0, 0}, {100, 1});
    double beta1 = 0.96, beta2 = 0.95, eps = 1e-10;
    Formula rule = formula("moment1 = beta1 * moment1 + (1 - beta1) * g;"
                           "moment2 = beta2 * moment2 + (1 - beta2) * g * g;"
                           "w -= lr * warm_up / (1 - beta1^step) * moment1 / (sqrt(moment2 / (1 - beta2^step)) + eps)",
                           warm_up, beta1, beta2, eps);
    return optimiser_rule(m, "skip", (OptimiserRule){rule, SCALAR_LR, rate, .per_weight = "moment1 moment2"});
}

// AdamW with one variance a row. A row follows the schedule down only as far as it has been used, and no further than
// `lowest`: after `half_life` uses it has gone half of that way.
static Group cooling_rows(Model *m, const char *name, double lr, double half_life, double lowest, Schedule rate)
{
    double beta1 = ADAM_BETA1, beta2 = ADAM_BETA2, decay = 0.003, eps = 1e-10;
    Formula rule = formula("own = lr * max(rate, 1 - (1 - lowest) * uses / (uses + half_life)); uses += 1;"
                           "moment1 = beta1 * moment1 + (1 - beta1) * g;"
                           "moment2 = beta2 * moment2 + (1 - beta2) * mean(g * g);"
                           "w = w * (1 - own * decay)"
                           "  - moment1 * (own / (1 - beta1^step) / (sqrt(moment2 / (1 - beta2^step)) + eps))",
                           rate, lowest, half_life, beta1, beta2, decay, eps);
    return optimiser_rule(m, name, (OptimiserRule){rule, lr, .per_weight = "moment1", .per_row = "moment2 uses"});
}

// RMSProp with a variance for each weight.
static Group steady_rows(Model *m, const char *name, double lr)
{
    Schedule beta2 = schedule(m, BY_TIME, {1 - 0.3 * WARMDOWN_RATIO, 0.999}, {1, 0.9999});
    double eps = 1e-10;
    Formula rule = formula("moment2 += (1 - beta2) * (g * g - moment2);"
                           "w -= lr * g / (sqrt(moment2 * (1 / (1 - beta2^step))) + eps)",
                           beta2, eps);
    return optimiser_rule(m, name, (OptimiserRule){rule, lr, .per_weight = "moment2"});
}

static double by_width(double lr)
{
    return lr * sqrt(768.0 / WIDTH);
}

static Groups optimisers(Model *m)
{
    Groups g;
    g.rate = schedule(m, BY_TIME, {1 - WARMDOWN_RATIO, 1}, {1, FINAL_LR_FRAC});
    g.head = adam(m, "head", by_width(UNEMBEDDING_LR), 0.01, g.rate);
    g.embedding = adam(m, "embedding", by_width(EMBEDDING_LR), 0.001, g.rate);
    g.values = adam(m, "values", by_width(VALUE_LR), 0.003, g.rate);
    g.induction = adam(m, "induction", by_width(INDUCTION_LR), 0.003, g.rate);
    g.lookups = adam(m, "lookups", by_width(INDUCTION_LR / 3), 0.002, g.rate);
    g.resid = adam(m, "resid", SCALAR_LR * 0.01, 0, g.rate);
    g.skip = skips(m, g.rate);
    g.sharpness = adam(m, "sharpness", by_width(0.005), 0, g.rate);
    g.matrices = matrices(m, g.rate);
    return g;
}

static Init spread(void)
{
    return uniform(INIT_SCALE * sqrt(3.0 / WIDTH));
}

// Two hashes side by side, so that n-grams seldom collide in both. A wider model has fewer rows in the same memory.
static Param ngrams(Model *m, const char *name, int order, double share, Weights weights)
{
    int rows = (int)ceil(share * TABLE_WEIGHTS * TABLE_PERCENT / 100 / WIDTH);
    return ngram_table(m, name, (Ngrams){order, rows, WIDTH, weights, .hashes = 2, .bf16 = true});
}

// The token's row, and rows for its n-grams, its place, and what followed the same tokens before, which start at 0.
static Tensor input(Model *m, Groups g)
{
    int seq = sequence_length(m), count = 0;
    Weights lookup = {g.lookups, constant(0)};
    Param tables[7];
    tables[count++] = table(m, "embedding", WIDTH, (Weights){g.embedding, normal(1)});
    tables[count++] = place_table(m, "place", (Places){(seq + BUCKETS - 1) / BUCKETS, BUCKETS, WIDTH, lookup});
    tables[count++] = match_table(m, "induction", (Matches){3, 2, WIDTH, {g.induction, constant(0)}});
    tables[count++] = match_table(m, "echo", (Matches){1, 1, WIDTH, lookup});
    tables[count++] = match_table(m, "distance", (Matches){3, 2, WIDTH, lookup, BUCKETS, seq});
    if (NGRAM_TABLES) {
        Group bigrams = cooling_rows(m, "bigrams", BIGRAM_LR, 128, 0, g.rate);
        Group trigrams = cooling_rows(m, "trigrams", TRIGRAM_LR, 16, 0.6, g.rate);
        tables[count++] = ngrams(m, "bigrams", 2, 0.15, (Weights){bigrams, constant(0)});
        tables[count++] = ngrams(m, "trigrams", 3, 0.3, (Weights){trigrams, constant(0)});
    }
    Term rows[7];
    for (int i = 0; i < count; i++)
        rows[i] = (Term){embed(m, tables[i])};
    return norm(m, mix_terms(m, rows, count));
}

// Every third layer, and the last, has the long window, and takes half of each key from the token before, so that one
// layer can find what followed a token. Every second has tables in its values, each behind a gate of its own.
static Tensor attend(Model *m, Groups g, Tensor x, int layer, Weights ngram_values, Param trigrams)
{
    bool is_long = layer % 3 == 2 || layer == DEPTH - 1;
    Weights zero = {g.matrices, constant(0)};
    Param sharpness = vector(m, "sharpness", WIDTH / HEAD_DIM, (Weights){g.sharpness, constant(1)});
    // Without this norm and gate on each head's result, the tables in the values did more harm than good on prose.
    Tensor n = norm(m, x);
    Tensor open = gates(m, n, (Gates){"head_gate", WIDTH / HEAD_DIM, .inputs = GATE_INPUTS, .weights = zero});
    Attention a = {
        .heads = WIDTH / HEAD_DIM,
        .head_dim = HEAD_DIM,
        .window = sequence_length(m) / (is_long ? LONG_WINDOW_DIVISOR : SHORT_WINDOW_DIVISOR),
        .within_documents = true,
        .rope_base = ROPE_BASE,
        .rope_channels = HEAD_DIM / 2,
        .key_offset = is_long ? HEAD_DIM / 2 : 0,
        .qk_norm = true,
        .on_q = formula("q * sharpness", sharpness),
        .on_heads = formula("norm(y) * open", open),
        .qkv = {g.matrices, spread()},
        .out = zero,
        .add_to = x,
    };
    if (layer % 2 == (DEPTH - 1) % 2) {
        a.values[0] = (ValueTable){table(m, "values", WIDTH, (Weights){g.values, spread()}), GATE_INPUTS, zero};
        if (NGRAM_TABLES) {
            int such_layers = (DEPTH + 1) / 2;
            Param bigrams = ngrams(m, "bigrams", 2, 0.25 / such_layers, ngram_values);
            a.values[1] = (ValueTable){bigrams, GATE_INPUTS, zero, GATE_INPUTS};
            a.values[2] = (ValueTable){trigrams, GATE_INPUTS, zero, 2 * GATE_INPUTS};
        }
    }
    return attention(m, n, a);
}

static Tensor feed_forward(Model *m, Groups g, Tensor x)
{
    double threshold = MLP_THRESHOLD;
    Mlp f = {.hidden = MLP_RATIO * WIDTH,
             .up = {g.matrices, spread()},
             .down = {g.matrices, constant(0)},
             .activation_formula = formula("square(relu(x - threshold))", threshold),
             .add_to = x};
    return mlp(m, norm(m, x), f);
}

void build(Model *m)
{
    require(DEPTH > 0 && HEAD_DIM > 0 && WIDTH >= 3 * GATE_INPUTS && WIDTH % HEAD_DIM == 0,
            "DEPTH is %d, WIDTH %d and HEAD_DIM %d; the width must be a multiple of HEAD_DIM, and at least %d", DEPTH,
            WIDTH, HEAD_DIM, 3 * GATE_INPUTS);
    require(SHORT_WINDOW_DIVISOR > 0 && LONG_WINDOW_DIVISOR > 0, "the windows' divisors must be positive");
    training(m, (Training){TOTAL_BATCH_SIZE, DEVICE_BATCH_SIZE, DEPTH, .fp8 = FP8});
    Groups g = optimisers(m);

    Weights ngram_values = {0};
    Param trigrams = {0};
    if (NGRAM_TABLES) {
        ngram_values = (Weights){steady_rows(m, "ngram_values", by_width(NGRAM_VALUE_LR)), spread()};
        trigrams = ngrams(m, "value_trigrams", 3, 0.3, ngram_values);
    }
    Tensor x0 = input(m, g), x = x0;
    for (int layer = 0; layer < DEPTH; layer++) {
        scope(m, "block%d", layer);
        Param resid = scalar(m, "resid", (Weights){g.resid, constant(1)});
        Param skip = scalar(m, "skip", (Weights){g.skip, constant(SKIP_INIT)});
        x = attend(m, g, mix(m, {x, resid}, {x0, skip}), layer, ngram_values, trigrams);
        x = feed_forward(m, g, x);
    }

    scope(m, "");
    head_loss(m, norm(m, x), (HeadLoss){SOFTCAP, {g.head, normal(0.001)}});
}
