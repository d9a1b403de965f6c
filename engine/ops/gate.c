#include "engine/ops/gate.h"

#include "engine/formula.h"

int check_gates(const Checker *c, GateSource source, int count)
{
    int width = c->plan->nodes[source.from].width;
    if (source.first % 8 || source.first >= width)
        return fail(c->err, "a gate's inputs start at channel %d; use a multiple of 8 below %d", source.first, width);
    if (check_gate(c, source.weight, count, width - source.first) < 0)
        return -1;
    count = c->plan->params[source.weight].rows;
    return count <= MAX_GATES ? 0 : fail(c->err, "it has %d gates; the most is %d", count, MAX_GATES);
}

static GateArgs gate_of(Walk *w, GateSource source, Buf gates)
{
    return (GateArgs){.tokens = w->tokens,
                      .width = w->plan->nodes[source.from].width,
                      .inputs = w->plan->params[source.weight].cols,
                      .groups = w->plan->params[source.weight].rows,
                      .scale = source.raw ? 0 : 2,
                      .x = at_element(w, w->nodes[source.from].value, source.first),
                      .weight = w->params->states[source.weight].master,
                      .dweight = w->params->states[source.weight].gradient,
                      .gates = at(w, gates)};
}

int gates_channels(const Walk *w, GateSource source)
{
    return source.first + w->plan->params[source.weight].cols;
}

Buf gates_forward(Walk *w, GateSource source)
{
    Buf gates = new_floats(w, w->plan->params[source.weight].rows);
    GateArgs args = gate_of(w, source, gates);
    LAUNCH(w->launcher, gate_forward, args, row_cost(w, "gate", args.inputs));
    return gates;
}

void gates_backward(Walk *w, GateSource source, Buf gates, Buf dgates)
{
    GatesGradient dx = gradient_for_gates(w, source.from);
    GateArgs args = gate_of(w, source, gates);
    args.dgates = at(w, dgates);
    args.dx = at_element(w, dx.buffer, source.first);
    args.dx_width = dx.width;
    LAUNCH(w->launcher, gate_backward, args, row_cost(w, "gate backward", 3L * args.inputs));
}

// ---- Gates as a node. With no weight they are made of x's first channels, which a matmul has projected. ----

typedef struct {
    int weight, first, raw;
    PlanFormula unweighted; // from the check
} GatesNode;

static const Member members[] = {
    ID(GatesNode, weight),
    INT(GatesNode, first, 0, MAX_WIDTH),
    INT(GatesNode, raw, 0, 1),
    {0},
};

static GateSource source_of(const PlanNode *node)
{
    const GatesNode *a = node->attributes;
    return (GateSource){a->weight, node->x, a->first, a->raw};
}

static int check(const Checker *c, const PlanNode *node)
{
    GatesNode *a = node->attributes;
    if (node->width < 1 || node->width > MAX_GATES)
        return fail(c->err, "it has %d gates; use 1 to %d", node->width, MAX_GATES);
    if (a->weight)
        return check_gates(c, source_of(node), node->width);
    if (a->first || node->width > c->plan->nodes[node->x].width)
        return fail(c->err, "its weight is missing");
    a->unweighted.text = a->raw ? "x" : "2 * sigmoid(x)";
    return check_formula(c, &a->unweighted, (FormulaPlace){node->width, .own = {{.name = "x"}}, .fp32 = true});
}

static int64_t flops(const Plan *plan, const PlanNode *node)
{
    return 6 * plan_elements(plan, source_of(node).weight);
}

static Needs needs(const Walk *w, const PlanNode *node)
{
    GateSource source = source_of(node);
    return source.weight ? (Needs){.gate_channels = gates_channels(w, source)}
                         : (Needs){.channels = w->plan->nodes[node->x].width};
}

static View input_of(const Walk *w, const PlanNode *node, Buf buffer)
{
    return (View){buffer, .stride = w->plan->nodes[node->x].width};
}

static void forward(Walk *w, const PlanNode *node, NodeState *state)
{
    const GatesNode *a = node->attributes;
    state->value = a->weight ? gates_forward(w, source_of(node)) : new_floats(w, node->width);
    FormulaSite site = {{input_of(w, node, w->nodes[node->x].value)}, .result.buffer = state->value};
    if (!a->weight)
        formula_forward(w, &a->unweighted, &site, "gate");
}

static void backward(Walk *w, const PlanNode *node, NodeState *state)
{
    const GatesNode *a = node->attributes;
    if (a->weight) {
        gates_backward(w, source_of(node), state->value, state->gradient);
        return;
    }
    FormulaSite site = {{input_of(w, node, w->nodes[node->x].value)}, .dresult.buffer = state->gradient};
    site.down[0] = site.down_add[0] = input_of(w, node, own_gradient(w, node->x));
    formula_backward(w, &a->unweighted, &site, "gate backward");
}

const Op op_gates = {"gates",        members,        sizeof(GatesNode), .reads_x = true,    .narrow = true,
                     .check = check, .flops = flops, .needs = needs,    .forward = forward, .backward = backward};
