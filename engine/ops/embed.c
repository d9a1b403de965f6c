// y = the table's row for each token, or for a hash of the last few.
#include "engine/ops/lookup.h"

LookupArgs lookup_in(const Walk *w, int table)
{
    int width = w->plan->params[table].cols;
    return (LookupArgs){.tokens = w->tokens,
                        .width = width,
                        .stride = width,
                        .ids = w->inputs->lookups[table].ids,
                        .order = w->inputs->lookups[table].order,
                        .table = w->params->states[table].working,
                        .dtable = w->params->states[table].gradient,
                        .touched = params_touched(w->params, table)};
}

static void forward(Walk *w, const PlanNode *node, NodeState *state)
{
    state->value = new_activation(w, node->width);
    LookupArgs args = lookup_in(w, node->weight);
    args.y = at(w, state->value);
    LAUNCH(w->launcher, lookup_forward, args, row_cost(w, "embed", node->width));
}

static void backward(Walk *w, const PlanNode *node, NodeState *state)
{
    LookupArgs args = lookup_in(w, node->weight);
    args.dy = at(w, state->gradient);
    LAUNCH(w->launcher, lookup_backward, args, row_cost(w, "embed backward", node->width));
}

const Op op_embed = {forward, backward};
