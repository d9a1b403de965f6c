// y = the heads' results of attention on given queries, keys and values.
#include "engine/ops/attention_core.h"

typedef struct {
    AttentionCore core;
    int q, k, v;
} AttendNode;

static const Member members[] = {
    ATTENTION_CORE_MEMBERS, TENSOR(AttendNode, q), TENSOR(AttendNode, k), TENSOR(AttendNode, v), {0},
};

static int input_of(const AttendNode *a, int part)
{
    return part == PART_Q ? a->q : part == PART_K ? a->k : a->v;
}

static int check(const Checker *c, const PlanNode *node)
{
    static const char *const roles[] = {"q", "k", "v"};
    AttendNode *a = node->attributes;
    if (core_check(c, &a->core) < 0)
        return -1;
    for (int part = 0; part < PART_COUNT; part++)
        if (check_input(c, roles[part], input_of(a, part), core_part_width(&a->core, part)) < 0)
            return -1;
    if (node->width != core_result_width(&a->core))
        return fail(c->err, "its width is %d; its heads give %d", node->width, core_result_width(&a->core));
    return 0;
}

static int64_t flops(const Plan *plan, const PlanNode *node)
{
    return core_flops(plan, node->attributes);
}

static void forward(Walk *w, const PlanNode *node, NodeState *state)
{
    const AttendNode *a = node->attributes;
    const AttentionCore *core = &a->core;
    core_start(w, core, state);
    core_turn(w, core, state, PART_Q, w->nodes[a->q].value);
    core_turn(w, core, state, PART_K, w->nodes[a->k].value);
    copy_columns(w, core_part_width(core, PART_V), core_part(core, state->kept[KEPT_QKV], PART_V),
                 (View){.buffer = w->nodes[a->v].value}, (View){0}, "q, k or v copy");
    core_apply_formulas(w, core, state);
    state->value = core_forward(w, core, state);
}

static void backward(Walk *w, const PlanNode *node, NodeState *state)
{
    const AttendNode *a = node->attributes;
    const AttentionCore *core = &a->core;
    HeadsGradient heads = core_heads_gradient(w, core, state, state->gradient, false);
    if (heads.formula)
        formula_backward(w, heads.formula, &heads.site, "heads formula backward");
    Buf dqkv = core_backward(w, core, state, &heads, 0, false).buffer;
    for (int part = 0; part < PART_COUNT; part++) {
        Gradient gradient = next_gradient(w, input_of(a, part));
        copy_columns(w, core_part_width(core, part), (View){.buffer = gradient.sum}, core_part(core, dqkv, part),
                     (View){.buffer = gradient.so_far}, "q, k or v copy");
    }
}

const Op op_attend = {
    "attend", members, sizeof(AttendNode), .check = check, .flops = flops, .forward = forward, .backward = backward};
