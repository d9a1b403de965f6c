// y = a weighted sum of tensors, and its norm if that is wanted too. A long sum is a chain of nodes, which the last
// of them computes whole.
#include "engine/ops/mix.h"

#include "engine/ops/fp8.h"
#include "engine/ops/lookup.h"
#include "engine/ops/norm.h"

enum { MAX_NODE_TERMS = 4 };

typedef struct {
    int x, weight;
    double scale;
} PlanTerm;

typedef struct {
    int term_count;
    PlanTerm terms[MAX_NODE_TERMS];
} MixNode;

static const Member term_members[] = {
    TENSOR(PlanTerm, x), ID(PlanTerm, weight), NUMBER(PlanTerm, scale, -1e4, 1e4), {0}};
static const Member members[] = {
    LIST(MixNode, terms, MEMBER_OBJECTS, term_count, MAX_NODE_TERMS, term_members),
    {0},
};

static int check(const Checker *c, const PlanNode *node)
{
    const MixNode *a = node->attributes;
    if (a->term_count < 1)
        return fail(c->err, "it has no terms; give it 1 to %d", MAX_NODE_TERMS);
    for (int i = 0; i < a->term_count; i++) {
        const PlanTerm *term = &a->terms[i];
        if (check_input(c, "term", term->x, node->width) < 0 ||
            (term->weight && check_weight(c, "weight", term->weight, 1, 1) < 0))
            return -1;
    }
    return 0;
}

// What one launch computes.
typedef struct {
    int width, count;
    PlanTerm terms[MAX_MIX_TERMS];
    int holders[MAX_MIX_TERMS]; // the node that each term is of
} Sum;

static int id_of(const Walk *w, const PlanNode *node)
{
    return (int)(node - w->plan->nodes);
}

static bool is_unit(const PlanTerm *term)
{
    return !term->weight && term->scale == 1;
}

// NOLINTNEXTLINE(misc-no-recursion): a chain has at most MAX_MIX_TERMS links
static Sum sum_of(const Walk *w, const PlanNode *node)
{
    const MixNode *a = node->attributes;
    const PlanNode *first = &w->plan->nodes[a->terms[0].x];
    bool continues = first->op == &op_mix && !w->nodes[a->terms[0].x].value;
    Sum sum = continues ? sum_of(w, first) : (Sum){.width = node->width};
    for (int i = continues; i < a->term_count; i++, sum.count++) {
        sum.terms[sum.count] = a->terms[i];
        sum.holders[sum.count] = id_of(w, node);
    }
    return sum;
}

bool read_by_one_mix(const Walk *w, const NodeState *state)
{
    return state->readers == 1 && w->plan->nodes[state->first_reader].op == &op_mix;
}

static bool is_link(const Walk *w, const PlanNode *node, const NodeState *state)
{
    if (!read_by_one_mix(w, state))
        return false;
    const MixNode *next = w->plan->nodes[state->first_reader].attributes;
    return next->terms[0].x == id_of(w, node) && is_unit(&next->terms[0]) && next->term_count > 1 &&
           sum_of(w, node).count + next->term_count - 1 <= MAX_MIX_TERMS;
}

// The table that a term is read from, or 0. The norm of an embedding is too, as the cache can hold its table.
static int table_of(const Walk *w, int x)
{
    const PlanNode *node = &w->plan->nodes[x];
    if (node->op == &op_norm && w->nodes[x].kept[NORM_RSTD])
        return embed_table(&w->plan->nodes[node->x]);
    return w->nodes[x].value ? 0 : embed_table(node);
}

// As MixTerm has it.
static int repeats(const Sum *sum, int term)
{
    for (int i = 0; i < term; i++)
        if (sum->terms[i].x == sum->terms[term].x)
            return i + 1;
    return 0;
}

// Counts in *passes the tensors that it reads. Those with no weight are left out unless `all`.
static MixArgs terms_of(Walk *w, const Sum *sum, bool all, int64_t *passes)
{
    MixArgs args = {.tokens = w->tokens, .width = sum->width, .count = sum->count};
    for (int i = 0; i < sum->count; i++) {
        const PlanTerm *term = &sum->terms[i];
        const ParamState *weight = &w->params->states[term->weight];
        MixTerm *out = &args.terms[i];
        *out = (MixTerm){NULL, weight->master, (float)term->scale, weight->gradient, .repeats = repeats(sum, i)};
        if (!all && !term->weight)
            continue;
        int table = table_of(w, term->x);
        if (table) {
            LookupArgs lookup = lookup_in(w, table);
            out->x = lookup.table;
            out->ids = lookup.ids;
            out->row_scales = at(w, w->nodes[term->x].kept[NORM_RSTD]);
        } else {
            out->x = at(w, w->nodes[term->x].value);
            *passes += !out->repeats;
        }
    }
    return args;
}

// `normed` may be NULL. The node before the last holder may have left its matmul.
static void sum_forward(Walk *w, const Sum *sum, Buf value, NodeState *normed, const char *label)
{
    int64_t passes = value != 0, count = w->tokens * sum->width;
    MixArgs args = terms_of(w, sum, true, &passes);
    args.sum = at(w, value);
    if (normed) {
        normed->by_mix = true;
        normed->value8 = normed->wants_value8 ? new_fp8_copy(w, count) : 0;
        args.copy = fp8_copy_of(w, normed->value8, FP8_E4M3, count);
        args.normed_channels = normed->value8 ? normed->channels_read : sum->width;
        normed->value = args.normed_channels ? new_activation(w, sum->width) : 0;
        args.normed = at(w, normed->value);
        passes += normed->value8 != 0;
    }
    launch_after_held(w, sum->holders[sum->count - 1] - 1, (MatmulNormArgs){.mix = &args},
                      row_cost(w, label, passes * sum->width + args.normed_channels));
}

// Whether the term's gradient is just the sum's.
static bool takes_dsum(const Walk *w, const Sum *sum, int term)
{
    for (int i = 0; i < sum->count; i++)
        if (i != term && sum->terms[i].x == sum->terms[term].x)
            return false;
    return is_unit(&sum->terms[term]) && !w->nodes[sum->terms[term].x].gradient;
}

// Whether this completes a gradient that is wanted in FP8.
static bool completes_gradient8(const Walk *w, const Sum *sum, int term)
{
    const NodeState *x = &w->nodes[sum->terms[term].x];
    return x->wants_gradient8 && x->first_reader == sum->holders[term];
}

// `norm` is the node that is the sum's norm, or 0.
static void sum_backward(Walk *w, const Sum *sum, Buf dsum, int norm, const char *label)
{
    const NodeState *normed = &w->nodes[norm];
    Buf dnormed = normed->gradient;
    int64_t passes = (dsum != 0) + (dnormed != 0), count = w->tokens * sum->width;
    MixArgs args = terms_of(w, sum, dnormed != 0, &passes);
    Buf whole = dnormed ? 0 : dsum, copy = 0; // the sum's whole gradient, once a buffer has it
    bool launches = false;
    for (int i = 0; i < sum->count; i++) {
        NodeState *x = &w->nodes[sum->terms[i].x];
        bool shares = takes_dsum(w, sum, i);
        if (args.terms[i].repeats)
            continue;
        if (shares && whole) {
            x->gradient = whole;
            continue;
        }
        Gradient dx = next_gradient(w, sum->terms[i].x);
        args.terms[i].dx = at(w, dx.sum);
        args.terms[i].dx_add = at(w, dx.so_far);
        passes += dx.so_far ? 2 : 1;
        launches = true;
        x->owns_gradient = !shares || sum->count == 1;
        whole = shares ? dx.sum : whole;
        if (!copy && completes_gradient8(w, sum, i)) {
            copy = x->gradient8 = new_fp8_copy(w, count);
            args.copied = i;
        }
    }
    if (!launches)
        return;
    args.dsum = at(w, dsum);
    args.dnormed = at(w, dnormed);
    args.dnormed_add = at(w, normed->gates_gradient);
    args.added_channels = normed->gates_gradient ? normed->gate_channels : 0;
    args.copy = fp8_copy_of(w, copy, FP8_E5M2, count);
    launch_after_held(w, norm, (MatmulNormArgs){.mix = &args, .backward = true},
                      row_cost(w, label, (passes + (copy != 0)) * sum->width + args.added_channels));
}

static Sum norm_as_sum(const Walk *w, const PlanNode *norm)
{
    return (Sum){norm->width, 1, {{norm->x, .scale = 1}}, {id_of(w, norm)}};
}

void mix_norm_forward(Walk *w, const PlanNode *norm)
{
    Sum sum = norm_as_sum(w, norm);
    sum_forward(w, &sum, 0, &w->nodes[id_of(w, norm)], "norm to fp8");
}

void mix_norm_backward(Walk *w, const PlanNode *norm)
{
    Sum sum = norm_as_sum(w, norm);
    sum_backward(w, &sum, 0, id_of(w, norm), "norm backward");
}

// Whether the backward pass reads the sum, in place of all of its terms. It needs those only for weights' gradients.
static bool is_read_back(const Sum *sum)
{
    for (int i = 0; i < sum->count; i++)
        if (sum->terms[i].weight)
            return false;
    return sum->count > MAX_NODE_TERMS;
}

static void forward(Walk *w, const PlanNode *node, NodeState *state)
{
    if (is_link(w, node, state))
        return;
    Sum sum = sum_of(w, node);
    state->normed = first_norm_of(w->plan, id_of(w, node));
    if (!state->normed || state->readers > 1 || (w->backward && is_read_back(&sum)))
        state->value = new_activation(w, node->width);
    sum_forward(w, &sum, state->value, state->normed ? &w->nodes[state->normed] : NULL,
                sum.count > MAX_NODE_TERMS ? "long mix" : "mix");
}

static void backward(Walk *w, const PlanNode *node, NodeState *state)
{
    if (is_link(w, node, state))
        return;
    Sum sum = sum_of(w, node);
    if (state->normed && is_read_back(&sum))
        mix_norm_backward(w, &w->plan->nodes[state->normed]);
    sum_backward(w, &sum, state->gradient, is_read_back(&sum) ? 0 : state->normed,
                 sum.count > MAX_NODE_TERMS ? "long mix backward" : "mix backward");
}

const Op op_mix = {"mix", members, sizeof(MixNode), .check = check, .forward = forward, .backward = backward};
