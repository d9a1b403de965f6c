#pragma once

#include "engine/walk.h"

// The arguments that every use of a table shares. The caller adds y or dy, and any gates.
LookupArgs lookup_in(const Walk *w, int table);
// Whether the node is the first whose backward pass reaches the table, and so writes its new rows.
bool starts_gradient(const Walk *w, const PlanNode *node, int table);
// The table of an embed node whose result is one row as it is stored; 0 for any other node.
int embed_table(const PlanNode *node);
