// Drivers for the kernels that work a token at a time.
#include "base/memory.h"
#include "tests/backends/cases.h"

#include <stdlib.h>

// Skewed ids are like text's: a few take most positions, and many take none. The last id is always there.
int32_t *random_ids(Trial *trial, const Case *shape)
{
    int32_t *ids = xcalloc(shape->tokens, sizeof *ids);
    for (int t = 0; t < shape->tokens; t++)
        ids[t] = shape->vocab * pow(random_uniform(&trial->random), shape->skewed ? 12 : 1);
    ids[shape->tokens / 2] = shape->vocab - 1;
    return ids;
}

static GateArgs gate_inputs(Trial *trial, const Case *shape)
{
    GateArgs a = {.tokens = shape->tokens, .width = shape->width, .inputs = shape->inputs, .groups = shape->groups};
    a.scale = shape->scale < 0 ? 0 : shape->scale != 0 ? shape->scale : 2; // a negative one asks for raw gates
    a.x = activations(trial, "x", elements(shape), 1);
    a.weight = floats(trial, "weight", a.groups * a.inputs, -0.5F, 0.5F);
    return a;
}

// Further gates have fewer groups, and read the channels that follow.
static void chain_gates(GateArgs *gates, Trial *trial, const Case *shape)
{
    gates[0] = gate_inputs(trial, shape);
    for (int i = 1; i <= shape->more_tables; i++) {
        gates[i] = gates[i - 1];
        gates[i].groups--;
        gates[i].x = (const char *)gates[i].x + shape->inputs * trial->backend->traits.activation_bytes;
        gates[i].weight = floats(trial, "weight", gates[i].groups * shape->inputs, -0.5F, 0.5F);
        gates[i - 1].next = &gates[i];
    }
}

void drive_gate_forward(Trial *trial, const Case *shape)
{
    GateArgs gates[MAX_GATES_AT_ONCE];
    chain_gates(gates, trial, shape);
    for (GateArgs *a = gates; a <= gates + shape->more_tables; a++)
        a->gates = output(trial, "gates", FLOATS, a->tokens * a->groups, FP32);
    trial->backend->gate_forward(trial->backend, gates);
}

void drive_gate_backward(Trial *trial, const Case *shape)
{
    GateArgs gates[MAX_GATES_AT_ONCE];
    chain_gates(gates, trial, shape);
    int dx_width = shape->stride ? shape->stride : shape->width;
    int64_t count = (int64_t)shape->tokens * dx_width;
    char *dx = updated(trial, "dx", ACTIVATIONS, count, bell(trial, count, 0.25F), ROUNDED_ONCE);
    for (GateArgs *a = gates; a <= gates + shape->more_tables; a++) {
        a->dx_width = dx_width;
        a->replaces = (a - gates) % 2;
        a->parts = 1 + (int)(a - gates);
        a->gates = floats(trial, "gates", a->tokens * a->groups, 0, a->scale);
        a->dgates = floats(trial, "dgates", a->tokens * a->groups * a->parts, -4, 4);
        a->dweight = gradient(trial, "dweight", a->groups * a->inputs, FP32);
        a->dx = dx + ((const char *)a->x - (const char *)gates->x);
    }
    trial->backend->gate_backward(trial->backend, gates);
}

static int by_id_then_position(const void *left, const void *right, void *ids)
{
    int32_t a = *(const int32_t *)left, b = *(const int32_t *)right;
    int32_t difference = ((int32_t *)ids)[a] - ((int32_t *)ids)[b];
    return difference ? difference : a - b;
}

static LookupArgs lookup_inputs(Trial *trial, const Case *shape)
{
    LookupArgs a = {.tokens = shape->tokens, .width = shape->width, .groups = shape->groups};
    a.stride = shape->stride ? shape->stride : shape->width;
    a.more_hashes = shape->more_hashes;
    int64_t count = a.tokens * (a.more_hashes + 1);
    int32_t *ids = xcalloc(count, sizeof *ids), *order = xcalloc(count, sizeof *order);
    for (int64_t hash = 0, first = 0; first < count; hash++, first += a.tokens) {
        int32_t *own = random_ids(trial, shape);
        for (int t = 0; t < a.tokens; t++) {
            ids[first + t] = hash * shape->vocab + own[t];
            order[first + t] = t;
        }
        qsort_r(order + first, a.tokens, sizeof *order, by_id_then_position, own);
        free(own);
    }
    a.ids = input_bytes(trial, "ids", ids, count * sizeof *ids);
    a.order = input_bytes(trial, "order", order, count * sizeof *order);
    for (int64_t i = 0; i < count; i++) {
        int32_t row = shape->vocab * (a.more_hashes + 1) - 1 - ids[i];
        ids[i] = ids[i] % 3 == 1 ? row : ~row;
    }
    if (shape->skewed)
        a.places = input_bytes(trial, "places", ids, count * sizeof *ids);
    if (shape->signs)
        a.signs = input_bytes(trial, "signs", order, a.tokens * sizeof *order);
    free(ids);
    free(order);
    a.table = activations(trial, "table", (int64_t)shape->vocab * a.width, 1);
    if (a.groups)
        a.gates = floats(trial, "gates", a.tokens * a.groups, 0, 2);
    return a;
}

// With a stride, the tensor is the last channels of a wider one, as values are of qkv.
static char *last_channels(const Trial *trial, const LookupArgs *a, void *wide)
{
    return (char *)wide + (a->stride - a->width) * trial->backend->traits.activation_bytes;
}

const LookupArgs *take_lookup(LookupArgs *room, const MatmulArgs *p, Trial *trial, const Case *shape)
{
    if (!shape->vocab)
        return NULL;
    int heads = p->heads.kv_heads;
    Case values = {.tokens = p->m, heads * p->heads.head_dim, .groups = heads, .stride = p->n, .vocab = shape->vocab};
    *room = lookup_inputs(trial, &values);
    room->y = last_channels(trial, room, p->c);
    room->accumulate = true;
    return room;
}

void drive_lookup_forward(Trial *trial, const Case *shape)
{
    LookupArgs a = lookup_inputs(trial, shape);
    int64_t count = a.tokens * a.stride;
    a.accumulate = shape->add == ADD_IN_PLACE;
    float *before = a.accumulate || shape->stride ? bell(trial, count, 1) : NULL;
    a.y = last_channels(trial, &a, updated(trial, "y", ACTIVATIONS, count, before, ROUNDED_ONCE));
    LookupArgs more[MAX_LOOKUPS_AT_ONCE];
    for (int i = 0; i < shape->more_tables; i++) {
        Case other = *shape;
        other.more_hashes = i % 2;
        more[i] = lookup_inputs(trial, &other);
        more[i].y = a.y;
        more[i].accumulate = true;
        (i ? &more[i - 1] : &a)->next = &more[i];
    }
    trial->backend->lookup_forward(trial->backend, &a);
}

void drive_lookup_backward(Trial *trial, const Case *shape)
{
    LookupArgs a = lookup_inputs(trial, shape);
    int64_t count = a.tokens * a.stride;
    a.dy8.format = shape->format;
    a.dy = shape->format ? (char *)fp8_input(trial, "dy", &a.dy8, 30, count, bell(trial, count, 1)) + a.stride - a.width
                         : last_channels(trial, &a, activations(trial, "dy", count, 1));
    LookupArgs lookups[2 * MAX_LOOKUPS_AT_ONCE] = {a};
    for (int i = 0; i <= shape->more_tables; i++) {
        LookupArgs *own = &lookups[i];
        Case other = *shape;
        other.more_hashes = i % 2;
        if (i)
            *own = lookup_inputs(trial, &other);
        own->dy = a.dy;
        own->dy8 = a.dy8;
        own->replaces = i % 3 != 2;
        // The third adds to the first's table.
        own->dtable = i == 2 ? lookups->dtable : gradient(trial, "dtable", (int64_t)shape->vocab * a.width, FP32);
        if (a.gates)
            own->dgates = output(trial, "dgates", FLOATS, a.tokens * a.width / lookup_piece(own), FP32);
        own->next = i < shape->more_tables ? own + 1 : NULL;
    }
    trial->backend->lookup_backward(trial->backend, lookups);
}

void drive_loss(Trial *trial, const Case *shape)
{
    LossArgs a = {.tokens = shape->tokens, .vocab = shape->vocab, .softcap = shape->softcap};
    a.stride = shape->stride ? shape->stride : shape->vocab;
    a.gradient_scale = shape->no_gradient ? 0 : 1.0F / 3000;

    // Spread wide, so that the likeliest tokens weigh as much in the gradient as the target does.
    int64_t count = a.tokens * a.stride;
    float *logits =
        shape->level != 0 ? filled(count, shape->level) : bell(trial, count, shape->scale != 0 ? shape->scale : 5);
    for (int64_t i = 0; i < count; i++)
        logits[i] = i % a.stride < a.vocab ? logits[i] : 96;
    if (shape->format) {
        a.logits = spoilt(trial, "logits", count, logits);
        a.gradient8 = fp8_to_write(trial, shape->format);
        a.gradient = fp8_output(trial, "dlogits", a.gradient8, count, ROUNDED_TO_E5M2);
    } else if (shape->no_gradient) {
        a.logits = input(trial, "logits", ACTIVATIONS, count, logits);
    } else {
        a.logits = updated(trial, "dlogits", ACTIVATIONS, count, logits, ROUNDED_OFTEN);
    }
    int32_t *targets = random_ids(trial, shape);
    a.targets = input_bytes(trial, "targets", targets, a.tokens * sizeof *targets);
    free(targets);
    a.losses = output(trial, "losses", FLOATS, a.tokens, 5 * FP32); // the hardware's tanh has 11 bits
    trial->backend->loss(trial->backend, &a);
}
