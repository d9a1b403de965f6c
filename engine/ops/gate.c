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

void gates_forward(Walk *w, Gate *gates, int count)
{
    GateArgs args[MAX_GATES_AT_ONCE] = {0};
    int inputs = 0;
    for (int i = 0; i < count; i++) {
        gates[i].values = new_floats(w, w->plan->params[gates[i].source.weight].rows);
        args[i] = gate_of(w, gates[i].source, gates[i].values);
        args[i].next = i + 1 < count ? &args[i + 1] : NULL;
        inputs += args[i].inputs;
    }
    LAUNCH(w->launcher, gate_forward, args[0], row_cost(w, "gate", inputs));
}

// How many of them, from the first on, add to no gradient that another does.
static int count_apart(const Walk *w, const Gate *gates, int count)
{
    for (int i = 1; i < count; i++) {
        for (int earlier = 0; earlier < i; earlier++) {
            GateSource a = gates[earlier].source, b = gates[i].source;
            if (a.weight == b.weight || (a.first < gates_channels(w, b) && b.first < gates_channels(w, a)))
                return i;
        }
    }
    return count;
}

void gates_backward(Walk *w, const Gate *gates, int count)
{
    for (int taken = 0; count > 0; gates += taken, count -= taken) {
        taken = count_apart(w, gates, count);
        int inputs = 0;
        for (int i = 0; i < taken; i++)
            inputs += w->plan->params[gates[i].source.weight].cols;
        GatesGradient dx = gradient_for_gates(w, gates->source.from, inputs);
        GateArgs args[MAX_GATES_AT_ONCE] = {0};
        for (int i = 0; i < taken; i++) {
            args[i] = gate_of(w, gates[i].source, gates[i].values);
            args[i].dgates = at(w, gates[i].gradient);
            args[i].parts = gates[i].parts;
            args[i].dx = at_element(w, dx.buffer, gates[i].source.first);
            args[i].dx_width = dx.width;
            args[i].replaces = dx.is_new;
            args[i].next = i + 1 < taken ? &args[i + 1] : NULL;
        }
        LAUNCH(w->launcher, gate_backward, args[0], row_cost(w, "gate backward", 3L * inputs));
    }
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
    if (a->weight) {
        Gate gate = {.source = source_of(node)};
        gates_forward(w, &gate, 1);
        state->value = gate.values;
        return;
    }
    state->value = new_floats(w, node->width);
    FormulaSite site = {{input_of(w, node, w->nodes[node->x].value)}, .result.buffer = state->value};
    formula_forward(w, &a->unweighted, &site, "gate");
}

static void backward(Walk *w, const PlanNode *node, NodeState *state)
{
    const GatesNode *a = node->attributes;
    if (a->weight) {
        gates_backward(w, &(Gate){source_of(node), state->value, state->gradient, .parts = 1}, 1);
        return;
    }
    FormulaSite site = {{input_of(w, node, w->nodes[node->x].value)}, .dresult.buffer = state->gradient};
    site.down[0] = site.down_add[0] = input_of(w, node, own_gradient(w, node->x));
    formula_backward(w, &a->unweighted, &site, "gate backward");
}

const Op op_gates = {"gates",        members,        sizeof(GatesNode), .reads_x = true,    .narrow = true,
                     .check = check, .flops = flops, .needs = needs,    .forward = forward, .backward = backward};
