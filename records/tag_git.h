// A tag in git (docs/formats.md). A commit says most of what the journal's line about it said, so a damaged line is
// written again from it. No ref is ever taken from a commit that no other holds.
#pragma once

#include "records/tag_store.h"

// Commits the source on `rev`, or on HEAD if that is NULL. `start` gives the protocol, the card and the dataset.
int commits_write_base(CommitId *out, TagStore *store, const Tag *start, const char *rev, const Source *written,
                       const Source *resolved, Error *err);
// Sets the experiment's commit.
int commits_write_experiment(TagStore *store, Experiment *experiment, const SourceForms *forms, Error *err);
#define PROBE_SUBJECT "probe: " // then the description, which so cannot pass for a line of records/auto_values.h
// Commits a probe's source, which must hold no AUTO, under a ref of its own.
int commits_write_probe(CommitId *out, TagStore *store, const Probe *probe, const Source *source, Error *err);
// Fills in how `source` differs from `parent`. The caller frees experiment->changes.
int commits_list_changes(TagStore *store, Experiment *experiment, const Source *parent, const Source *source,
                         Error *err);

// If the tag's start is lost. `now` is this run's, which must have the protocol, the card and the dataset of the base.
int commits_mend_start(TagStore *store, const Tag *now, Error *err);
// `source` is its commit's. Only compiling that tells the plan's hash and size.
int commits_mend_experiment(TagStore *store, int number, const Source *source, Digest plan_hash, PlanSize size,
                            Error *err);

// Fails if a tag that the journal does not know has a branch already.
int refs_check_free(TagStore *store, Error *err);
// A new commit has a ref of its own, against `git gc`, until this lets go of it, or of all if NULL.
void refs_release(TagStore *store, const CommitId *commit);
// Gives an experiment's commit a second ref, before the experiment gets another commit.
int refs_keep_former(TagStore *store, const Experiment *experiment, Error *err);
int refs_set_experiment(TagStore *store, const Experiment *experiment, Error *err);
int refs_move_branch(TagStore *store, Error *err); // to the best
bool refs_branch_is_at_best(TagStore *store);
