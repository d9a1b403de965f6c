// The tuner: proposals without an LLM. It keeps no state of its own, but learns from the history, the LLM's trials
// included, so a resumed run carries on where it was.
#pragma once

#include "agent/history.h"
#include "base/random.h"

// New values within the ranges of config.h, for the best source. Fails if nothing has a range.
int tuner_suggest(Proposal *out, const Situation *situation, Random *random, Error *err);

// On a plateau: two near misses as one proposal. Its description starts with a title that ends in a colon, and pairs
// whose titles are in `refused` are passed over. False if none is due.
bool tuner_combine(Proposal *out, const Situation *situation, const char *refused);

// Appends, for the LLM, where the good trials lie in each range.
void tuner_describe(Buffer *out, const History *history);
