// y = the table's row for each token, or for a hash of the last few.
#include "engine/ops/lookup.h"

extern const Op op_embed;

typedef struct {
    int weight;
} EmbedNode;

static const Member members[] = {
    ID(EmbedNode, weight),
    {0},
};

static int check(const Checker *c, const PlanNode *node)
{
    const EmbedNode *a = node->attributes;
    return check_table(c, "table", a->weight, node->width);
}

int embed_table(const PlanNode *node)
{
    return node->op == &op_embed ? ((const EmbedNode *)node->attributes)->weight : 0;
}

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
    const EmbedNode *a = node->attributes;
    state->value = new_activation(w, node->width);
    LookupArgs args = lookup_in(w, a->weight);
    args.y = at(w, state->value);
    LAUNCH(w->launcher, lookup_forward, args, row_cost(w, "embed", node->width));
}

static void backward(Walk *w, const PlanNode *node, NodeState *state)
{
    const EmbedNode *a = node->attributes;
    LookupArgs args = lookup_in(w, a->weight);
    args.dy = at(w, state->gradient);
    LAUNCH(w->launcher, lookup_backward, args, row_cost(w, "embed backward", node->width));
}

const Op op_embed = {"embed", members, sizeof(EmbedNode), .check = check, .forward = forward, .backward = backward};
