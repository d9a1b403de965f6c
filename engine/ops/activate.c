// y = activation(x) * other, where `other` may be absent: unary and mul.
#include "engine/walk.h"

static ActivateArgs activation_of(Walk *w, const PlanNode *node)
{
    return (ActivateArgs){w->tokens,
                          node->width,
                          node->width,
                          node->activation,
                          at(w, w->nodes[node->x].value),
                          .factor = at(w, w->nodes[node->other].value)};
}

static void forward(Walk *w, const PlanNode *node, NodeState *state)
{
    state->value = new_activation(w, node->width);
    ActivateArgs args = activation_of(w, node);
    args.y = at(w, state->value);
    LAUNCH(w->launcher, activate_forward, args,
           row_cost(w, "unfused unary or mul", (node->other ? 3L : 2L) * node->width));
}

static void backward(Walk *w, const PlanNode *node, NodeState *state)
{
    Gradient dx = next_gradient(w, node->x);
    Buf dother = node->other ? new_activation(w, node->width) : 0;
    ActivateArgs args = activation_of(w, node);
    args.dy = at(w, state->gradient);
    args.dx = at(w, dx.sum);
    args.dx_add = at(w, dx.so_far);
    args.dfactor = at(w, dother);
    int64_t passes = 3 + (dx.so_far != 0) + 2 * (dother != 0);
    LAUNCH(w->launcher, activate_backward, args, row_cost(w, "unfused unary or mul backward", passes * node->width));
    if (dother)
        pass_gradient(w, node->other, dother);
}

const Op op_activate = {forward, backward};
