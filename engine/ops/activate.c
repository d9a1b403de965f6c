// y = activation(x) * other, where `other` may be absent: unary and mul.
#include "engine/ops/activate.h"

typedef struct {
    int other;
    ActivationKind activation;
} ActivateNode;

const char *const activation_words[] = {"relu2", "gelu", "silu", "relu", "sigmoid", "tanh", "identity", NULL};
static const Member members[] = {
    TENSOR(ActivateNode, other),
    WORD(ActivateNode, activation, activation_words),
    {0},
};

static int check(const Checker *c, const PlanNode *node)
{
    const ActivateNode *a = node->attributes;
    return a->other ? check_input(c, "second input", a->other, node->width) : 0;
}

static ActivateArgs activation_of(Walk *w, const PlanNode *node)
{
    const ActivateNode *a = node->attributes;
    return (ActivateArgs){w->tokens,
                          node->width,
                          node->width,
                          a->activation,
                          at(w, w->nodes[node->x].value),
                          .factor = at(w, w->nodes[a->other].value)};
}

static void forward(Walk *w, const PlanNode *node, NodeState *state)
{
    const ActivateNode *a = node->attributes;
    state->value = new_activation(w, node->width);
    ActivateArgs args = activation_of(w, node);
    args.y = at(w, state->value);
    LAUNCH(w->launcher, activate_forward, args,
           row_cost(w, "unfused unary or mul", (a->other ? 3L : 2L) * node->width));
}

static void backward(Walk *w, const PlanNode *node, NodeState *state)
{
    const ActivateNode *a = node->attributes;
    Gradient dx = next_gradient(w, node->x);
    Buf dother = a->other ? new_activation(w, node->width) : 0;
    ActivateArgs args = activation_of(w, node);
    args.dy = at(w, state->gradient);
    args.dx = at(w, dx.sum);
    args.dx_add = at(w, dx.so_far);
    args.dfactor = at(w, dother);
    int64_t passes = 3 + (dx.so_far != 0) + 2 * (dother != 0);
    LAUNCH(w->launcher, activate_backward, args, row_cost(w, "unfused unary or mul backward", passes * node->width));
    if (dother)
        pass_gradient(w, a->other, dother);
}

const Op op_activate = {"activate",          members,        sizeof(ActivateNode), .reads_x = true,
                        .keeps_width = true, .check = check, .forward = forward,   .backward = backward};
