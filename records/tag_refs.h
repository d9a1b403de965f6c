// A tag's branch and its refs (docs/formats.md). None is ever taken from a commit that no other holds.
#pragma once

#include "records/tag_store.h"

// Fails if a tag that the journal does not know has a branch already.
int refs_check_free(TagStore *store, Error *err);
// Keeps a new commit from `git gc` until it has its experiment's ref, which must wait for the journal's line.
int refs_hold(TagStore *store, CommitId commit, Error *err);
// Lets go of that commit, or of all if NULL.
void refs_release(TagStore *store, const CommitId *commit);
// Gives an experiment's commit a second ref, before the experiment gets another commit.
int refs_keep_former(TagStore *store, const Experiment *experiment, Error *err);
int refs_set_experiment(TagStore *store, const Experiment *experiment, Error *err);
int refs_move_branch(TagStore *store, Error *err); // to the best
bool refs_branch_is_at_best(TagStore *store);
