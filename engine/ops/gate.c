#include "engine/ops/gate.h"

static GateArgs gate_of(Walk *w, int weight, int from, Buf gates)
{
    return (GateArgs){.tokens = w->tokens,
                      .width = w->plan->nodes[from].width,
                      .inputs = w->plan->params[weight].cols,
                      .groups = w->plan->params[weight].rows,
                      .scale = 2,
                      .x = at(w, w->nodes[from].value),
                      .weight = w->params->states[weight].master,
                      .dweight = w->params->states[weight].gradient,
                      .gates = at(w, gates)};
}

Buf gates_forward(Walk *w, int weight, int from)
{
    Buf gates = new_floats(w, w->plan->params[weight].rows);
    GateArgs args = gate_of(w, weight, from, gates);
    LAUNCH(w->launcher, gate_forward, args, row_cost(w, "gate", args.inputs));
    return gates;
}

void gates_backward(Walk *w, int weight, int from, Buf gates, Buf dgates)
{
    Buf dx = own_gradient(w, from);
    GateArgs args = gate_of(w, weight, from, gates);
    args.dgates = at(w, dgates);
    args.dx = at(w, dx);
    LAUNCH(w->launcher, gate_backward, args, row_cost(w, "gate backward", 3L * args.inputs));
}
