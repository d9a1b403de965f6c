// A tag's commits. One says most of what the journal's line about it said, so a damaged line is written again from it.
#pragma once

#include "records/tag_store.h"

// Commits the source on `rev`, or on HEAD if that is NULL. `start` gives the protocol, the card and the dataset.
int commits_write_base(CommitId *out, TagStore *store, const Tag *start, const char *rev, const Source *written,
                       const Source *resolved, Error *err);
// Sets the experiment's commit.
int commits_write_experiment(TagStore *store, Experiment *experiment, const SourceForms *forms, Error *err);
// The changes point into the two lists of settings. The caller frees experiment->changes.
void commits_list_changes(Experiment *experiment, const Settings *before, const Settings *after);

// If the tag's start is lost. `now` is this run's, which must have the protocol, the card and the dataset of the base.
int commits_mend_start(TagStore *store, const Tag *now, Error *err);
// `source` is its commit's. Only compiling that tells the plan's hash and size.
int commits_mend_experiment(TagStore *store, int number, const Source *source, Digest plan_hash, PlanSize size,
                            Error *err);
