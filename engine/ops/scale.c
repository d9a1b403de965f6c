// y = gates * gain * x, normalised or shifted, + add_to; any part may be absent.
#include "engine/ops/gate.h"

typedef struct {
    int other; // the gate's input
    int gate, gain, shift, normalise;
} ScaleNode;

static const Member members[] = {
    TENSOR(ScaleNode, other),
    ID(ScaleNode, gate),
    ID(ScaleNode, gain),
    INT(ScaleNode, shift, 0, 1 << 16),
    INT(ScaleNode, normalise, 0, 1),
    {0},
};

static int check(const Checker *c, const PlanNode *node)
{
    const ScaleNode *a = node->attributes;
    if (a->gain && check_weight(c, "gain", a->gain, 1, node->width) < 0)
        return -1;
    if (!a->gate && !a->other)
        return 0;
    if (check_input(c, "gate's input", a->other, ANY) < 0 ||
        check_gate(c, a->gate, ANY, c->plan->nodes[a->other].width) < 0)
        return -1;
    int groups = c->plan->params[a->gate].rows;
    if (groups > MAX_GATES || node->width % (8 * groups))
        return fail(c->err, "it has %d groups; use up to %d that split its width, %d, into multiples of 8", groups,
                    MAX_GATES, node->width);
    return 0;
}

static int64_t flops(const Plan *plan, const PlanNode *node)
{
    const ScaleNode *a = node->attributes;
    return 6 * plan_elements(plan, a->gate);
}

enum { GATES };

static ScaleArgs scale_of(Walk *w, const PlanNode *node, const NodeState *state)
{
    const ScaleNode *a = node->attributes;
    return (ScaleArgs){.tokens = w->tokens,
                       .seq = w->plan->seq,
                       .shift = a->shift,
                       .width = node->width,
                       .groups = w->plan->params[a->gate].rows,
                       .stride = node->width,
                       .normalise = a->normalise,
                       .x = at(w, w->nodes[node->x].value),
                       .gates = at(w, state->kept[GATES]),
                       .gain = w->params->states[a->gain].master,
                       .dgain = w->params->states[a->gain].gradient};
}

static void forward(Walk *w, const PlanNode *node, NodeState *state)
{
    const ScaleNode *a = node->attributes;
    state->kept[GATES] = a->gate ? gates_forward(w, a->gate, a->other) : 0;
    state->value = new_activation(w, node->width);
    ScaleArgs args = scale_of(w, node, state);
    args.add = at(w, w->nodes[node->add_to].value);
    args.y = at(w, state->value);
    LAUNCH(w->launcher, scale_forward, args,
           row_cost(w, "gate, gain or shift", (node->add_to ? 3L : 2L) * node->width));
}

static void backward(Walk *w, const PlanNode *node, NodeState *state)
{
    const ScaleNode *a = node->attributes;
    Gradient dx = next_gradient(w, node->x);
    ScaleArgs args = scale_of(w, node, state);
    Buf dgates = a->gate ? new_floats(w, args.groups) : 0;
    args.dy = at(w, state->gradient);
    args.dx = at(w, dx.sum);
    args.dx_add = at(w, dx.so_far);
    args.dgates = at(w, dgates);
    LAUNCH(w->launcher, scale_backward, args,
           row_cost(w, "gate, gain or shift backward", (dx.so_far ? 4L : 3L) * node->width));
    if (a->gate)
        gates_backward(w, a->gate, a->other, state->kept[GATES], dgates);
}

const Op op_scale = {"scale",         members,        sizeof(ScaleNode), .reads_x = true,    .keeps_width = true,
                     .can_add = true, .check = check, .flops = flops,    .forward = forward, .backward = backward};
