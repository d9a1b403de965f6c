// y = x W^T + add_to
#include "engine/walk.h"

typedef struct {
    int weight;
} LinearNode;

static const Member members[] = {
    ID(LinearNode, weight),
    {0},
};

static int check(const Checker *c, const PlanNode *node)
{
    const LinearNode *a = node->attributes;
    return check_weight(c, "matrix", a->weight, node->width, c->plan->nodes[node->x].width);
}

static int64_t flops(const Plan *plan, const PlanNode *node)
{
    const LinearNode *a = node->attributes;
    return 6 * plan_elements(plan, a->weight);
}

static void forward(Walk *w, const PlanNode *node, NodeState *state)
{
    const LinearNode *a = node->attributes;
    Buf x = w->nodes[node->x].value, add = w->nodes[node->add_to].value;
    state->value = new_activation(w, node->width);
    launch_matmul(w->launcher, "linear", matmul_forward(w, matrix_of(w, a->weight), x, state->value, add));
}

static void backward(Walk *w, const PlanNode *node, NodeState *state)
{
    const LinearNode *a = node->attributes;
    Matrix matrix = matrix_of(w, a->weight);
    Buf x = w->nodes[node->x].value, dy = state->gradient;
    launch_matmul(w->launcher, "linear dW", matmul_weight_gradient(w, matrix, dy, x));
    launch_matmul(w->launcher, "linear dx", matmul_input_gradient(w, matrix, dy, next_gradient(w, node->x)));
}

const Op op_linear = {"linear",       members,        sizeof(LinearNode), .reads_x = true,     .can_add = true,
                      .check = check, .flops = flops, .forward = forward, .backward = backward};
