#include "engine/walk.h"

#include "base/memory.h"
#include "engine/gauge.h"
#include "plan/head_program.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/param.h>

Buf new_bytes(Walk *w, size_t bytes)
{
    if (!w->base)
        arena_add(w->arena, bytes);
    w->buffer_count++;
    assert(w->buffer_count <= w->arena->count && bytes <= w->arena->buffers[w->buffer_count - 1].bytes);
    return w->buffer_count;
}

Buf new_activation(Walk *w, int64_t width)
{
    return new_bytes(w, (size_t)(w->tokens * width) * w->traits.activation_bytes);
}

Buf new_floats(Walk *w, int64_t width)
{
    return new_bytes(w, (size_t)(w->tokens * width) * sizeof(float));
}

void *at(Walk *w, Buf buffer)
{
    if (buffer && !w->base)
        arena_touch(w->arena, buffer, w->launcher->count + 1);
    return buffer && w->base ? w->base + w->arena->buffers[buffer - 1].offset : NULL;
}

void *at_element(Walk *w, Buf buffer, int64_t first)
{
    return advance(at(w, buffer), first, w->traits.activation_bytes);
}

Gradient next_gradient(Walk *w, int node)
{
    const PlanNode *of = &w->plan->nodes[node];
    assert(!w->nodes[node].held.label);
    Gradient gradient = {(of->op->narrow ? new_floats : new_activation)(w, of->width), w->nodes[node].gradient};
    w->nodes[node].gradient = gradient.sum;
    w->nodes[node].gradient8 = 0;
    w->nodes[node].owns_gradient = true;
    return gradient;
}

Buf own_gradient(Walk *w, int node)
{
    w->nodes[node].gradient8 = 0;
    if (w->nodes[node].owns_gradient)
        return w->nodes[node].gradient;
    int width = w->plan->nodes[node].width;
    Gradient gradient = next_gradient(w, node);
    // With no gradient yet, 0 times the value makes the zeros.
    MixTerm term = {at(w, gradient.so_far ? gradient.so_far : w->nodes[node].value), .scale = gradient.so_far ? 1 : 0};
    MixArgs args = {w->tokens, width, 1, {term}, .sum = at(w, gradient.sum)};
    LAUNCH(w->launcher, mix_forward, args, row_cost(w, "gradient copy", 2L * width));
    return gradient.sum;
}

bool gates_add_apart(const NodeState *state)
{
    return state->by_mix && state->first_wide_reader;
}

GatesGradient gradient_for_gates(Walk *w, int node, int channels)
{
    NodeState *state = &w->nodes[node];
    if (!gates_add_apart(state))
        return (GatesGradient){own_gradient(w, node), .width = w->plan->nodes[node].width};
    if (!state->gates_gradient && channels == state->gate_channels)
        return (GatesGradient){state->gates_gradient = new_activation(w, channels), channels, .is_new = true};
    if (!state->gates_gradient) {
        Cost cost = row_cost(w, "gate backward", state->gate_channels);
        void *zeros = at(w, state->gates_gradient = new_activation(w, state->gate_channels));
        Backend *backend = w->launcher->backend;
        if (backend && !backend->surveying)
            backend->zero(backend, zeros, (size_t)cost.bytes);
        launch_done(w->launcher, cost);
    }
    return (GatesGradient){state->gates_gradient, .width = state->gate_channels};
}

void launch_after_held(Walk *w, int node, MatmulNormArgs args, Cost cost)
{
    HeldMatmul held = w->nodes[node].held;
    w->nodes[node].held = (HeldMatmul){0};
    for (size_t i = 0; i < COUNT_OF(held.buffers); i++)
        at(w, held.buffers[i]);
    args.matmul = held.matmul;
    launch_norm(w->launcher, held.label, args, cost);
}

Cost row_cost(const Walk *w, const char *label, int64_t elements)
{
    return (Cost){label, .bytes = (double)(w->tokens * elements) * (double)w->traits.activation_bytes};
}

Matrix matrix_of(const Walk *w, int param)
{
    return (Matrix){param, w->plan->params[param].rows, w->plan->params[param].cols};
}

MatmulArgs matmul_forward(Walk *w, Matrix matrix, Buf x, Buf y, Buf add)
{
    const void *weight = w->params->states[matrix.param].working;
    return (MatmulArgs){w->tokens,     matrix.rows,       matrix.cols,
                        .a = at(w, x), .b = weight,       .b_transposed = true,
                        .c = at(w, y), .add = at(w, add), .add_scale = 1};
}

MatmulArgs matmul_input_gradient(Walk *w, Matrix matrix, Buf dy, Gradient dx)
{
    const void *weight = w->params->states[matrix.param].working;
    return (MatmulArgs){w->tokens,
                        matrix.cols,
                        matrix.rows,
                        .a = at(w, dy),
                        .b = weight,
                        .c = at(w, dx.sum),
                        .add = at(w, dx.so_far),
                        .add_scale = 1};
}

MatmulArgs matmul_weight_gradient(Walk *w, Matrix matrix, Buf dy, Buf x)
{
    float *gradient = w->params->states[matrix.param].gradient;
    return (MatmulArgs){matrix.rows,   matrix.cols,   w->tokens,      .a = at(w, dy),  .a_transposed = true,
                        .b = at(w, x), .c = gradient, .c_fp32 = true, .add = gradient, .add_scale = 1};
}

void pass_gradient(Walk *w, int node, Buf part)
{
    if (!w->nodes[node].gradient) {
        w->nodes[node].gradient = part;
        return;
    }
    int width = w->plan->nodes[node].width;
    Gradient gradient = next_gradient(w, node);
    MixArgs args = {w->tokens,
                    width,
                    2,
                    {{at(w, part), .scale = 1}, {at(w, gradient.so_far), .scale = 1}},
                    .sum = at(w, gradient.sum)};
    LAUNCH(w->launcher, mix_forward, args, row_cost(w, "gradient sum", 3L * width));
}

// The arena was planned without the gauge, so a value counts only while some launch of the walk still holds its memory.
static void show_value(Walk *w, int node)
{
    Buf value = w->nodes[node].value;
    if (value && w->arena->buffers[value - 1].last_use >= w->launcher->count)
        gauge_activation(w->gauge, node, at(w, value), w->tokens);
}

// Tells each node what its readers need of it.
static void find_readers(Walk *w)
{
    const Plan *plan = w->plan;
    for (int id = plan->node_count; id >= 1; id--) {
        const PlanNode *node = &plan->nodes[id];
        Needs needs = node->op->needs ? node->op->needs(w, node) : (Needs){.channels = plan->nodes[node->x].width};
        w->nodes[id].is_scored |= head_is_scored(node);
        w->nodes[id].wants_gradient8 = needs.dy_fp8;
        w->nodes[node->x].wants_value8 |= needs.x_fp8;
        int uses_of_x = 0;
        for (int i = 0; i < node->input_count; i++) {
            NodeState *input = &w->nodes[node->inputs[i]];
            bool only_as_x = node->inputs[i] == node->x && uses_of_x++ == 0;
            int channels = only_as_x ? needs.channels : plan->nodes[node->inputs[i]].width;
            input->gate_channels = MAX(input->gate_channels, only_as_x ? roundup(needs.gate_channels, 8) : 0);
            input->channels_read = MAX(input->channels_read, MAX(channels, input->gate_channels));
            if (channels || needs.x_fp8)
                input->first_wide_reader = id;
            input->readers++;
            input->first_reader = id;
            input->is_scored |= w->nodes[id].is_scored;
        }
    }
}

void walk_run(Walk *w)
{
    const Plan *plan = w->plan;
    w->tokens = w->inputs->tokens;
    w->buffer_count = 0;
    w->has_weights8 = false;
    w->nodes = xcalloc((size_t)plan->node_count + 1, sizeof *w->nodes);
    find_readers(w);
    for (int id = 1; id <= plan->node_count; id++) {
        bool follows_held = w->nodes[id - 1].held.label != NULL;
        if (w->backward || w->nodes[id].is_scored)
            plan->nodes[id].op->forward(w, &plan->nodes[id], &w->nodes[id]);
        assert(!w->nodes[id - 1].held.label);
        if (w->gauge && follows_held)
            show_value(w, id - 1);
        if (w->gauge && !w->nodes[id].held.label)
            show_value(w, id);
    }
    for (int id = plan->node_count; w->backward && id >= 1; id--) {
        const PlanNode *node = &plan->nodes[id];
        if (node->add_to)
            pass_gradient(w, node->add_to, w->nodes[id].gradient);
        node->op->backward(w, node, &w->nodes[id]);
        if (w->reduction)
            reduction_advance(w->reduction, id);
    }
    free(w->nodes);
    w->nodes = NULL;
}
