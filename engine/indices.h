// Which row of a table each token reads. Every result for a token depends on that token and those before it in its row
// alone, which is what keeps lookups causal.
#pragma once

#include "plan/plan.h"

typedef struct {
    const int32_t *tokens; // [count], in rows of seq
    int64_t count;
    int seq, bos;
} TokenRows;

// The place in its row of the latest BOS up to each token, or 0.
void indices_document_starts(int32_t *starts, TokenRows text);
// `hash` counts from 0, and is 0 for a table that has only one.
void indices_choose(int32_t *ids, TokenRows text, const PlanParam *table, int hash);
// For an n-gram table with signs: the keys from which they are drawn.
void indices_sign_keys(int32_t *keys, TokenRows text, const PlanParam *table);
// The positions, stably sorted by their ids, which are below `rows`.
void indices_sort(int32_t *order, const int32_t *ids, int64_t count, int rows);
