#include "engine/ops/value_tables.h"

#include "engine/ops/lookup.h"

#include <assert.h>

static_assert((int)MAX_VALUE_TABLES <= (int)MAX_GATES_AT_ONCE, "their gates are one launch");

GateSource value_gate(const PlanNode *node, const PlanValueTable *table)
{
    return (GateSource){.weight = table->gate, .from = node->x, .first = table->gate_first};
}

static LookupArgs gated_lookup(Walk *w, ValueTables values, int i, View v)
{
    LookupArgs args = lookup_in(w, values.tables[i].table);
    args.groups = w->plan->params[values.tables[i].gate].rows;
    args.stride = v.stride;
    args.gates = at(w, values.gates[i]);
    return args;
}

void value_gates_forward(Walk *w, ValueTables values)
{
    Gate gates[MAX_VALUE_TABLES];
    for (int i = 0; i < values.count; i++)
        gates[i] = (Gate){.source = value_gate(values.node, &values.tables[i])};
    if (values.count)
        gates_forward(w, gates, values.count);
    for (int i = 0; i < values.count; i++)
        values.gates[i] = gates[i].values;
}

static LookupArgs added_lookup(Walk *w, ValueTables values, int i, View v)
{
    LookupArgs args = gated_lookup(w, values, i, v);
    args.y = at_element(w, v.buffer, v.first);
    args.accumulate = true;
    return args;
}

void value_tables_forward(Walk *w, ValueTables values, View v, const char *label, MatmulArgs qkv)
{
    LookupArgs lookups[MAX_VALUE_TABLES] = {0};
    if (values.count == 1 && value_dim_of(&qkv.heads) == qkv.heads.head_dim) {
        lookups[0] = added_lookup(w, values, 0, v);
        qkv.lookup = lookups->more_hashes || lookups->signs ? NULL : lookups;
    }
    launch_matmul(w->launcher, label, qkv);
    if (qkv.lookup || !values.count)
        return;
    for (int i = 0; i < values.count; i++) {
        lookups[i] = added_lookup(w, values, i, v);
        lookups[i].next = i + 1 < values.count ? &lookups[i + 1] : NULL;
    }
    LAUNCH(w->launcher, lookup_forward, lookups[0], row_cost(w, "value tables", 2L * lookups[0].width));
}

void value_tables_backward(Walk *w, ValueTables values, View dv, Fp8Format format)
{
    if (!values.count)
        return;
    Gate gates[MAX_VALUE_TABLES];
    LookupArgs lookups[MAX_VALUE_TABLES] = {0};
    for (int i = 0; i < values.count; i++) {
        LookupArgs *lookup = &lookups[i];
        *lookup = gated_lookup(w, values, i, dv);
        int pieces = lookup->width / lookup_piece(lookup);
        gates[i] = (Gate){value_gate(values.node, &values.tables[i]), values.gates[i], new_floats(w, pieces),
                          pieces / lookup->groups};
        lookup->dy = format ? advance(fp8_bytes(w, dv.buffer), dv.first, 1) : at_element(w, dv.buffer, dv.first);
        lookup->dy8 = fp8_of(w, dv.buffer, format);
        lookup->dgates = at(w, gates[i].gradient);
        lookup->replaces = starts_gradient(w, values.node, values.tables[i].table);
        for (int earlier = 0; earlier < i; earlier++)
            lookup->replaces &= values.tables[earlier].table != values.tables[i].table;
        lookup->next = i + 1 < values.count ? lookup + 1 : NULL;
    }
    LAUNCH(w->launcher, lookup_backward, lookups[0], row_cost(w, "value tables backward", lookups[0].width));
    gates_backward(w, gates, values.count);
}
