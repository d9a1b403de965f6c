// The difference between two sources as a proposal, so that it can be carried over to a third.
#pragma once

#include "agent/proposal.h"

// Adds what turns `from` into `to`: a value for each setting that has a new one, and edits for the rest, each with as
// few lines around it as make it unique.
int difference_add(Proposal *proposal, const Source *from, const Source *to, Error *err);
