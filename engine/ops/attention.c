// y = attention(q, k, v) Wout^T + add_to, with q, k and v from one matmul, and gated tables added to v.
#include "engine/ops/gate.h"
#include "engine/ops/lookup.h"

#include <math.h>

enum { MAX_VALUE_TABLES = 4, MAX_HEAD_DIM = 128 };

typedef struct {
    int table, gate;
} PlanValueTable;

typedef struct {
    int weight, out_weight; // `weight` is q; k and v have the next two ids
    int heads, kv_heads, head_dim, window, qk_norm, rope_channels, key_offset;
    double rope_base, qk_scale;
    int value_count;
    PlanValueTable values[MAX_VALUE_TABLES];
    int gate, sharpness; // the gate is that on its result
} AttentionNode;

static const Member value_members[] = {ID(PlanValueTable, table), ID(PlanValueTable, gate), {0}};
static const Member members[] = {
    ID(AttentionNode, weight),
    ID(AttentionNode, out_weight),
    INT(AttentionNode, heads, 0, MAX_GATES),
    INT(AttentionNode, kv_heads, 0, MAX_GATES),
    INT(AttentionNode, head_dim, 0, MAX_WIDTH),
    INT(AttentionNode, window, 0, 1 << 20),
    INT(AttentionNode, qk_norm, 0, 1),
    NUMBER(AttentionNode, rope_base, 0, 1e9),
    LIST(AttentionNode, values, MEMBER_OBJECTS, value_count, MAX_VALUE_TABLES, value_members),
    ID(AttentionNode, gate),
    ID(AttentionNode, sharpness),
    INT(AttentionNode, rope_channels, 0, MAX_WIDTH),
    INT(AttentionNode, key_offset, 0, MAX_WIDTH),
    NUMBER(AttentionNode, qk_scale, 0, 1e3),
    {0},
};

static int check_heads(const Checker *c, const PlanNode *node)
{
    const AttentionNode *a = node->attributes;
    if (a->head_dim < 16 || a->head_dim > MAX_HEAD_DIM || a->head_dim % 16)
        return fail(c->err, "head_dim %d is not supported; use 64 or 128, or another multiple of 16 up to 128",
                    a->head_dim);
    if (a->heads < 1 || a->kv_heads < 1 || a->heads % a->kv_heads)
        return fail(c->err, "it has %d heads and %d kv_heads; kv_heads must divide heads", a->heads, a->kv_heads);
    if (a->rope_base != 0 && a->rope_base < 1)
        return fail(c->err, "rope_base is %g; use 1 or more, or 0 for no rope", a->rope_base);
    if (a->heads * a->head_dim > MAX_WIDTH)
        return fail(c->err, "it has %d heads of %d channels; use at most %d channels in all", a->heads, a->head_dim,
                    MAX_WIDTH);
    if (a->rope_channels % 2 || a->rope_channels > a->head_dim)
        return fail(c->err, "rope_channels is %d; use an even number up to head_dim, %d", a->rope_channels,
                    a->head_dim);
    if (a->key_offset % 16 || a->key_offset > a->head_dim)
        return fail(c->err, "key_offset is %d channels; use a multiple of 16 up to head_dim, %d", a->key_offset,
                    a->head_dim);
    return 0;
}

static int check(const Checker *c, const PlanNode *node)
{
    const AttentionNode *a = node->attributes;
    int input_width = c->plan->nodes[node->x].width;
    if (check_heads(c, node) < 0)
        return -1;
    int queries = a->heads * a->head_dim, keys = a->kv_heads * a->head_dim;
    if (check_weight(c, "query matrix", a->weight, queries, input_width) < 0 ||
        check_weight(c, "key matrix", a->weight + 1, keys, input_width) < 0 ||
        check_weight(c, "value matrix", a->weight + 2, keys, input_width) < 0 ||
        check_weight(c, "output matrix", a->out_weight, node->width, queries) < 0 ||
        (a->sharpness && check_weight(c, "sharpness", a->sharpness, a->heads, 1) < 0) ||
        (a->gate && check_gate(c, a->gate, a->heads, input_width) < 0))
        return -1;
    for (int i = 0; i < a->value_count; i++)
        if (check_table(c, "value table", a->values[i].table, keys) < 0 ||
            check_gate(c, a->values[i].gate, a->kv_heads, input_width) < 0)
            return -1;
    check_join(c, a->weight, 3);
    return 0;
}

static int64_t flops(const Plan *plan, const PlanNode *node)
{
    const AttentionNode *a = node->attributes;
    int64_t weights = plan_elements(plan, a->out_weight) + plan_elements(plan, a->gate);
    for (int i = 0; i < 3; i++)
        weights += plan_elements(plan, a->weight + i);
    for (int i = 0; i < a->value_count; i++)
        weights += plan_elements(plan, a->values[i].gate);
    int64_t window = a->window && a->window < plan->seq ? a->window : plan->seq;
    return 6 * weights + 12 * window * a->heads * a->head_dim;
}

// Whether queries or keys change after their norm.
static bool adjusts_heads(const PlanNode *node)
{
    const AttentionNode *a = node->attributes;
    return a->sharpness || a->key_offset;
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

enum { QKV, RSTD, OUT, LSE, KEYS, OUT_GATES, GATED_OUT, GATES }; // one GATES for each value table

static Matrix qkv_matrix(const Walk *w, const PlanNode *node)
{
    const AttentionNode *a = node->attributes;
    Matrix matrix = matrix_of(w, a->weight);
    matrix.rows = (a->heads + 2 * a->kv_heads) * a->head_dim;
    return matrix;
}

static HeadLayout layout_of(Walk *w, const PlanNode *node, const NodeState *state)
{
    const AttentionNode *a = node->attributes;
    return (HeadLayout){w->plan->seq,
                        a->heads,
                        a->kv_heads,
                        a->head_dim,
                        rope_table(w, a->head_dim, a->rope_base, a->rope_channels),
                        at(w, state->kept[RSTD])};
}

static AttentionArgs attention_of(Walk *w, const PlanNode *node, const NodeState *state)
{
    const AttentionNode *a = node->attributes;
    return (AttentionArgs){.tokens = w->tokens,
                           .layout = layout_of(w, node, state),
                           .window = a->window && a->window < w->plan->seq ? a->window : w->plan->seq - 1,
                           .scale = (a->qk_scale != 0 ? (float)a->qk_scale : 1) / sqrtf((float)a->head_dim),
                           .qkv = at(w, state->kept[QKV]),
                           .out = at(w, state->kept[OUT]),
                           .lse = at(w, state->kept[LSE])};
}

// Forward is two matmuls over the visible keys, and backward five.
static Cost attention_cost(const Walk *w, const char *label, const AttentionArgs *args, bool backward)
{
    const HeadLayout *h = &args->layout;
    double keys = args->window + 1, mean_keys = keys - keys * (keys - 1) / (2.0 * h->seq);
    Cost cost = row_cost(w, label, (backward ? 4L : 2L) * (h->heads + h->kv_heads) * h->head_dim);
    cost.flops = (backward ? 10.0 : 4.0) * (double)w->tokens * h->heads * h->head_dim * mean_keys;
    return cost;
}

static LookupArgs value_table_of(Walk *w, const PlanNode *node, const NodeState *state, int value)
{
    const AttentionNode *a = node->attributes;
    LookupArgs args = lookup_in(w, a->values[value].table);
    args.groups = a->kv_heads;
    args.stride = qkv_matrix(w, node).rows;
    args.gates = at(w, state->kept[GATES + value]);
    args.accumulate = true;
    return args;
}

static void *values_in(Walk *w, const PlanNode *node, Buf qkv)
{
    const AttentionNode *a = node->attributes;
    return at_element(w, qkv, (int64_t)(a->heads + a->kv_heads) * a->head_dim);
}

// Copies the keys out of qkv, or of its gradient, so that each can then be overwritten with a neighbour.
static Buf copy_keys(Walk *w, const PlanNode *node, Buf qkv)
{
    const AttentionNode *a = node->attributes;
    int width = a->kv_heads * a->head_dim;
    Buf keys = new_activation(w, width);
    ScaleArgs args = {w->tokens,
                      w->plan->seq,
                      .width = width,
                      .stride = qkv_matrix(w, node).rows,
                      .x = at_element(w, qkv, (int64_t)a->heads * a->head_dim),
                      .y = at(w, keys)};
    LAUNCH(w->launcher, scale_forward, args, row_cost(w, "key copy", 2L * width));
    return keys;
}

static AdjustArgs adjustment_of(Walk *w, const PlanNode *node, const NodeState *state)
{
    const AttentionNode *a = node->attributes;
    const ParamState *sharpness = &w->params->states[a->sharpness];
    return (AdjustArgs){w->tokens,
                        layout_of(w, node, state),
                        sharpness->master,
                        a->key_offset,
                        .qkv = at(w, state->kept[QKV]),
                        .keys = at(w, state->kept[KEYS]),
                        .dsharpness = sharpness->gradient};
}

static void adjust_forward(Walk *w, const PlanNode *node, NodeState *state)
{
    const AttentionNode *a = node->attributes;
    state->kept[KEYS] = a->key_offset ? copy_keys(w, node, state->kept[QKV]) : 0;
    int64_t changed = (a->sharpness ? a->heads * a->head_dim : 0) + a->kv_heads * a->key_offset;
    LAUNCH(w->launcher, adjust_forward, adjustment_of(w, node, state), row_cost(w, "qk adjust", 2 * changed));
}

static void adjust_backward(Walk *w, const PlanNode *node, const NodeState *state, Buf dqkv)
{
    const AttentionNode *a = node->attributes;
    Buf dkeys = a->key_offset ? copy_keys(w, node, dqkv) : 0;
    AdjustArgs args = adjustment_of(w, node, state);
    args.dqkv = at(w, dqkv);
    args.dkeys = at(w, dkeys);
    args.scratch = a->sharpness ? at(w, new_floats(w, a->heads)) : NULL;
    int64_t turned = (int64_t)(a->heads + a->kv_heads) * a->head_dim;
    LAUNCH(w->launcher, adjust_backward, args, row_cost(w, "qk adjust backward", 3 * turned));
}

static ScaleArgs out_gate_of(Walk *w, const PlanNode *node, const NodeState *state)
{
    const AttentionNode *a = node->attributes;
    int width = a->heads * a->head_dim;
    return (ScaleArgs){w->tokens,
                       w->plan->seq,
                       .width = width,
                       .groups = a->heads,
                       .stride = width,
                       .x = at(w, state->kept[OUT]),
                       .gates = at(w, state->kept[OUT_GATES])};
}

static Buf out_gate_forward(Walk *w, const PlanNode *node, NodeState *state)
{
    const AttentionNode *a = node->attributes;
    state->kept[OUT_GATES] = gates_forward(w, (GateSource){a->gate, .from = node->x});
    ScaleArgs args = out_gate_of(w, node, state);
    Buf gated = new_activation(w, args.width);
    args.y = at(w, gated);
    LAUNCH(w->launcher, scale_forward, args, row_cost(w, "attention gate", 2L * args.width));
    return gated;
}

// Gives the gradient of attention's own result, and writes dgates.
static Buf out_gate_backward(Walk *w, const PlanNode *node, const NodeState *state, Buf dgated, Buf dgates)
{
    ScaleArgs args = out_gate_of(w, node, state);
    Buf dout = new_activation(w, args.width);
    args.dy = at(w, dgated);
    args.dx = at(w, dout);
    args.dgates = at(w, dgates);
    LAUNCH(w->launcher, scale_backward, args, row_cost(w, "attention gate backward", 3L * args.width));
    return dout;
}

// Makes the queries, keys and values that attention reads, in new buffers.
static void make_qkv(Walk *w, const PlanNode *node, NodeState *state, const char *label)
{
    const AttentionNode *a = node->attributes;
    Matrix qkv = qkv_matrix(w, node);
    Buf *kept = state->kept;
    kept[QKV] = new_activation(w, qkv.rows);
    kept[RSTD] = a->qk_norm ? new_floats(w, a->heads + a->kv_heads) : 0;
    MatmulArgs project = matmul_forward(w, qkv, w->nodes[node->x].value, kept[QKV], 0);
    project.epilogue = EPILOGUE_HEADS;
    project.heads = layout_of(w, node, state);
    launch_matmul(w->launcher, label, project);
    if (adjusts_heads(node))
        adjust_forward(w, node, state);
    for (int i = 0; i < a->value_count; i++) {
        kept[GATES + i] = gates_forward(w, (GateSource){a->values[i].gate, .from = node->x});
        LookupArgs lookup = value_table_of(w, node, state, i);
        lookup.y = values_in(w, node, kept[QKV]);
        LAUNCH(w->launcher, lookup_forward, lookup, row_cost(w, "value table", 2L * lookup.width));
    }
}

static void forward(Walk *w, const PlanNode *node, NodeState *state)
{
    const AttentionNode *a = node->attributes;
    Matrix out = matrix_of(w, a->out_weight);
    Buf *kept = state->kept;
    make_qkv(w, node, state, "qkv");
    kept[OUT] = new_activation(w, out.cols);
    kept[LSE] = new_floats(w, a->heads);
    state->value = new_activation(w, node->width);
    AttentionArgs args = attention_of(w, node, state);
    LAUNCH(w->launcher, attention_forward, args, attention_cost(w, "attention", &args, false));
    kept[GATED_OUT] = a->gate ? out_gate_forward(w, node, state) : kept[OUT];
    launch_matmul(w->launcher, "attention out",
                  matmul_forward(w, out, kept[GATED_OUT], state->value, w->nodes[node->add_to].value));
}

static void value_table_backward(Walk *w, const PlanNode *node, const NodeState *state, int value, Buf dqkv)
{
    const AttentionNode *a = node->attributes;
    Buf dgates = new_floats(w, a->kv_heads);
    LookupArgs lookup = value_table_of(w, node, state, value);
    lookup.dy = values_in(w, node, dqkv);
    lookup.dgates = at(w, dgates);
    LAUNCH(w->launcher, lookup_backward, lookup, row_cost(w, "value table backward", lookup.width));
    gates_backward(w, (GateSource){a->values[value].gate, .from = node->x}, state->kept[GATES + value], dgates);
}

static void backward(Walk *w, const PlanNode *node, NodeState *state)
{
    const AttentionNode *a = node->attributes;
    Matrix qkv = qkv_matrix(w, node), out = matrix_of(w, a->out_weight);
    Buf dy = state->gradient, dout = new_activation(w, out.cols), dqkv = new_activation(w, qkv.rows);
    launch_matmul(w->launcher, "attention out dW", matmul_weight_gradient(w, out, dy, state->kept[GATED_OUT]));
    launch_matmul(w->launcher, "attention out dx", matmul_input_gradient(w, out, dy, (Gradient){.sum = dout}));
    Buf dgates = a->gate ? new_floats(w, a->heads) : 0;
    if (a->gate)
        dout = out_gate_backward(w, node, state, dout, dgates);
    if (w->plan->recompute)
        make_qkv(w, node, state, "qkv again");

    AttentionArgs args = attention_of(w, node, state);
    if (adjusts_heads(node)) { // the norm and the rope then come later
        args.layout.rope = rope_table(w, MAX_HEAD_DIM, 0, 0);
        args.layout.rstd = NULL;
    }
    args.scratch = at(w, new_bytes(w, w->traits.attention_scratch_bytes(&args, w->options)));
    args.dout = at(w, dout);
    args.dqkv = at(w, dqkv);
    LAUNCH(w->launcher, attention_backward, args, attention_cost(w, "attention backward", &args, true));
    if (adjusts_heads(node))
        adjust_backward(w, node, state, dqkv);

    Gradient dx = next_gradient(w, node->x);
    launch_matmul(w->launcher, "qkv dW", matmul_weight_gradient(w, qkv, dqkv, w->nodes[node->x].value));
    launch_matmul(w->launcher, "qkv dx", matmul_input_gradient(w, qkv, dqkv, dx));
    for (int i = 0; i < a->value_count; i++)
        value_table_backward(w, node, state, i, dqkv);
    if (a->gate)
        gates_backward(w, (GateSource){a->gate, .from = node->x}, state->kept[OUT_GATES], dgates);
}

const Op op_attention = {"attention",    members,        sizeof(AttentionNode), .reads_x = true,     .can_add = true,
                         .check = check, .flops = flops, .forward = forward,    .backward = backward};
