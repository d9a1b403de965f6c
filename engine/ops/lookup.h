#pragma once

#include "engine/walk.h"

// The arguments that every use of a table shares. The caller adds y or dy, and any gates.
LookupArgs lookup_in(const Walk *w, int table);
// The table that an embed node reads; 0 for any other node.
int embed_table(const PlanNode *node);
