// Keeps the proposers' history to the scores that compare.
#pragma once

#include "agent/history.h"
#include "records/journal.h"

// Gives each trial the figures of its training under the tag's present conditions, or marks it stale if it has none.
// Like history_add, it needs the history to itself.
void history_refresh(History *history, const Journal *journal, const Tag *tag);
