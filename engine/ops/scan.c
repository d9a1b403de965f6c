// h = a h + b from token to token, for each channel.
#include "engine/walk.h"

typedef struct {
    int a, b, within_documents;
} ScanNode;

static const Member members[] = {TENSOR(ScanNode, a), TENSOR(ScanNode, b), INT(ScanNode, within_documents, 0, 1), {0}};

static int check(const Checker *c, const PlanNode *node)
{
    const ScanNode *s = node->attributes;
    c->plan->reads_documents |= s->within_documents;
    return check_input(c, "b", s->b, node->width) < 0 ? -1 : check_input(c, "a", s->a, node->width);
}

static ScanArgs scan_of(Walk *w, const PlanNode *node, const NodeState *state)
{
    const ScanNode *s = node->attributes;
    return (ScanArgs){.tokens = w->tokens,
                      .seq = w->plan->seq,
                      .width = node->width,
                      .document_starts = s->within_documents ? w->inputs->document_starts : NULL,
                      .a = at(w, w->nodes[s->a].value),
                      .h = at(w, state->value)};
}

static void forward(Walk *w, const PlanNode *node, NodeState *state)
{
    const ScanNode *s = node->attributes;
    state->value = new_activation(w, node->width);
    ScanArgs args = scan_of(w, node, state);
    args.b = at(w, w->nodes[s->b].value);
    LAUNCH(w->launcher, scan_forward, args, row_cost(w, "scan", 3L * node->width));
}

static void backward(Walk *w, const PlanNode *node, NodeState *state)
{
    const ScanNode *s = node->attributes;
    Gradient da = next_gradient(w, s->a);
    Gradient db = next_gradient(w, s->b);
    ScanArgs args = scan_of(w, node, state);
    args.dh = at(w, state->gradient);
    args.da = at(w, da.sum);
    args.da_add = at(w, da.so_far);
    args.db = at(w, db.sum);
    args.db_add = at(w, db.so_far);
    int64_t tensors = 5 + (da.so_far != 0) + (db.so_far != 0);
    LAUNCH(w->launcher, scan_backward, args, row_cost(w, "scan backward", tensors * node->width));
}

const Op op_scan = {"scan", members, sizeof(ScanNode), .check = check, .forward = forward, .backward = backward};
