// y = a weighted sum of tensors, and its norm if that is wanted too.
#include "engine/ops/lookup.h"
#include "engine/ops/norm.h"

// The first input that is the norm of an embedding, or 0. It is read from the table, which the cache can hold.
static int looked_up(const Walk *w, const PlanNode *node)
{
    for (int i = 0; i < node->term_count; i++) {
        const PlanNode *x = &w->plan->nodes[node->terms[i].x];
        if (x->op == OP_NORM && w->plan->nodes[x->x].op == OP_EMBED)
            return node->terms[i].x;
    }
    return 0;
}

static MixArgs terms_of(Walk *w, const PlanNode *node)
{
    MixArgs args = {.tokens = w->tokens, .width = node->width, .count = node->term_count};
    int normed = looked_up(w, node);
    if (normed) {
        LookupArgs lookup = lookup_in(w, w->plan->nodes[w->plan->nodes[normed].x].weight);
        args.table = lookup.table;
        args.ids = lookup.ids;
        args.row_scales = at(w, w->nodes[normed].kept[NORM_RSTD]);
    }
    for (int i = 0; i < node->term_count; i++) {
        const PlanTerm *term = &node->terms[i];
        const ParamState *weight = &w->params->states[term->weight];
        const void *x = term->x == normed ? args.table : at(w, w->nodes[term->x].value);
        args.terms[i] = (MixTerm){x, weight->master, (float)term->scale, .dweight = weight->gradient};
    }
    return args;
}

static bool repeats_a_tensor(const PlanNode *node, int term)
{
    for (int i = 0; i < term; i++)
        if (node->terms[i].x == node->terms[term].x)
            return true;
    return false;
}

static void forward(Walk *w, const PlanNode *node, NodeState *state)
{
    NodeState *normed = &w->nodes[state->normed];
    if (state->normed)
        normed->value = new_activation(w, node->width);
    if (!state->normed || state->readers > 1)
        state->value = new_activation(w, node->width);
    MixArgs args = terms_of(w, node);
    args.sum = at(w, state->value);
    args.normed = at(w, normed->value);
    int64_t passes = (state->value != 0) + (normed->value != 0) - (looked_up(w, node) != 0);
    for (int i = 0; i < node->term_count; i++)
        passes += !repeats_a_tensor(node, i);
    LAUNCH(w->launcher, mix_forward, args, row_cost(w, "mix", passes * node->width));
}

static void backward(Walk *w, const PlanNode *node, NodeState *state)
{
    Buf dnormed = w->nodes[state->normed].gradient;
    MixArgs args = terms_of(w, node);
    args.dsum = at(w, state->gradient);
    args.dnormed = at(w, dnormed);
    int64_t passes = (state->gradient != 0) + (dnormed != 0) - (looked_up(w, node) != 0);
    for (int i = 0; i < node->term_count; i++) {
        if (repeats_a_tensor(node, i))
            continue;
        Gradient dx = next_gradient(w, node->terms[i].x);
        args.terms[i].dx = at(w, dx.sum);
        args.terms[i].dx_add = at(w, dx.so_far);
        passes += dx.so_far ? 3 : 2;
    }
    LAUNCH(w->launcher, mix_backward, args, row_cost(w, "mix backward", passes * node->width));
}

const Op op_mix = {forward, backward};
