// y = gates * gain * x, normalised or shifted, + add_to; any part may be absent.
#include "engine/ops/gate.h"

enum { GATES };

static ScaleArgs scale_of(Walk *w, const PlanNode *node, const NodeState *state)
{
    return (ScaleArgs){.tokens = w->tokens,
                       .seq = w->plan->seq,
                       .shift = node->shift,
                       .width = node->width,
                       .groups = w->plan->params[node->gate].rows,
                       .stride = node->width,
                       .normalise = node->normalise,
                       .x = at(w, w->nodes[node->x].value),
                       .gates = at(w, state->kept[GATES]),
                       .gain = w->params->states[node->gain].master,
                       .dgain = w->params->states[node->gain].gradient};
}

static void forward(Walk *w, const PlanNode *node, NodeState *state)
{
    state->kept[GATES] = node->gate ? gates_forward(w, node->gate, node->other) : 0;
    state->value = new_activation(w, node->width);
    ScaleArgs args = scale_of(w, node, state);
    args.add = at(w, w->nodes[node->add_to].value);
    args.y = at(w, state->value);
    LAUNCH(w->launcher, scale_forward, args,
           row_cost(w, "gate, gain or shift", (node->add_to ? 3L : 2L) * node->width));
}

static void backward(Walk *w, const PlanNode *node, NodeState *state)
{
    Gradient dx = next_gradient(w, node->x);
    ScaleArgs args = scale_of(w, node, state);
    Buf dgates = node->gate ? new_floats(w, args.groups) : 0;
    args.dy = at(w, state->gradient);
    args.dx = at(w, dx.sum);
    args.dx_add = at(w, dx.so_far);
    args.dgates = at(w, dgates);
    LAUNCH(w->launcher, scale_backward, args,
           row_cost(w, "gate, gain or shift backward", (dx.so_far ? 4L : 3L) * node->width));
    if (node->gate)
        gates_backward(w, node->gate, node->other, state->kept[GATES], dgates);
}

const Op op_scale = {forward, backward};
