// y = x W^T + add_to
#include "engine/walk.h"

static void forward(Walk *w, const PlanNode *node, NodeState *state)
{
    Buf x = w->nodes[node->x].value, add = w->nodes[node->add_to].value;
    state->value = new_activation(w, node->width);
    launch_matmul(w->launcher, "linear", matmul_forward(w, matrix_of(w, node->weight), x, state->value, add));
}

static void backward(Walk *w, const PlanNode *node, NodeState *state)
{
    Matrix matrix = matrix_of(w, node->weight);
    Buf x = w->nodes[node->x].value, dy = state->gradient;
    launch_matmul(w->launcher, "linear dW", matmul_weight_gradient(w, matrix, dy, x));
    launch_matmul(w->launcher, "linear dx", matmul_input_gradient(w, matrix, dy, next_gradient(w, node->x)));
}

const Op op_linear = {forward, backward};
