// y = attention(q, k, v) Wout^T + add_to, with q, k and v from one matmul, and gated tables added to v.
#include "engine/ops/gate.h"
#include "engine/ops/lookup.h"

#include <math.h>

enum { QKV, RSTD, OUT, LSE, KEYS, OUT_GATES, GATED_OUT, GATES }; // one GATES for each value table

static Matrix qkv_matrix(const Walk *w, const PlanNode *node)
{
    Matrix matrix = matrix_of(w, node->weight);
    matrix.rows = (node->heads + 2 * node->kv_heads) * node->head_dim;
    return matrix;
}

static HeadLayout layout_of(Walk *w, const PlanNode *node, const NodeState *state)
{
    return (HeadLayout){w->plan->seq,
                        node->heads,
                        node->kv_heads,
                        node->head_dim,
                        w->inputs->rope[node - w->plan->nodes],
                        at(w, state->kept[RSTD])};
}

static AttentionArgs attention_of(Walk *w, const PlanNode *node, const NodeState *state)
{
    return (AttentionArgs){.tokens = w->tokens,
                           .layout = layout_of(w, node, state),
                           .window = node->window && node->window < w->plan->seq ? node->window : w->plan->seq - 1,
                           .scale = (node->qk_scale != 0 ? (float)node->qk_scale : 1) / sqrtf((float)node->head_dim),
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
    LookupArgs args = lookup_in(w, node->values[value].table);
    args.groups = node->kv_heads;
    args.stride = qkv_matrix(w, node).rows;
    args.gates = at(w, state->kept[GATES + value]);
    args.accumulate = true;
    return args;
}

static void *values_in(Walk *w, const PlanNode *node, Buf qkv)
{
    return at_element(w, qkv, (int64_t)(node->heads + node->kv_heads) * node->head_dim);
}

// Copies the keys out of qkv, or of its gradient, so that each can then be overwritten with a neighbour.
static Buf copy_keys(Walk *w, const PlanNode *node, Buf qkv)
{
    int width = node->kv_heads * node->head_dim;
    Buf keys = new_activation(w, width);
    ScaleArgs args = {w->tokens,
                      w->plan->seq,
                      .width = width,
                      .stride = qkv_matrix(w, node).rows,
                      .x = at_element(w, qkv, (int64_t)node->heads * node->head_dim),
                      .y = at(w, keys)};
    LAUNCH(w->launcher, scale_forward, args, row_cost(w, "key copy", 2L * width));
    return keys;
}

static AdjustArgs adjustment_of(Walk *w, const PlanNode *node, const NodeState *state)
{
    const ParamState *sharpness = &w->params->states[node->sharpness];
    return (AdjustArgs){w->tokens,
                        layout_of(w, node, state),
                        sharpness->master,
                        node->key_offset,
                        .qkv = at(w, state->kept[QKV]),
                        .keys = at(w, state->kept[KEYS]),
                        .dsharpness = sharpness->gradient};
}

static void adjust_forward(Walk *w, const PlanNode *node, NodeState *state)
{
    state->kept[KEYS] = node->key_offset ? copy_keys(w, node, state->kept[QKV]) : 0;
    int64_t changed = (node->sharpness ? node->heads * node->head_dim : 0) + node->kv_heads * node->key_offset;
    LAUNCH(w->launcher, adjust_forward, adjustment_of(w, node, state), row_cost(w, "qk adjust", 2 * changed));
}

static void adjust_backward(Walk *w, const PlanNode *node, const NodeState *state, Buf dqkv)
{
    Buf dkeys = node->key_offset ? copy_keys(w, node, dqkv) : 0;
    AdjustArgs args = adjustment_of(w, node, state);
    args.dqkv = at(w, dqkv);
    args.dkeys = at(w, dkeys);
    args.scratch = node->sharpness ? at(w, new_floats(w, node->heads)) : NULL;
    int64_t turned = (int64_t)(node->heads + node->kv_heads) * node->head_dim;
    LAUNCH(w->launcher, adjust_backward, args, row_cost(w, "qk adjust backward", 3 * turned));
}

static ScaleArgs out_gate_of(Walk *w, const PlanNode *node, const NodeState *state)
{
    int width = node->heads * node->head_dim;
    return (ScaleArgs){w->tokens,
                       w->plan->seq,
                       .width = width,
                       .groups = node->heads,
                       .stride = width,
                       .x = at(w, state->kept[OUT]),
                       .gates = at(w, state->kept[OUT_GATES])};
}

static Buf out_gate_forward(Walk *w, const PlanNode *node, NodeState *state)
{
    state->kept[OUT_GATES] = gates_forward(w, node->gate, node->x);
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
    Matrix qkv = qkv_matrix(w, node);
    Buf *kept = state->kept;
    kept[QKV] = new_activation(w, qkv.rows);
    kept[RSTD] = node->qk_norm ? new_floats(w, node->heads + node->kv_heads) : 0;
    MatmulArgs project = matmul_forward(w, qkv, w->nodes[node->x].value, kept[QKV], 0);
    project.epilogue = EPILOGUE_HEADS;
    project.heads = layout_of(w, node, state);
    launch_matmul(w->launcher, label, project);
    if (plan_adjusts_heads(node))
        adjust_forward(w, node, state);
    for (int i = 0; i < node->value_count; i++) {
        kept[GATES + i] = gates_forward(w, node->values[i].gate, node->x);
        LookupArgs lookup = value_table_of(w, node, state, i);
        lookup.y = values_in(w, node, kept[QKV]);
        LAUNCH(w->launcher, lookup_forward, lookup, row_cost(w, "value table", 2L * lookup.width));
    }
}

static void forward(Walk *w, const PlanNode *node, NodeState *state)
{
    Matrix out = matrix_of(w, node->out_weight);
    Buf *kept = state->kept;
    make_qkv(w, node, state, "qkv");
    kept[OUT] = new_activation(w, out.cols);
    kept[LSE] = new_floats(w, node->heads);
    state->value = new_activation(w, node->width);
    AttentionArgs args = attention_of(w, node, state);
    LAUNCH(w->launcher, attention_forward, args, attention_cost(w, "attention", &args, false));
    kept[GATED_OUT] = node->gate ? out_gate_forward(w, node, state) : kept[OUT];
    launch_matmul(w->launcher, "attention out",
                  matmul_forward(w, out, kept[GATED_OUT], state->value, w->nodes[node->add_to].value));
}

static void value_table_backward(Walk *w, const PlanNode *node, const NodeState *state, int value, Buf dqkv)
{
    Buf dgates = new_floats(w, node->kv_heads);
    LookupArgs lookup = value_table_of(w, node, state, value);
    lookup.dy = values_in(w, node, dqkv);
    lookup.dgates = at(w, dgates);
    LAUNCH(w->launcher, lookup_backward, lookup, row_cost(w, "value table backward", lookup.width));
    gates_backward(w, node->values[value].gate, node->x, state->kept[GATES + value], dgates);
}

static void backward(Walk *w, const PlanNode *node, NodeState *state)
{
    Matrix qkv = qkv_matrix(w, node), out = matrix_of(w, node->out_weight);
    Buf dy = state->gradient, dout = new_activation(w, out.cols), dqkv = new_activation(w, qkv.rows);
    launch_matmul(w->launcher, "attention out dW", matmul_weight_gradient(w, out, dy, state->kept[GATED_OUT]));
    launch_matmul(w->launcher, "attention out dx", matmul_input_gradient(w, out, dy, (Gradient){.sum = dout}));
    Buf dgates = node->gate ? new_floats(w, node->heads) : 0;
    if (node->gate)
        dout = out_gate_backward(w, node, state, dout, dgates);
    if (w->plan->recompute)
        make_qkv(w, node, state, "qkv again");

    AttentionArgs args = attention_of(w, node, state);
    if (plan_adjusts_heads(node)) { // the norm and the rope then come later
        args.layout.rope = w->inputs->no_rope;
        args.layout.rstd = NULL;
    }
    args.scratch = at(w, new_bytes(w, w->traits.attention_scratch_bytes(&args, w->options)));
    args.dout = at(w, dout);
    args.dqkv = at(w, dqkv);
    LAUNCH(w->launcher, attention_backward, args, attention_cost(w, "attention backward", &args, true));
    if (plan_adjusts_heads(node))
        adjust_backward(w, node, state, dqkv);

    Gradient dx = next_gradient(w, node->x);
    launch_matmul(w->launcher, "qkv dW", matmul_weight_gradient(w, qkv, dqkv, w->nodes[node->x].value));
    launch_matmul(w->launcher, "qkv dx", matmul_input_gradient(w, qkv, dqkv, dx));
    for (int i = 0; i < node->value_count; i++)
        value_table_backward(w, node, state, i, dqkv);
    if (node->gate)
        gates_backward(w, node->gate, node->x, state->kept[OUT_GATES], dgates);
}

const Op op_attention = {forward, backward};
