// y = on_result(x W^T) + add_to
#include "engine/formula.h"

typedef struct {
    int weight;
    PlanFormula *on_result;
} LinearNode;

static const Member members[] = {
    ID(LinearNode, weight),
    FORMULA(LinearNode, on_result),
    {0},
};

static int check(const Checker *c, const PlanNode *node)
{
    const LinearNode *a = node->attributes;
    if (check_weight(c, "matrix", a->weight, node->width, c->plan->nodes[node->x].width) < 0)
        return -1;
    return check_formula(c, a->on_result, (FormulaPlace){node->width, .own = {{"y", .needed = true}}});
}

static int64_t flops(const Plan *plan, const PlanNode *node)
{
    const LinearNode *a = node->attributes;
    return 6 * plan_elements(plan, a->weight);
}

enum { RAW };

static void forward(Walk *w, const PlanNode *node, NodeState *state)
{
    const LinearNode *a = node->attributes;
    Buf x = w->nodes[node->x].value, add = w->nodes[node->add_to].value;
    state->value = new_activation(w, node->width);
    Buf raw = state->kept[RAW] = a->on_result ? new_activation(w, node->width) : state->value;
    MatmulArgs project = matmul_forward(w, matrix_of(w, a->weight), x, raw, a->on_result ? 0 : add);
    FormulaSite site = {{{.buffer = raw}}, .result.buffer = state->value, .add.buffer = add};
    FormulaLaunch on_result;
    if (a->on_result) {
        on_result = formula_forward_launch(w, a->on_result, &site);
        project.formulas = &on_result.args;
        project.formula_count = 1;
        project.c_is_scratch = !w->backward;
    }
    launch_matmul(w->launcher, "linear", project);
}

static void backward(Walk *w, const PlanNode *node, NodeState *state)
{
    const LinearNode *a = node->attributes;
    Matrix matrix = matrix_of(w, a->weight);
    Buf x = w->nodes[node->x].value, dy = state->gradient;
    if (a->on_result) {
        dy = new_activation(w, node->width);
        FormulaSite site = {
            {{.buffer = state->kept[RAW]}}, .dresult.buffer = state->gradient, .down = {{.buffer = dy}}};
        formula_backward(w, a->on_result, &site, "linear formula backward");
    }
    launch_matmul(w->launcher, "linear dW", matmul_weight_gradient(w, matrix, dy, x));
    launch_matmul(w->launcher, "linear dx", matmul_input_gradient(w, matrix, dy, next_gradient(w, node->x)));
}

const Op op_linear = {"linear",       members,        sizeof(LinearNode), .reads_x = true,     .can_add = true,
                      .check = check, .flops = flops, .forward = forward, .backward = backward};
