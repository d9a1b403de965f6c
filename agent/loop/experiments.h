// How a candidate becomes an experiment of a tag.
#pragma once

#include "agent/candidate.h"
#include "records/tag_store.h"

// The user's own source, and how the tag's sources are compiled.
typedef struct {
    Source source;
    CompileOptions compile;
    Digest dataset_hash;
    bool has_heldout, can_confine;
    Error why_unconfined;
    Candidate baseline; // its plan's hash and size, unless the tag is resumed
} TagBase;

// Knows the plans of the tag's experiments, but for number `except`.
Vetter experiments_vetter(const TagStore *store, const TagBase *base, int except);
// Puts a candidate on the best source, unless it is there already, and checks that its plan is still new.
int experiments_rebase(Candidate *candidate, const TagStore *store, const TagBase *base, int except, Error *err);
// A new experiment if `number` is -1, else that one on its new base.
int experiments_add(TagStore *store, const Candidate *candidate, int number, Error *err);
// store_catch_up, after writing damaged records again.
int experiments_catch_up(TagStore *store, const TagBase *base, Error *err);
