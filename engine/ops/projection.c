#include "engine/ops/projection.h"

#include "engine/ops/mix.h"
#include "engine/ops/norm.h"

Operand projected_value(Walk *w, Projection p, int node)
{
    NodeState *state = &w->nodes[node];
    if (!p.fp8)
        return (Operand){.buffer = state->value};
    if (!state->value8)
        state->value8 = quantise_rows(w, FP8_E4M3, state->value, 0, w->tokens, p.matrix.cols);
    return (Operand){state->value8, FP8_E4M3, .both_ways = true};
}

Operand projected_gradient(Walk *w, Projection p, const PlanNode *node)
{
    NodeState *state = &w->nodes[node - w->plan->nodes];
    if (!p.fp8)
        return (Operand){.buffer = state->gradient};
    if (!state->gradient8)
        state->gradient8 = quantise_rows(w, FP8_E5M2, state->gradient, 0, w->tokens, p.matrix.rows);
    return (Operand){state->gradient8, FP8_E5M2, .both_ways = true};
}

MatmulArgs project(Walk *w, Projection p, Operand x)
{
    return p.fp8 ? fp8_matmul(w, w->tokens, p.matrix.rows, p.matrix.cols, x, (Operand){p.fp8, .format = FP8_E4M3})
                 : matmul_forward(w, p.matrix, x.buffer, 0, 0);
}

MatmulArgs project_back(Walk *w, Projection p, Operand dy)
{
    return p.fp8 ? fp8_input_gradient(w, p.matrix, p.fp8, w->tokens, dy)
                 : matmul_input_gradient(w, p.matrix, dy.buffer, (Gradient){0});
}

// `holder` is the node that the result is of, if the launch is left to its norm; or else NULL.
static void launch_into(Walk *w, NodeState *holder, HeldMatmul call, Gradient result)
{
    call.matmul.c = at(w, call.buffers[2] = result.sum);
    call.matmul.add = at(w, call.buffers[3] = result.so_far);
    if (holder)
        holder->held = call;
    else
        launch_matmul(w->launcher, call.label, call.matmul);
}

// Whether the next node is this one's norm, or a mix of it whose norm is wanted.
static bool is_normed_next(const Walk *w, int id)
{
    int next = id + 1;
    if (w->nodes[id].first_reader != next || !(w->backward || w->nodes[next].is_scored))
        return false;
    const Op *op = w->plan->nodes[next].op;
    return op == &op_norm || (op == &op_mix && first_norm_of(w->plan, next));
}

void project_value(Walk *w, const PlanNode *node, Projection p, Operand x, const char *label)
{
    int id = (int)(node - w->plan->nodes);
    Gradient result = {w->nodes[id].value = new_activation(w, node->width), w->nodes[node->add_to].value};
    launch_into(w, is_normed_next(w, id) ? &w->nodes[id] : NULL,
                (HeldMatmul){label, project(w, p, x), {x.buffer, p.fp8}}, result);
}

void project_gradient(Walk *w, const PlanNode *node, Projection p, Operand dy, const char *label)
{
    NodeState *x = &w->nodes[node->x];
    bool is_norm = w->plan->nodes[node->x].op == &op_norm && (x->by_mix || x->kept[NORM_RSTD]);
    bool is_whole =
        !x->gradient && x->first_wide_reader == node - w->plan->nodes && (!x->gate_channels || gates_add_apart(x));
    Gradient dx = next_gradient(w, node->x);
    launch_into(w, is_norm && is_whole ? x : NULL, (HeldMatmul){label, project_back(w, p, dy), {dy.buffer, p.fp8}}, dx);
}

void project_weights(Walk *w, Projection p, Operand dy, Operand x, const char *label)
{
    launch_matmul(w->launcher, label,
                  p.fp8 ? fp8_weight_gradient(w, p.matrix, w->tokens, dy, x)
                        : matmul_weight_gradient(w, p.matrix, dy.buffer, x.buffer));
}
