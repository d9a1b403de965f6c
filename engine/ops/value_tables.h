// Tables whose rows are added to attention's values, each behind a gate for every head.
#pragma once

#include "engine/formula.h"
#include "engine/ops/fp8.h"
#include "engine/ops/gate.h"

enum { MAX_VALUE_TABLES = MAX_LOOKUPS_AT_ONCE };

typedef struct {
    int table, gate, gate_first;
} PlanValueTable;

// The gates read the node's x.
GateSource value_gate(const PlanNode *node, const PlanValueTable *table);

typedef struct {
    const PlanNode *node;
    const PlanValueTable *tables;
    int count;
    Buf *gates; // [count], which forward leaves for backward
} ValueTables;

void value_gates_forward(Walk *w, ValueTables values);
// After that: launches the matmul that makes v, and adds the rows to it.
void value_tables_forward(Walk *w, ValueTables values, View v, const char *label, MatmulArgs qkv);
void value_tables_backward(Walk *w, ValueTables values, View dv, Fp8Format format);
