// Compiled with model.c and run confined as `plan SEQ VOCAB`: prints the plan that build() describes.
// It shares a process with untrusted code, so it checks only what it needs; plan/plan.c is the judge.
#include "ops.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_PARAMS = 4096, MAX_GROUPS = 256, NAME_SIZE = 96, MAX_TERMS = 4 };

// A JSON array under construction. Ids count from 1, so that 0 is "none".
typedef struct {
    FILE *stream;
    char *text;
    size_t size;
    int count;
} List;

typedef struct {
    char text[NAME_SIZE];
} Name;

typedef struct {
    int rows, cols, ngram;
} Shape;

struct Model {
    int seq, vocab;
    Training training;
    Name scope;
    List schedules, groups, params, nodes;
    struct {
        Name name;
        Shape shape;
        Weights weights;
    } known[MAX_PARAMS + 1];
    Name group_names[MAX_GROUPS + 1];
};

void refuse(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vfprintf(stderr, format, args);
    va_end(args);
    fputc('\n', stderr);
    exit(1);
}

static Name join(const char *prefix, const char *name)
{
    Name full;
    int length = snprintf(full.text, sizeof full.text, "%s%s%s", prefix, *prefix ? "." : "", name ? name : "");
    const char *allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";
    if (!name || length >= NAME_SIZE || full.text[strspn(full.text, allowed)])
        refuse("the name '%s' must be 1 to %d letters, digits, '_', '.' or '-'", full.text, NAME_SIZE - 1);
    return full;
}

static void open_item(List *list, const char *name)
{
    fprintf(list->stream, "%s\n{\"name\":\"%s\"", list->count++ ? "," : "", name);
}

static int close_item(List *list)
{
    fputc('}', list->stream);
    return list->count;
}

static double finite_or_refuse(const char *key, double value)
{
    if (!isfinite(value))
        refuse("%s is %g; it must be a finite number", key, value);
    return value;
}

// Zero is every member's default, and is left out.
static void number(List *list, const char *key, double value)
{
    if (finite_or_refuse(key, value) != 0)
        fprintf(list->stream, ",\"%s\":%.17g", key, value);
}

static void word(List *list, const char *key, const char *value)
{
    fprintf(list->stream, ",\"%s\":\"%s\"", key, value);
}

static void numbers(List *list, const char *key, const double *values, int count)
{
    fprintf(list->stream, ",\"%s\":[", key);
    for (int i = 0; i < count; i++)
        fprintf(list->stream, "%s%.17g", i ? "," : "", finite_or_refuse(key, values[i]));
    fputc(']', list->stream);
}

int sequence_length(const Model *m)
{
    return m->seq;
}

int vocabulary_size(const Model *m)
{
    return m->vocab;
}

void training(Model *m, Training options)
{
    long rows = options.tokens_per_step / m->seq;
    if (rows < 1 || options.tokens_per_step % m->seq)
        refuse("TOTAL_BATCH_SIZE %ld is not a multiple of the sequence length %d; use one such as %ld",
               options.tokens_per_step, m->seq, (rows < 1 ? 1 : rows) * m->seq);
    if (options.max_rows < 1)
        refuse("DEVICE_BATCH_SIZE is %d; use 1 or more rows", options.max_rows);
    if (options.max_rows > rows)
        options.max_rows = (int)rows;
    while (rows % options.max_rows)
        options.max_rows--;
    m->training = options;
}

Schedule schedule_points(Model *m, Axis axis, const Point *points, int count)
{
    double *at = calloc((size_t)count, sizeof *at), *values = calloc((size_t)count, sizeof *values);
    if (count < 1 || !at || !values)
        refuse("a schedule cannot have %d points", count);
    for (int i = 0; i < count; i++) {
        at[i] = points[i].at;
        values[i] = points[i].value;
    }
    open_item(&m->schedules, "schedule");
    word(&m->schedules, "axis", axis == BY_STEP ? "step" : "time");
    numbers(&m->schedules, "at", at, count);
    numbers(&m->schedules, "values", values, count);
    free(at);
    free(values);
    return (Schedule){close_item(&m->schedules)};
}

Schedule schedule_curve(Model *m, double (*value)(double time))
{
    enum { PIECES = 256 };
    Point points[PIECES + 1];
    for (int i = 0; i <= PIECES; i++)
        points[i] = (Point){(double)i / PIECES, value((double)i / PIECES)};
    return schedule_points(m, BY_TIME, points, PIECES + 1);
}

static List *open_group(Model *m, const char *name, const char *optimiser, AdamW options)
{
    List *group = &m->groups;
    if (group->count == MAX_GROUPS)
        refuse("%s: a model has at most %d groups", name, MAX_GROUPS);
    m->group_names[group->count + 1] = join("", name);
    open_item(group, join("", name).text);
    word(group, "optimiser", optimiser);
    number(group, "lr", options.lr);
    number(group, "beta1", options.beta1);
    number(group, "beta2", options.beta2);
    number(group, "eps", options.eps);
    number(group, "decay", options.decay);
    number(group, "lr_schedule", options.lr_schedule.id);
    number(group, "decay_schedule", options.decay_schedule.id);
    return group;
}

Group adamw(Model *m, const char *name, AdamW options)
{
    return (Group){close_item(open_group(m, name, "adamw", options))};
}

Group row_rmsprop(Model *m, const char *name, AdamW options)
{
    return (Group){close_item(open_group(m, name, "row_rmsprop", options))};
}

Group muon(Model *m, const char *name, Muon options)
{
    if (!options.coefficients || options.steps < 1 || options.steps > 12)
        refuse("%s: Muon has %d steps; give it 1 to 12, and coefficients for each", name, options.steps);
    AdamW shared = {.lr = options.lr,
                    .beta2 = options.beta2,
                    .decay = options.decay,
                    .lr_schedule = options.lr_schedule,
                    .decay_schedule = options.decay_schedule};
    List *group = open_group(m, name, "muon", shared);
    number(group, "momentum_schedule", options.momentum.id);
    numbers(group, "coefficients", (const double *)options.coefficients, 3 * options.steps);
    return (Group){close_item(group)};
}

void scope(Model *m, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(m->scope.text, sizeof m->scope.text, format, args);
    va_end(args);
}

static const char *const inits[] = {"constant", "normal", "uniform"};

static void describe_param(const Model *m, const char *which, Shape shape, Weights weights)
{
    int group = weights.group.id >= 1 && weights.group.id <= m->groups.count ? weights.group.id : 0;
    fprintf(stderr, "%s as [%d, %d]", which, shape.rows, shape.cols);
    if (shape.ngram)
        fprintf(stderr, " of n-gram order %d", shape.ngram);
    fprintf(stderr, ", %s(%.12g), in group %d (%s)", inits[weights.init.kind], weights.init.value, group,
            group ? m->group_names[group].text : "none");
}

static void check_same_param(const Model *m, int id, Shape shape, Weights weights)
{
    Shape first = m->known[id].shape;
    Weights given = m->known[id].weights;
    if (first.rows == shape.rows && first.cols == shape.cols && first.ngram == shape.ngram &&
        given.group.id == weights.group.id && given.init.kind == weights.init.kind &&
        given.init.value == weights.init.value)
        return;
    fprintf(stderr, "%s is declared ", m->known[id].name.text);
    describe_param(m, "first", first, given);
    describe_param(m, ", and again", shape, weights);
    refuse(". One name is one parameter: declare both alike, or give the second another name or scope");
}

static int shaped_param(Model *m, const char *prefix, const char *leaf, Shape shape, Weights weights)
{
    Name name = join(prefix, leaf);
    if ((unsigned)weights.init.kind > INIT_UNIFORM)
        refuse("%s: its init is of no known kind; use constant(), normal() or uniform()", name.text);
    for (int id = 1; id <= m->params.count; id++) {
        if (strcmp(m->known[id].name.text, name.text) == 0) {
            check_same_param(m, id, shape, weights);
            return id;
        }
    }
    if (m->params.count == MAX_PARAMS)
        refuse("%s: a model has at most %d parameter tensors", name.text, MAX_PARAMS);
    open_item(&m->params, name.text);
    number(&m->params, "rows", shape.rows);
    number(&m->params, "cols", shape.cols);
    number(&m->params, "ngram", shape.ngram);
    number(&m->params, "group", weights.group.id);
    word(&m->params, "init", inits[weights.init.kind]);
    number(&m->params, "init_value", weights.init.value);
    int id = close_item(&m->params);
    m->known[id].name = name;
    m->known[id].shape = shape;
    m->known[id].weights = weights;
    return id;
}

static int param(Model *m, const char *prefix, const char *leaf, int rows, int cols, Weights weights)
{
    return shaped_param(m, prefix, leaf, (Shape){rows, cols, 0}, weights);
}

Param scalar(Model *m, const char *name, Weights weights)
{
    return (Param){param(m, m->scope.text, name, 1, 1, weights)};
}

Param table(Model *m, const char *name, int width, Weights weights)
{
    return (Param){param(m, m->scope.text, name, m->vocab, width, weights)};
}

Param vector(Model *m, const char *name, int width, Weights weights)
{
    return (Param){param(m, m->scope.text, name, 1, width, weights)};
}

Param ngram_table(Model *m, const char *name, Ngrams options)
{
    if (options.order < 2)
        refuse("%s: its order is %d; use 2 for bigrams or 3 for trigrams, or table() for single tokens",
               join(m->scope.text, name).text, options.order);
    Shape shape = {options.rows, options.width, options.order};
    return (Param){shaped_param(m, m->scope.text, name, shape, options.weights)};
}

static Name open_node(Model *m, const char *op, const char *name, Tensor x, Tensor add_to)
{
    Name full = join(m->scope.text, name ? name : op);
    open_item(&m->nodes, full.text);
    word(&m->nodes, "op", op);
    number(&m->nodes, "x", x.id);
    number(&m->nodes, "add_to", add_to.id);
    return full;
}

static Tensor close_node(Model *m, int width)
{
    number(&m->nodes, "width", width);
    return (Tensor){close_item(&m->nodes), width};
}

static const Tensor none;

Tensor embed(Model *m, Param table)
{
    Name name = open_node(m, "embed", NULL, none, none);
    if (table.id < 1 || table.id > m->params.count)
        refuse("%s: it needs a table()", name.text);
    number(&m->nodes, "weight", table.id);
    return close_node(m, m->known[table.id].shape.cols);
}

Tensor norm(Model *m, Tensor x)
{
    open_node(m, "norm", NULL, x, none);
    return close_node(m, x.width);
}

static Tensor gained(Model *m, const char *op, Tensor x, Param gain, bool normalise)
{
    Name name = open_node(m, "scale", op, x, none);
    if (!gain.id)
        refuse("%s: it needs a vector()", name.text);
    number(&m->nodes, "gain", gain.id);
    number(&m->nodes, "normalise", normalise);
    return close_node(m, x.width);
}

Tensor times(Model *m, Tensor x, Param gain)
{
    return gained(m, "times", x, gain, false);
}

Tensor norm_times(Model *m, Tensor x, Param gain)
{
    return gained(m, "norm_times", x, gain, true);
}

Tensor shift(Model *m, Tensor x, int by)
{
    open_node(m, "scale", "shift", x, none);
    number(&m->nodes, "shift", by);
    return close_node(m, x.width);
}

static int gate_param(Model *m, const char *prefix, const char *leaf, int groups, int inputs, Weights weights)
{
    if (inputs < 1)
        refuse("%s: a gate has %d inputs; give it a multiple of 8, such as 32", prefix, inputs);
    return param(m, prefix, leaf, groups, inputs, weights);
}

Tensor gate(Model *m, Tensor x, Gate options)
{
    Name name = open_node(m, "scale", options.name ? options.name : "gate", x, options.add_to);
    int groups = options.groups ? options.groups : 1;
    number(&m->nodes, "other", options.from.id ? options.from.id : x.id);
    number(&m->nodes, "gate", gate_param(m, name.text, "weight", groups, options.inputs, options.weights));
    number(&m->nodes, "gain", options.gain.id);
    number(&m->nodes, "shift", options.shift);
    return close_node(m, x.width);
}

static void activation_word(Model *m, Name name, Activation activation)
{
    static const char *const words[] = {"relu2", "gelu", "silu", "relu", "sigmoid", "tanh"};
    if ((unsigned)activation > TANH)
        refuse("%s: activation %d does not exist; use RELU2, GELU, SILU, RELU, SIGMOID or TANH", name.text, activation);
    if (activation != RELU2)
        word(&m->nodes, "activation", words[activation]);
}

Tensor unary(Model *m, Tensor x, Activation activation)
{
    activation_word(m, open_node(m, "activate", "unary", x, none), activation);
    return close_node(m, x.width);
}

Tensor mul(Model *m, Tensor x, Tensor y)
{
    Name name = open_node(m, "activate", "mul", x, none);
    if (!y.id)
        refuse("%s: it needs two tensors", name.text);
    word(&m->nodes, "activation", "identity");
    number(&m->nodes, "other", y.id);
    return close_node(m, x.width);
}

static Tensor mix_node(Model *m, const Term *terms, int count)
{
    open_node(m, "mix", NULL, none, none);
    List list = {.stream = m->nodes.stream};
    fputs(",\"terms\":[", list.stream);
    for (int i = 0; i < count; i++) {
        open_item(&list, "term");
        number(&list, "x", terms[i].x.id);
        number(&list, "weight", terms[i].weight.id);
        // A scale that the source wrote as 0 arrives as -0.0 (written.h).
        number(&list, "scale", terms[i].scale != 0 || signbit(terms[i].scale) ? terms[i].scale : 1);
        close_item(&list);
    }
    fputc(']', list.stream);
    return close_node(m, count > 0 ? terms[0].x.width : 0);
}

// A node holds MAX_TERMS, so a longer sum is a chain, each link of which starts from the one before.
Tensor mix_terms(Model *m, const Term *terms, int count)
{
    Term link[MAX_TERMS] = {0};
    int used = 0;
    for (int i = 0; i < count; i++) {
        if (used == MAX_TERMS) {
            link[0] = (Term){.x = mix_node(m, link, used)};
            used = 1;
        }
        link[used++] = terms[i];
    }
    return mix_node(m, link, used);
}

Tensor linear(Model *m, Tensor x, Linear options)
{
    Name name = open_node(m, "linear", options.name, x, options.add_to);
    number(&m->nodes, "weight", param(m, name.text, "weight", options.width, x.width, options.weights));
    return close_node(m, options.width);
}

Tensor mlp(Model *m, Tensor x, Mlp options)
{
    Name name = open_node(m, "mlp", options.name, x, options.add_to);
    number(&m->nodes, "weight", param(m, name.text, "up", options.hidden, x.width, options.up));
    if (options.gated)
        param(m, name.text, "linear", options.hidden, x.width, options.up);
    number(&m->nodes, "gated", options.gated);
    activation_word(m, name, options.activation);
    number(&m->nodes, "out_weight", param(m, name.text, "down", x.width, options.hidden, options.down));
    return close_node(m, x.width);
}

static void value_tables(Model *m, const char *prefix, const Attention *options, int kv_heads)
{
    static const char *const gates[] = {"gate", "gate1", "gate2", "gate3"};
    List list = {.stream = m->nodes.stream};
    fputs(",\"values\":[", list.stream);
    for (int i = 0; i < 4; i++) {
        const ValueTable *value = &options->values[i];
        if (!value->table.id)
            continue;
        open_item(&list, "value");
        number(&list, "table", value->table.id);
        number(&list, "gate", gate_param(m, prefix, gates[i], kv_heads, value->gate_inputs, value->gate));
        close_item(&list);
    }
    fputc(']', list.stream);
}

Tensor attention(Model *m, Tensor x, Attention options)
{
    Name name = open_node(m, "attention", options.name ? options.name : "attn", x, options.add_to);
    int kv_heads = options.kv_heads ? options.kv_heads : options.heads;
    int queries = options.heads * options.head_dim, keys = kv_heads * options.head_dim;
    List *node = &m->nodes;
    number(node, "heads", options.heads);
    number(node, "kv_heads", kv_heads);
    number(node, "head_dim", options.head_dim);
    number(node, "window", options.window >= m->seq ? 0 : options.window);
    number(node, "rope_base", options.rope_base);
    number(node, "qk_norm", options.qk_norm);
    number(node, "weight", param(m, name.text, "q", queries, x.width, options.qkv));
    param(m, name.text, "k", keys, x.width, options.qkv);
    param(m, name.text, "v", keys, x.width, options.qkv);
    number(node, "out_weight", param(m, name.text, "out", x.width, queries, options.out));
    value_tables(m, name.text, &options, kv_heads);
    number(node, "rope_channels", options.rope_channels == options.head_dim ? 0 : options.rope_channels);
    number(node, "qk_scale", options.qk_scale == 1 ? 0 : options.qk_scale);
    number(node, "key_offset", options.key_offset);
    if (options.sharpness.group.id || options.sharpness.init.kind || options.sharpness.init.value != 0)
        number(node, "sharpness", param(m, name.text, "sharpness", options.heads, 1, options.sharpness));
    if (options.out_gate_inputs)
        number(node, "gate",
               gate_param(m, name.text, "out_gate", options.heads, options.out_gate_inputs, options.out_gate));
    return close_node(m, x.width);
}

void head_loss(Model *m, Tensor x, HeadLoss options)
{
    open_node(m, "head_loss", "head", x, none);
    number(&m->nodes, "softcap", options.softcap);
    number(&m->nodes, "weight",
           options.tied.id ? options.tied.id : param(m, m->scope.text, "head", m->vocab, x.width, options.weights));
    close_node(m, 0);
}

int main(int argc, char **argv)
{
    static Model m;
    static const char *const keys[] = {"schedules", "groups", "params", "nodes"};
    List *lists[] = {&m.schedules, &m.groups, &m.params, &m.nodes};
    if (argc != 3)
        refuse("usage: plan SEQ VOCAB");
    m.seq = (int)strtol(argv[1], NULL, 10);
    m.vocab = (int)strtol(argv[2], NULL, 10);
    for (int i = 0; i < 4; i++) {
        lists[i]->stream = open_memstream(&lists[i]->text, &lists[i]->size);
        if (!lists[i]->stream)
            refuse("out of memory");
    }
    build(&m);
    if (!m.training.max_rows)
        refuse("build() never calls training(), which sets the batch size");
    printf("{\"version\":1,\"seq\":%d,\"vocab\":%d,\"tokens_per_step\":%ld,\"rows\":%d,\"depth\":%d", m.seq, m.vocab,
           m.training.tokens_per_step, m.training.max_rows, m.training.depth);
    List plan = {.stream = stdout};
    number(&plan, "batch_schedule", m.training.batch_schedule.id);
    number(&plan, "recompute", m.training.recompute);
    number(&plan, "fp8", m.training.fp8);
    number(&plan, "clip", m.training.clip);
    number(&plan, "average_schedule", m.training.average.id);
    for (int i = 0; i < 4; i++) {
        fclose(lists[i]->stream);
        printf(",\n\"%s\":[%s]", keys[i], lists[i]->text);
    }
    puts("}");
    return 0;
}
