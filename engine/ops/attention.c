// y = attention(q, k, v) Wout^T + add_to, with q, k and v from one matmul, and gated tables added to v.
// A node of its own, straight after, can hand out that v.
#include "engine/ops/attention_core.h"
#include "engine/ops/projection.h"
#include "engine/ops/value_tables.h"

#include <assert.h>
#include <sys/param.h>

typedef struct {
    AttentionCore core;
    int weight, out_weight; // `weight` is q; k and v have the next two ids
    int value_count;
    PlanValueTable values[MAX_VALUE_TABLES];
} AttentionNode;

static const Member value_members[] = {
    ID(PlanValueTable, table), ID(PlanValueTable, gate), INT(PlanValueTable, gate_first, 0, MAX_WIDTH), {0}};
static const Member members[] = {
    ATTENTION_CORE_MEMBERS,
    ID(AttentionNode, weight),
    ID(AttentionNode, out_weight),
    LIST(AttentionNode, values, MEMBER_OBJECTS, value_count, MAX_VALUE_TABLES, value_members),
    {0},
};

static int check(const Checker *c, const PlanNode *node)
{
    static const char *const roles[] = {"query matrix", "key matrix", "value matrix"};
    AttentionNode *a = node->attributes;
    int input_width = c->plan->nodes[node->x].width;
    if (core_check(c, &a->core) < 0)
        return -1;
    for (int part = 0; part < PART_COUNT; part++)
        if (check_weight(c, roles[part], a->weight + part, core_part_width(&a->core, part), input_width) < 0)
            return -1;
    if (check_weight(c, "output matrix", a->out_weight, node->width, core_result_width(&a->core)) < 0)
        return -1;
    for (int i = 0; i < a->value_count; i++)
        if (check_table(c, "value table", a->values[i].table, core_part_width(&a->core, PART_V)) < 0 ||
            check_gates(c, value_gate(node, &a->values[i]), a->core.kv_heads) < 0)
            return -1;
    check_join(c, a->weight, PART_COUNT);
    return 0;
}

static int64_t flops(const Plan *plan, const PlanNode *node)
{
    const AttentionNode *a = node->attributes;
    int64_t weights = plan_elements(plan, a->out_weight);
    for (int part = 0; part < PART_COUNT; part++)
        weights += plan_elements(plan, a->weight + part);
    for (int i = 0; i < a->value_count; i++)
        weights += plan_elements(plan, a->values[i].gate);
    return 6 * weights + core_flops(plan, &a->core);
}

// The heads' results; the gradient of the v that is handed out; and one GATES for each value table.
enum { RESULTS = KEPT_CORE_COUNT, GIVEN_DV, GATES };
static_assert(GATES + MAX_VALUE_TABLES <= sizeof((NodeState *)0)->kept / sizeof(Buf), "NodeState keeps too few");

static Matrix qkv_matrix(const Walk *w, const AttentionNode *a)
{
    Matrix matrix = matrix_of(w, a->weight);
    matrix.rows = core_qkv_width(&a->core);
    return matrix;
}

static ValueTables value_tables_of(const PlanNode *node, NodeState *state)
{
    const AttentionNode *a = node->attributes;
    return (ValueTables){node, a->values, a->value_count, &state->kept[GATES]};
}

// The output projection stays in activations: on an H100, quantising its two operands costs all that FP8 saves.
static Needs needs(const Walk *w, const PlanNode *node)
{
    const AttentionNode *a = node->attributes;
    Matrix qkv = qkv_matrix(w, a);
    Needs needs = fp8_suits(w, qkv) ? (Needs){.x_fp8 = true, .fp8_weights[0] = qkv} : (Needs){.channels = qkv.cols};
    for (int i = 0; i < a->value_count; i++)
        needs.gate_channels = MAX(needs.gate_channels, gates_channels(w, value_gate(node, &a->values[i])));
    return needs;
}

static Projection qkv_of(Walk *w, const PlanNode *node)
{
    return (Projection){qkv_matrix(w, node->attributes), fp8_weights(w, node, 0)};
}

// Makes the queries, keys and values that attention reads, in new buffers.
static void make_qkv(Walk *w, const PlanNode *node, NodeState *state, const char *label)
{
    const AttentionNode *a = node->attributes;
    Projection qkv = qkv_of(w, node);
    value_gates_forward(w, value_tables_of(node, state));
    core_start(w, &a->core, state);
    MatmulArgs matmul = project(w, qkv, projected_value(w, qkv, node->x));
    matmul.c = at(w, state->kept[KEPT_QKV]);
    matmul.epilogue = EPILOGUE_HEADS;
    matmul.heads = core_layout(w, &a->core, state);
    View v = core_part(&a->core, state->kept[KEPT_QKV], PART_V);
    value_tables_forward(w, value_tables_of(node, state), v, label, matmul);
    core_apply_formulas(w, &a->core, state);
}

static void forward(Walk *w, const PlanNode *node, NodeState *state)
{
    const AttentionNode *a = node->attributes;
    make_qkv(w, node, state, LABEL(qkv_of(w, node), "qkv"));
    Buf results = state->kept[RESULTS] = core_forward(w, &a->core, state);
    project_value(w, node, (Projection){.matrix = matrix_of(w, a->out_weight)}, (Operand){.buffer = results},
                  "attention out");
}

// Goes back through the output matrix and on_heads.
static HeadsGradient out_backward(Walk *w, const AttentionNode *a, const NodeState *state)
{
    Matrix out = matrix_of(w, a->out_weight);
    Buf dy = state->gradient, dresults = new_activation(w, out.cols);
    launch_matmul(w->launcher, "attention out dW", matmul_weight_gradient(w, out, dy, state->kept[RESULTS]));
    MatmulArgs matmul = matmul_input_gradient(w, out, dy, (Gradient){.sum = dresults});
    HeadsGradient heads = core_heads_gradient(w, &a->core, state, dresults, true);
    FormulaLaunch epilogue;
    if (heads.formula) {
        epilogue = formula_backward_launch(w, heads.formula, &heads.site);
        matmul.formulas = &epilogue.args;
        matmul.formula_count = 1;
        matmul.c_is_scratch = heads.dout != dresults;
    }
    launch_matmul(w->launcher, "attention out dx", matmul);
    return heads;
}

static void backward(Walk *w, const PlanNode *node, NodeState *state)
{
    const AttentionNode *a = node->attributes;
    Projection qkv = qkv_of(w, node);
    HeadsGradient heads = out_backward(w, a, state);
    if (w->plan->recompute)
        make_qkv(w, node, state, LABEL(qkv, "qkv again"));
    Operand dqkv = core_backward(w, &a->core, state, &heads, state->kept[GIVEN_DV], qkv.fp8 != 0);
    Operand dy = qkv.fp8 && !dqkv.format ? quantise_one_way(w, FP8_E5M2, dqkv.buffer, qkv.matrix.rows) : dqkv;
    project_weights(w, qkv, dy, projected_value(w, qkv, node->x), LABEL(qkv, "qkv dW"));
    project_gradient(w, node, qkv, dy, LABEL(qkv, "qkv dx"));
    value_tables_backward(w, value_tables_of(node, state), core_part(&a->core, dqkv.buffer, PART_V), dqkv.format);
}

const Op op_attention = {
    "attention",    members,        sizeof(AttentionNode), .reads_x = true,    .can_add = true,
    .check = check, .flops = flops, .needs = needs,        .forward = forward, .backward = backward};

// ---- The node that hands out v. Its x is the attention.

static int check_values(const Checker *c, const PlanNode *node)
{
    const PlanNode *from = &c->plan->nodes[node->x];
    if (node->x != c->id - 1 || from->op != &op_attention || node->width != core_part_width(from->attributes, PART_V))
        return fail(c->err, "it must follow an attention, and be as wide as its values");
    for (int id = c->id + 1; id <= c->plan->node_count; id++)
        for (int i = 0; i < c->plan->nodes[id].input_count; i++)
            if (c->plan->nodes[id].inputs[i] == node->x)
                return 0;
    return fail(c->err, "the result of %s is never used; use it or remove it", from->name);
}

static void values_forward(Walk *w, const PlanNode *node, NodeState *state)
{
    View values = core_part(w->plan->nodes[node->x].attributes, w->nodes[node->x].kept[KEPT_QKV], PART_V);
    state->value = new_activation(w, node->width);
    copy_columns(w, node->width, (View){.buffer = state->value}, values, (View){0}, "q, k or v copy");
}

static void values_backward(Walk *w, const PlanNode *node, NodeState *state)
{
    w->nodes[node->x].kept[GIVEN_DV] = state->gradient;
}

const Op op_attention_values = {"attention_values", .reads_x = true, .check = check_values, .forward = values_forward,
                                .backward = values_backward};
