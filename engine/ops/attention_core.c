#include "engine/ops/attention_core.h"

#include "plan/formula_forms.h"

#include <math.h>

enum { MAX_HEAD_DIM = 128 };

static int value_dim(const AttentionCore *a)
{
    return a->value_dim ? a->value_dim : a->head_dim;
}

static int part_heads(const AttentionCore *a, int part)
{
    return part == PART_Q ? a->heads : a->kv_heads;
}

// That runs as a pass.
static PlanFormula *part_formula(const AttentionCore *a, int part)
{
    return part == PART_Q ? (a->has_gains ? NULL : a->on_q) : part == PART_K ? a->on_k : a->on_v;
}

int core_part_width(const AttentionCore *a, int part)
{
    return part_heads(a, part) * (part == PART_V ? value_dim(a) : a->head_dim);
}

int core_qkv_width(const AttentionCore *a)
{
    return core_part_width(a, PART_Q) + core_part_width(a, PART_K) + core_part_width(a, PART_V);
}

int core_result_width(const AttentionCore *a)
{
    return a->heads * value_dim(a);
}

View core_part(const AttentionCore *a, Buf qkv, int part)
{
    View view = {qkv, .stride = core_qkv_width(a)};
    for (int earlier = 0; earlier < part; earlier++)
        view.first += core_part_width(a, earlier);
    return view;
}

static int check_size(const Checker *c, const char *name, int size, int heads)
{
    if (size < 16 || size > MAX_HEAD_DIM || size % 16)
        return fail(c->err, "%s %d is not supported; use 64 or 128, or another multiple of 16 up to 128", name, size);
    if (heads * size > MAX_WIDTH)
        return fail(c->err, "it has %d heads of %d channels; use at most %d channels in all", heads, size, MAX_WIDTH);
    return 0;
}

int core_check(const Checker *c, AttentionCore *a)
{
    static const char *const names[] = {"q", "k", "v"};
    if (check_size(c, "head_dim", a->head_dim, a->heads) < 0)
        return -1;
    if (a->heads < 1 || a->kv_heads < 1 || a->heads % a->kv_heads)
        return fail(c->err, "it has %d heads and %d kv_heads; kv_heads must divide heads", a->heads, a->kv_heads);
    if (a->rope_base != 0 && a->rope_base < 1)
        return fail(c->err, "rope_base is %g; use 1 or more, or 0 for no rope", a->rope_base);
    if (a->rope_channels % 2 || a->rope_channels > a->head_dim)
        return fail(c->err, "rope_channels is %d; use an even number up to head_dim, %d", a->rope_channels,
                    a->head_dim);
    if (check_size(c, "value_dim", value_dim(a), a->heads) < 0 ||
        (a->sinks && check_weight(c, "vector of sinks", a->sinks, 1, a->heads) < 0))
        return -1;
    a->has_gains = false;
    for (int part = 0; part < PART_COUNT; part++) {
        FormulaPlace place = {core_part_width(a, part), part_heads(a, part), .own = {{.name = names[part]}}};
        if (check_formula(c, part_formula(a, part), place) < 0)
            return -1;
    }
    a->has_gains = a->on_q && a->qk_norm && formula_is_gain(c->plan, a->on_q, &a->gains);
    a->key_offset = a->on_k ? formula_key_offset(a->on_k, a->head_dim) : 0;
    c->plan->reads_documents |= a->within_documents;
    if (check_formula(c, a->on_heads, (FormulaPlace){core_result_width(a), a->heads, .own = {{.name = "y"}}}) < 0)
        return -1;
    a->can_make_dots = !a->on_heads || formula_can_store_dots(c->plan, a->on_heads);
    return 0;
}

int64_t core_flops(const Plan *plan, const AttentionCore *a)
{
    int64_t window = a->window && a->window < plan->seq ? a->window : plan->seq;
    return 6 * window * a->heads * (a->head_dim + value_dim(a));
}

static void fill_rope(float *table, const Constant *rope)
{
    double base = rope->settings[0], turning = rope->settings[1];
    for (int64_t j = 0; j < rope->cols; j += 2) {
        double frequency = (double)j < turning ? pow(base, -(double)j / turning) : 0;
        for (int64_t t = 0; t < rope->rows; t++) {
            table[t * rope->cols + j] = (float)cos((double)t * frequency);
            table[t * rope->cols + j + 1] = (float)sin((double)t * frequency);
        }
    }
}

// With a base of 0 it turns nothing.
static const float *rope_table(Walk *w, int head_dim, double base, int channels)
{
    double turning = base == 0 ? 0 : channels ? channels : head_dim;
    return constants_find(w->constants, (Constant){fill_rope, w->plan->seq, head_dim, {base, turning}});
}

static void fill_ones(float *ones, const Constant *self)
{
    for (int64_t i = 0; i < self->cols; i++)
        ones[i] = 1;
}

// The gains are what their formula makes of 1.
static void launch_gains(Walk *w, FormulaLaunch launch)
{
    launch.args.arrays[launch.slots->values[0]] =
        (void *)constants_find(w->constants, (Constant){fill_ones, 1, .cols = MAX_GATES});
    LAUNCH(w->launcher, formula, launch.args, ((Cost){"gains", .bytes = launch.bytes}));
}

static Buf new_gains(Walk *w, const AttentionCore *a)
{
    return a->has_gains ? new_bytes(w, (size_t)a->heads * sizeof(float)) : 0;
}

void core_start(Walk *w, const AttentionCore *a, NodeState *state)
{
    FormulaSite site = {.result.buffer = state->kept[KEPT_GAINS] = new_gains(w, a), .rows = 1};
    if (a->has_gains)
        launch_gains(w, formula_forward_launch(w, &a->gains, &site));
    state->kept[KEPT_QKV] = new_activation(w, core_qkv_width(a));
    state->kept[KEPT_RSTD] = a->qk_norm ? new_floats(w, a->heads + a->kv_heads) : 0;
}

HeadLayout core_layout(Walk *w, const AttentionCore *a, const NodeState *state)
{
    return (HeadLayout){.seq = w->plan->seq,
                        .heads = a->heads,
                        .kv_heads = a->kv_heads,
                        .head_dim = a->head_dim,
                        .value_dim = a->value_dim,
                        .rope = rope_table(w, a->head_dim, a->rope_base, a->rope_channels),
                        .rstd = at(w, state->kept[KEPT_RSTD]),
                        .gains = at(w, state->kept[KEPT_GAINS])};
}

// For the queries or the keys, which are `turned` after the rope and the norm.
static HeadsArgs heads_of(Walk *w, const AttentionCore *a, const NodeState *state, int part, View turned)
{
    HeadLayout layout = core_layout(w, a, state);
    return (HeadsArgs){.tokens = w->tokens,
                       .seq = layout.seq,
                       .heads = part_heads(a, part),
                       .head_dim = a->head_dim,
                       .rope = layout.rope,
                       .rstd = advance(layout.rstd, part == PART_K ? a->heads : 0, sizeof(float)),
                       .rstd_stride = a->heads + a->kv_heads,
                       .y = at_element(w, turned.buffer, turned.first),
                       .y_stride = turned.stride,
                       .gained = part == PART_Q && a->has_gains ? a->heads : 0,
                       .gains = layout.gains};
}

void core_turn(Walk *w, const AttentionCore *a, const NodeState *state, int part, Buf from)
{
    HeadsArgs args = heads_of(w, a, state, part, core_part(a, state->kept[KEPT_QKV], part));
    args.x = at(w, from);
    args.x_stride = core_part_width(a, part);
    LAUNCH(w->launcher, heads_forward, args, row_cost(w, "rope and QK norm", 2 * args.x_stride));
}

static View new_part(Walk *w, const AttentionCore *a, int part)
{
    return (View){new_activation(w, core_part_width(a, part)), .stride = core_part_width(a, part)};
}

static View before_formula(const AttentionCore *a, const NodeState *state, int part)
{
    View apart = {state->kept[KEPT_APART + part], .stride = core_part_width(a, part)};
    return apart.buffer && part != PART_K ? apart : core_part(a, state->kept[KEPT_QKV], part);
}

static View copy_of_part(Walk *w, const AttentionCore *a, Buf qkv, int part)
{
    View copy = new_part(w, a, part);
    copy_columns(w, core_part_width(a, part), copy, core_part(a, qkv, part), (View){0}, "q, k or v copy");
    return copy;
}

void core_apply_formulas(Walk *w, const AttentionCore *a, NodeState *state)
{
    for (int part = 0; part < PART_COUNT; part++) {
        if (!part_formula(a, part))
            continue;
        View place = core_part(a, state->kept[KEPT_QKV], part);
        View apart = part == PART_K ? new_part(w, a, part) : copy_of_part(w, a, place.buffer, part);
        FormulaSite site = {.own = {part == PART_K ? place : apart}, .result = part == PART_K ? apart : place};
        state->kept[KEPT_APART + part] = apart.buffer;
        formula_forward(w, part_formula(a, part), &site, "q, k or v formula");
    }
}

static AttentionArgs attention_of(Walk *w, const AttentionCore *a, const NodeState *state)
{
    return (AttentionArgs){.tokens = w->tokens,
                           .layout = core_layout(w, a, state),
                           .window = a->window && a->window < w->plan->seq ? a->window : w->plan->seq - 1,
                           .scale = (a->qk_scale != 0 ? (float)a->qk_scale : 1) / sqrtf((float)a->head_dim),
                           .qkv = at(w, state->kept[KEPT_QKV]),
                           .out = at(w, state->kept[KEPT_OUT]),
                           .lse = at(w, state->kept[KEPT_LSE]),
                           .documents = a->within_documents,
                           .document_starts = w->inputs->document_starts,
                           .sinks = w->params->states[a->sinks].master,
                           .dsinks = w->params->states[a->sinks].gradient,
                           .keys = at(w, state->kept[KEPT_APART + PART_K])};
}

static void *new_scratch(Walk *w, const AttentionArgs *args)
{
    return at(w, new_bytes(w, w->traits.attention_scratch_bytes(args, w->options)));
}

// Forward is two matmuls over the visible keys, and backward five. Documents are not counted.
static Cost attention_cost(const Walk *w, const AttentionCore *a, const AttentionArgs *args, bool backward)
{
    double keys = args->window + 1, mean_keys = keys - keys * (keys - 1) / (2.0 * w->plan->seq);
    int channels = backward ? 3 * a->head_dim + 2 * value_dim(a) : a->head_dim + value_dim(a);
    Cost cost = row_cost(w, backward ? "attention backward" : "attention",
                         (backward ? 2L : 1L) * (core_qkv_width(a) + core_result_width(a)));
    cost.flops = 2.0 * (double)w->tokens * a->heads * channels * mean_keys;
    return cost;
}

Buf core_forward(Walk *w, const AttentionCore *a, NodeState *state)
{
    Buf out = state->kept[KEPT_OUT] = new_activation(w, core_result_width(a));
    state->kept[KEPT_LSE] = new_floats(w, a->heads);
    AttentionArgs args = attention_of(w, a, state);
    args.scratch = args.documents ? new_scratch(w, &args) : NULL;
    LAUNCH(w->launcher, attention_forward, args, attention_cost(w, a, &args, false));
    if (!a->on_heads)
        return out;
    FormulaSite site = {.own = {{.buffer = out}}, .result.buffer = new_activation(w, core_result_width(a))};
    formula_forward(w, a->on_heads, &site, "heads formula");
    return site.result.buffer;
}

static bool wants_dots(const Walk *w, const AttentionCore *a)
{
    AttentionArgs shape = {w->tokens,
                           .layout = {w->plan->seq, a->heads, a->kv_heads, a->head_dim, .value_dim = a->value_dim}};
    return a->can_make_dots && w->traits.attention_reads_dots && w->traits.attention_reads_dots(&shape);
}

HeadsGradient core_heads_gradient(Walk *w, const AttentionCore *a, const NodeState *state, Buf dresults, bool fused)
{
    int width = core_result_width(a);
    HeadsGradient heads = {
        a->on_heads, {.own = {{.buffer = state->kept[KEPT_OUT]}}, .dresult.buffer = dresults}, dresults};
    if (a->on_heads)
        heads.dout = heads.site.down[0].buffer = new_activation(w, width);
    if ((a->on_heads || fused) && wants_dots(w, a)) {
        heads.formula = a->on_heads ? a->on_heads : formula_identity(w, width);
        heads.site.dots.buffer = new_floats(w, width / DOT_CHANNELS);
    }
    return heads;
}

static bool reads_later_gradients(Walk *w, const PlanFormula *formula)
{
    const PlacedProgram *placed = formula_placed(w, formula, (FormulaVariant){.pass = FORMULA_BACKWARD});
    for (int id = 1; id <= placed->program->node_count; id++) {
        const FormulaNode *node = &placed->program->nodes[id];
        if (node->op == FORMULA_LOAD && node->index == placed->dresult && node->shift)
            return true;
    }
    return false;
}

// Gives the gradient before the formula. It replaces `dy`, unless the formula cannot work in place and `may_move`.
static View part_formula_backward(Walk *w, const AttentionCore *a, const NodeState *state, int part, View dy,
                                  bool may_move)
{
    const PlanFormula *formula = part_formula(a, part);
    if (!formula || (part == PART_K && a->key_offset))
        return dy;
    FormulaSite site = {.own = {before_formula(a, state, part)}, .dresult = dy, .down = {dy}};
    if (reads_later_gradients(w, formula) && may_move)
        site.down[0] = new_part(w, a, part);
    else if (reads_later_gradients(w, formula))
        site.dresult = copy_of_part(w, a, dy.buffer, part);
    formula_backward(w, formula, &site, "q, k or v formula backward");
    return site.down[0];
}

// Takes a part's gradient back through the norm and the rope, to its place in dqkv. The values' is only moved.
static void turn_backward(Walk *w, const AttentionCore *a, const NodeState *state, int part, View dy, Operand dqkv,
                          Buf dgains)
{
    View turned = before_formula(a, state, part), down = core_part(a, dqkv.buffer, part);
    HeadsArgs args =
        part == PART_V ? (HeadsArgs){w->tokens, 1, a->kv_heads, value_dim(a), .rope = rope_table(w, MAX_HEAD_DIM, 0, 0)}
                       : heads_of(w, a, state, part, turned);
    args.dy = at_element(w, dy.buffer, dy.first);
    args.x_stride = dy.stride;
    args.offset = part == PART_K ? a->key_offset : 0;
    args.dx = dqkv.format ? advance(fp8_bytes(w, dqkv.buffer), down.first, 1) : at_element(w, dqkv.buffer, down.first);
    args.dx_stride = down.stride;
    args.dx8 = fp8_of(w, dqkv.buffer, dqkv.format);
    args.dgains = at(w, dgains);
    int64_t halves = (part == PART_V ? 2 : 4) + (dqkv.format ? 1 : 2);
    LAUNCH(w->launcher, heads_backward, args,
           row_cost(w, "rope and QK norm backward", halves * core_part_width(a, part) / 2));
}

// An FP8 dqkv for turn_backward to fill, with its scale.
static Operand new_scaled_dqkv(Walk *w, const AttentionCore *a, Buf dout)
{
    Buf dqkv = new_fp8(w, w->tokens * core_qkv_width(a));
    QuantiseArgs args = {w->tokens, core_result_width(a), at(w, dout), .y.fp8 = fp8_of(w, dqkv, FP8_E5M2)};
    LAUNCH(w->launcher, quantise, args, ((Cost){.label = "scale of dqkv"}));
    return (Operand){dqkv, .format = FP8_E5M2};
}

Operand core_backward(Walk *w, const AttentionCore *a, const NodeState *state, const HeadsGradient *heads, Buf dv,
                      bool may_be_fp8)
{
    Buf dout = heads->dout;
    bool turns_later = part_formula(a, PART_Q) != NULL; // as the formula comes between
    Operand result = turns_later && may_be_fp8 ? new_scaled_dqkv(w, a, dout) : (Operand){0};
    AttentionArgs args = attention_of(w, a, state);
    bool in_fp8 = may_be_fp8 && !turns_later && !a->on_v && !dv && attention_writes_fp8(&args.layout);
    Buf dqkv = in_fp8 ? new_fp8(w, w->tokens * core_qkv_width(a)) : new_activation(w, core_qkv_width(a));
    Buf dgains = new_gains(w, a);
    if (!result.buffer)
        result = (Operand){dqkv, .format = in_fp8 ? FP8_E5M2 : FP8_NONE};
    if (turns_later) {
        args.layout.rope = rope_table(w, MAX_HEAD_DIM, 0, 0);
        args.layout.rstd = NULL;
        args.layout.gains = NULL;
    } else {
        args.layout.dgains = at(w, dgains);
    }
    View dkeys = a->on_k ? new_part(w, a, PART_K) : (View){0};
    args.dout = at(w, dout);
    args.dots = at(w, heads->site.dots.buffer);
    args.dkeys = at(w, dkeys.buffer);
    args.dqkv = in_fp8 ? fp8_bytes(w, dqkv) : at(w, dqkv);
    args.dqkv8 = in_fp8 ? fp8_of(w, dqkv, FP8_E5M2) : (Fp8){0};
    args.scratch = new_scratch(w, &args);
    LAUNCH(w->launcher, attention_backward, args, attention_cost(w, a, &args, true));
    if (dv) {
        View values = core_part(a, dqkv, PART_V);
        copy_columns(w, core_part_width(a, PART_V), values, (View){.buffer = dv}, values, "q, k or v copy");
    }
    for (int part = 0; part < PART_COUNT; part++) {
        bool apart = part == PART_K && dkeys.buffer;
        bool moves = apart || (turns_later && (part != PART_V || result.format));
        View dy = part_formula_backward(w, a, state, part, apart ? dkeys : core_part(a, dqkv, part), moves);
        if (moves)
            turn_backward(w, a, state, part, dy, result, dgains);
    }
    if (a->has_gains) {
        FormulaSite site = {.dresult.buffer = dgains, .down = {{.buffer = new_gains(w, a)}}, .rows = 1};
        launch_gains(w, formula_backward_launch(w, &a->gains, &site));
    }
    return result;
}
