// Keeps the proposers' history up to date with the journal, and to the scores that compare.
#pragma once

#include "agent/history.h"
#include "records/tag_store.h"

// Gives each trial the figures of its training under the tag's present conditions, or marks it stale if it has none.
// Like history_add, it needs the history to itself.
void history_refresh(History *history, const Journal *journal, const Tag *tag);
// Adds the experiments that have got their verdicts since the last call, and refreshes.
void history_follow(History *history, TagStore *store);
