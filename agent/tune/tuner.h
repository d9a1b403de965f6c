// The tuner: proposals without an LLM. It keeps no state of its own, but learns from the history, the LLM's trials
// included, so a resumed run carries on where it was.
#pragma once

#include "agent/history.h"
#include "base/random.h"

// New values for a few settings of the best source, within their ranges. `refusals` is how many suggestions for this
// trial have been turned down; the more, the further afield it looks. Fails if nothing has a range.
int tuner_suggest(Proposal *out, const Situation *situation, int refusals, Random *random, Error *err);

// These two take up earlier trials again. The description starts with a title that ends in a colon, and proposals whose
// titles are in `refused` are passed over. False if none is due.
// A change of structure that lost narrowly, with other learning rates.
bool tuner_retune(Proposal *out, const Situation *situation, const char *refused);
// On a plateau: two near misses as one proposal.
bool tuner_combine(Proposal *out, const Situation *situation, const char *refused);

// Appends, for the LLM, what the tuner takes changes of the settings to be worth.
void tuner_describe(Buffer *out, const History *history);
