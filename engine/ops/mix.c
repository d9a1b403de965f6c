// y = a weighted sum of tensors, and its norm if that is wanted too.
#include "engine/ops/lookup.h"
#include "engine/ops/norm.h"

typedef struct {
    int x, weight;
    double scale;
} PlanTerm;

typedef struct {
    int term_count;
    PlanTerm terms[MAX_MIX_TERMS];
} MixNode;

static const Member term_members[] = {
    TENSOR(PlanTerm, x), ID(PlanTerm, weight), NUMBER(PlanTerm, scale, -1e4, 1e4), {0}};
static const Member members[] = {
    LIST(MixNode, terms, MEMBER_OBJECTS, term_count, MAX_MIX_TERMS, term_members),
    {0},
};

static int check(const Checker *c, const PlanNode *node)
{
    const MixNode *a = node->attributes;
    if (a->term_count < 1)
        return fail(c->err, "it has no terms; give it 1 to %d", MAX_MIX_TERMS);
    for (int i = 0; i < a->term_count; i++) {
        const PlanTerm *term = &a->terms[i];
        if (check_input(c, "term", term->x, node->width) < 0 ||
            (term->weight && check_weight(c, "weight", term->weight, 1, 1) < 0))
            return -1;
    }
    return 0;
}

// The first input that is the norm of an embedding, or 0. It is read from the table, which the cache can hold.
static int looked_up(const Walk *w, const PlanNode *node)
{
    const MixNode *a = node->attributes;
    for (int i = 0; i < a->term_count; i++) {
        const PlanNode *x = &w->plan->nodes[a->terms[i].x];
        if (x->op == &op_norm && embed_table(&w->plan->nodes[x->x]))
            return a->terms[i].x;
    }
    return 0;
}

static MixArgs terms_of(Walk *w, const PlanNode *node)
{
    const MixNode *a = node->attributes;
    MixArgs args = {.tokens = w->tokens, .width = node->width, .count = a->term_count};
    int normed = looked_up(w, node);
    if (normed) {
        LookupArgs lookup = lookup_in(w, embed_table(&w->plan->nodes[w->plan->nodes[normed].x]));
        args.table = lookup.table;
        args.ids = lookup.ids;
        args.row_scales = at(w, w->nodes[normed].kept[NORM_RSTD]);
    }
    for (int i = 0; i < a->term_count; i++) {
        const PlanTerm *term = &a->terms[i];
        const ParamState *weight = &w->params->states[term->weight];
        const void *x = term->x == normed ? args.table : at(w, w->nodes[term->x].value);
        args.terms[i] = (MixTerm){x, weight->master, (float)term->scale, .dweight = weight->gradient};
    }
    return args;
}

static bool repeats_a_tensor(const PlanNode *node, int term)
{
    const MixNode *a = node->attributes;
    for (int i = 0; i < term; i++)
        if (a->terms[i].x == a->terms[term].x)
            return true;
    return false;
}

static int first_norm_of(const Plan *plan, int id)
{
    for (int later = id + 1; later <= plan->node_count; later++)
        if (plan->nodes[later].op == &op_norm && plan->nodes[later].x == id)
            return later;
    return 0;
}

static void forward(Walk *w, const PlanNode *node, NodeState *state)
{
    const MixNode *a = node->attributes;
    state->normed = first_norm_of(w->plan, (int)(node - w->plan->nodes));
    NodeState *normed = &w->nodes[state->normed];
    if (state->normed)
        normed->value = new_activation(w, node->width);
    if (!state->normed || state->readers > 1)
        state->value = new_activation(w, node->width);
    MixArgs args = terms_of(w, node);
    args.sum = at(w, state->value);
    args.normed = at(w, normed->value);
    int64_t passes = (state->value != 0) + (normed->value != 0) - (looked_up(w, node) != 0);
    for (int i = 0; i < a->term_count; i++)
        passes += !repeats_a_tensor(node, i);
    LAUNCH(w->launcher, mix_forward, args, row_cost(w, "mix", passes * node->width));
}

static void backward(Walk *w, const PlanNode *node, NodeState *state)
{
    const MixNode *a = node->attributes;
    Buf dnormed = w->nodes[state->normed].gradient;
    MixArgs args = terms_of(w, node);
    args.dsum = at(w, state->gradient);
    args.dnormed = at(w, dnormed);
    int64_t passes = (state->gradient != 0) + (dnormed != 0) - (looked_up(w, node) != 0);
    for (int i = 0; i < a->term_count; i++) {
        if (repeats_a_tensor(node, i))
            continue;
        Gradient dx = next_gradient(w, a->terms[i].x);
        args.terms[i].dx = at(w, dx.sum);
        args.terms[i].dx_add = at(w, dx.so_far);
        passes += dx.so_far ? 3 : 2;
    }
    LAUNCH(w->launcher, mix_backward, args, row_cost(w, "mix backward", passes * node->width));
}

const Op op_mix = {"mix", members, sizeof(MixNode), .check = check, .forward = forward, .backward = backward};
