// y = x / rms(x). The norm of a mix or a compute is left to that op, which has the row in hand.
#include "engine/ops/norm.h"

#include "engine/ops/mix.h"

int first_norm_of(const Plan *plan, int id)
{
    for (int later = id + 1; later <= plan->node_count; later++)
        if (plan->nodes[later].op == &op_norm && plan->nodes[later].x == id)
            return later;
    return 0;
}

static bool done_already(const Walk *w, const PlanNode *node)
{
    return w->nodes[node->x].normed == node - w->plan->nodes;
}

static void forward(Walk *w, const PlanNode *node, NodeState *state)
{
    if (done_already(w, node))
        return;
    if (state->wants_value8) {
        mix_norm_forward(w, node);
        return;
    }
    state->value = new_activation(w, node->width);
    state->kept[NORM_RSTD] = new_floats(w, 1);
    NormArgs args = {w->tokens, node->width, .x = at(w, w->nodes[node->x].value), .y = at(w, state->value),
                     .rstd = at(w, state->kept[NORM_RSTD])};
    launch_after_held(w, node->x, (MatmulNormArgs){.norm = &args}, row_cost(w, "norm", 2L * node->width));
}

static void backward(Walk *w, const PlanNode *node, NodeState *state)
{
    if (done_already(w, node))
        return;
    if (state->by_mix) {
        mix_norm_backward(w, node);
        return;
    }
    Gradient dx = next_gradient(w, node->x);
    NormArgs args = {w->tokens,
                     node->width,
                     .y = at(w, state->value),
                     .rstd = at(w, state->kept[NORM_RSTD]),
                     .dy = at(w, state->gradient),
                     .dx_add = at(w, dx.so_far),
                     .dx = at(w, dx.sum)};
    launch_after_held(w, (int)(node - w->plan->nodes), (MatmulNormArgs){.norm = &args, .backward = true},
                      row_cost(w, "norm backward", (dx.so_far ? 4L : 3L) * node->width));
}

const Op op_norm = {"norm", .reads_x = true, .keeps_width = true, .forward = forward, .backward = backward};
