// y = the table's row for each token, or the one that its index chooses.
#include "engine/ops/lookup.h"
#include "engine/ops/mix.h"

#include <assert.h>

static_assert((int)MAX_HASHES <= (int)MAX_LOOKUP_HASHES, "the kernels take any table");

extern const Op op_embed;

typedef struct {
    int weight;
    bool is_plain; // found by the check: its result is one row as it is stored
} EmbedNode;

enum { SENT }; // the gradient, once a launch has taken it to the table

static const Member members[] = {
    ID(EmbedNode, weight),
    {0},
};

static int check(const Checker *c, const PlanNode *node)
{
    EmbedNode *a = node->attributes;
    if (check_table(c, "table", a->weight, node->width) < 0)
        return -1;
    const TableIndex *by = &c->plan->params[a->weight].by;
    a->is_plain = !by->more_hashes && !by->signs;
    return 0;
}

int embed_table(const PlanNode *node)
{
    const EmbedNode *a = node->attributes;
    return node->op == &op_embed && a->is_plain ? a->weight : 0;
}

LookupArgs lookup_in(const Walk *w, int table)
{
    const PlanParam *param = &w->plan->params[table];
    int width = param->cols * (param->by.more_hashes + 1);
    return (LookupArgs){.tokens = w->tokens,
                        .width = width,
                        .more_hashes = param->by.more_hashes,
                        .stride = width,
                        .signs = w->inputs->lookups[table].signs,
                        .ids = w->inputs->lookups[table].ids,
                        .order = w->inputs->lookups[table].order,
                        .table = w->params->states[table].working,
                        .dtable = w->params->states[table].gradient,
                        .places = w->inputs->lookups[table].places};
}

bool starts_gradient(const Walk *w, const PlanNode *node, int table)
{
    return node == &w->plan->nodes[w->plan->params[table].last_node];
}

static void forward(Walk *w, const PlanNode *node, NodeState *state)
{
    const EmbedNode *a = node->attributes;
    if (a->is_plain && read_by_one_mix(w, state))
        return;
    state->value = new_activation(w, node->width);
    LookupArgs args = lookup_in(w, a->weight);
    args.y = at(w, state->value);
    LAUNCH(w->launcher, lookup_forward, args, row_cost(w, "embed", node->width));
}

// The embeddings just before this one have their whole gradients too, and so go in the same launch.
static void backward(Walk *w, const PlanNode *node, NodeState *state)
{
    LookupArgs lookups[MAX_LOOKUPS_AT_ONCE] = {0};
    int count = 0, width = node->width;
    for (; count < MAX_LOOKUPS_AT_ONCE && node->op == &op_embed && node->width == width && !state->kept[SENT];
         count++, node--, state--) {
        const EmbedNode *a = node->attributes;
        lookups[count] = lookup_in(w, a->weight);
        lookups[count].dy = at(w, state->kept[SENT] = state->gradient);
        lookups[count].replaces = starts_gradient(w, node, a->weight);
        if (count)
            lookups[count - 1].next = &lookups[count];
    }
    if (count)
        LAUNCH(w->launcher, lookup_backward, lookups[0], row_cost(w, "embed backward", (int64_t)count * width));
}

const Op op_embed = {"embed", members, sizeof(EmbedNode), .check = check, .forward = forward, .backward = backward};
