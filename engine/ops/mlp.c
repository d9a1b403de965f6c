// y = activation(x Wup^T) Wdown^T + add_to. Plain relu^2, with a constant threshold or none, runs in the matmuls'
// epilogues, and only its result is kept, as its derivative is 2 sqrt of that. Any other is a formula that follows the
// matmuls, and its input is kept too.
#include "engine/formula.h"
#include "engine/ops/projection.h"
#include "plan/formula_forms.h"

typedef struct {
    int weight, out_weight;
    PlanFormula *activation_formula; // NULL is relu^2
    int gated;                       // the second matrix has the id after `weight`
    // Found by the check:
    bool is_relu2;
    float threshold;
} MlpNode;

static const Member members[] = {
    ID(MlpNode, weight), ID(MlpNode, out_weight), FORMULA(MlpNode, activation_formula), INT(MlpNode, gated, 0, 1), {0},
};

static int check(const Checker *c, const PlanNode *node)
{
    MlpNode *a = node->attributes;
    int input_width = c->plan->nodes[node->x].width;
    if (check_weight(c, "first matrix", a->weight, ANY, input_width) < 0)
        return -1;
    int hidden = c->plan->params[a->weight].rows, multiple = a->gated ? 16 : 8;
    if (hidden % multiple || hidden > MAX_HIDDEN)
        return fail(c->err, "hidden width %d is not supported; use a multiple of %d up to %d", hidden, multiple,
                    MAX_HIDDEN);
    if (a->gated && check_weight(c, "linear matrix", a->weight + 1, hidden, input_width) < 0)
        return -1;
    check_join(c, a->weight, 2 * a->gated);
    if (a->gated && !a->activation_formula)
        return fail(c->err, "it is gated, and has no activation");
    FormulaPlace place = {hidden, .own = {{"x", .needed = true}, {a->gated ? "y" : NULL, .needed = a->gated}}};
    if (check_formula(c, a->activation_formula, place) < 0)
        return -1;
    a->is_relu2 =
        !a->activation_formula || (!a->gated && formula_is_relu2(c->plan, a->activation_formula, &a->threshold));
    return check_weight(c, "second matrix", a->out_weight, node->width, hidden);
}

static int64_t flops(const Plan *plan, const PlanNode *node)
{
    const MlpNode *a = node->attributes;
    return 6 * ((1 + a->gated) * plan_elements(plan, a->weight) + plan_elements(plan, a->out_weight));
}

enum { HIDDEN, RAW };

// A gated MLP's two matrices form one.
static Matrix up_matrix(const Walk *w, const PlanNode *node)
{
    const MlpNode *a = node->attributes;
    Matrix up = matrix_of(w, a->weight);
    up.rows *= 1 + a->gated;
    return up;
}

// The halves of a gated MLP's raw hidden layer, or of its gradient.
static void view_halves(View views[2], const Walk *w, const PlanNode *node, Buf raw)
{
    const MlpNode *a = node->attributes;
    for (int half = 0; half <= a->gated; half++)
        views[half] = (View){raw, (int64_t)half * matrix_of(w, a->weight).rows, up_matrix(w, node).rows};
}

static Matrix down_matrix(const Walk *w, const PlanNode *node)
{
    return matrix_of(w, ((const MlpNode *)node->attributes)->out_weight);
}

static Needs needs(const Walk *w, const PlanNode *node)
{
    Matrix up = up_matrix(w, node), down = down_matrix(w, node);
    return fp8_suits(w, up) && fp8_suits(w, down) ? (Needs){.x_fp8 = true, .dy_fp8 = true, .fp8_weights = {up, down}}
                                                  : (Needs){.channels = up.cols};
}

static Projection up_of(Walk *w, const PlanNode *node)
{
    return (Projection){up_matrix(w, node), fp8_weights(w, node, 0)};
}

static Projection down_of(Walk *w, const PlanNode *node)
{
    return (Projection){down_matrix(w, node), fp8_weights(w, node, 1)};
}

// Gives the matmul's result a new buffer, in that format.
static Operand into_new(Walk *w, MatmulArgs *matmul, Fp8Format format)
{
    Buf buffer = format ? new_fp8(w, matmul->m * matmul->n) : new_activation(w, matmul->n);
    matmul->c = format ? fp8_bytes(w, buffer) : at(w, buffer);
    matmul->c8 = fp8_of(w, buffer, format);
    return (Operand){buffer, .format = format};
}

// Has the matmul run the formula, which writes `wide`, and gives that in the format.
static Operand with_formula(Walk *w, MatmulArgs *matmul, const FormulaLaunch *formula, View wide, Fp8Format format)
{
    matmul->formulas = &formula->args;
    matmul->formula_count = 1;
    if (!format)
        return (Operand){.buffer = wide.buffer};
    Buf buffer = new_fp8(w, w->tokens * wide.stride);
    matmul->narrowed = (QuantiseArgs){w->tokens, (int)wide.stride, at(w, wide.buffer),
                                      .y = {fp8_bytes(w, buffer), .fp8 = fp8_of(w, buffer, format)}};
    return (Operand){buffer, .format = format};
}

// Makes the hidden layer, in new buffers.
static void make_hidden(Walk *w, const PlanNode *node, NodeState *state, const char *label)
{
    const MlpNode *a = node->attributes;
    Projection up = up_of(w, node);
    Fp8Format format = up.fp8 ? FP8_E4M3 : FP8_NONE;
    MatmulArgs matmul = project(w, up, projected_value(w, up, node->x));
    FormulaLaunch activation;
    if (a->is_relu2) {
        matmul.epilogue = EPILOGUE_RELU2;
        matmul.threshold = a->threshold;
        state->kept[HIDDEN] = into_new(w, &matmul, format).buffer;
    } else {
        int hidden = matrix_of(w, a->weight).rows;
        FormulaSite site = {.result = {new_activation(w, hidden), .stride = hidden}};
        state->kept[RAW] = into_new(w, &matmul, FP8_NONE).buffer;
        view_halves(site.own, w, node, state->kept[RAW]);
        activation = formula_forward_launch(w, a->activation_formula, &site);
        matmul.c_is_scratch = !w->backward;
        state->kept[HIDDEN] = with_formula(w, &matmul, &activation, site.result, format).buffer;
    }
    launch_matmul(w->launcher, label, matmul);
}

static void forward(Walk *w, const PlanNode *node, NodeState *state)
{
    Projection down = down_of(w, node);
    make_hidden(w, node, state, LABEL(down, "mlp up"));
    project_value(w, node, down, projected_own(down, state->kept[HIDDEN]), LABEL(down, "mlp down"));
}

// Takes dy back through the second matrix and the activation.
static Operand raw_gradient(Walk *w, const PlanNode *node, const NodeState *state, Operand dy)
{
    const MlpNode *a = node->attributes;
    Projection down = down_of(w, node);
    MatmulArgs matmul = project_back(w, down, dy);
    FormulaLaunch activation;
    Operand hidden = projected_own(down, state->kept[HIDDEN]),
            draw = into_new(w, &matmul, a->is_relu2 ? dy.format : FP8_NONE);
    if (a->is_relu2) {
        matmul.epilogue = EPILOGUE_RELU2_BACKWARD;
        matmul.activated = down.fp8 ? fp8_bytes(w, hidden.buffer) : at(w, hidden.buffer);
        matmul.activated8 = fp8_of(w, hidden.buffer, hidden.format);
    } else {
        FormulaSite site = {.dresult.buffer = draw.buffer};
        view_halves(site.own, w, node, state->kept[RAW]);
        view_halves(site.down, w, node, a->gated ? new_activation(w, 2 * matmul.n) : draw.buffer);
        activation = formula_backward_launch(w, a->activation_formula, &site);
        matmul.c_is_scratch = a->gated;
        draw = with_formula(w, &matmul, &activation, site.down[0], dy.format);
    }
    launch_matmul(w->launcher, LABEL(down, "mlp down dx"), matmul);
    return draw;
}

static void backward(Walk *w, const PlanNode *node, NodeState *state)
{
    Projection up = up_of(w, node), down = down_of(w, node);
    if (w->plan->recompute)
        make_hidden(w, node, state, LABEL(up, "mlp up again"));
    Operand dy = projected_gradient(w, down, node);
    project_weights(w, down, dy, projected_own(down, state->kept[HIDDEN]), LABEL(down, "mlp down dW"));
    Operand draw = raw_gradient(w, node, state, dy);
    project_weights(w, up, draw, projected_value(w, up, node->x), LABEL(up, "mlp up dW"));
    project_gradient(w, node, up, draw, LABEL(up, "mlp up dx"));
}

const Op op_mlp = {"mlp",          members,        sizeof(MlpNode), .reads_x = true,    .can_add = true,
                   .check = check, .flops = flops, .needs = needs,  .forward = forward, .backward = backward};
