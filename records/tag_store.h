// What a run writes down. A commit reaches the disk, under a ref, before the journal names it, and everything else
// follows from the journal, so store_catch_up can finish whatever a kill cut short.
#pragma once

#include "records/activity.h"
#include "records/curve_file.h"
#include "records/git.h"
#include "records/results_table.h"
#include "records/tensorboard.h"

typedef struct {
    char *name;
    Journal journal;
    int tag; // its index in the journal, or -1 until it has a start
    Repo *repo;
    Activity activity;
    // The rest is private.
    int claim; // the descriptor that holds the tag
    ResultsTable table;
    TensorboardMark tensorboard;
    bool has_numbered; // numbering_next has looked at every folder and ref
} TagStore;

static inline const Tag *store_tag(const TagStore *store)
{
    return &store->journal.tags[store->tag];
}

static inline const Experiment *store_experiment(const TagStore *store, int number)
{
    return &store->journal.experiments[number];
}

// What a training leaves besides its record.
typedef struct {
    const char *model_path; // the file is moved, if there is one
    const LossCurve *curve;
    const char *profile; // or NULL
    const char *log;
    const char *diagnostics; // or NULL
} TrainingFiles;

// Claims a tag of the current folder's lab; NULL names it after the dataset. Release *out with store_close, also on
// failure.
int store_open(TagStore *out, const char *dataset, const char *name, FILE *stream, Error *err);
void store_close(TagStore *store); // all zeros is fine

int store_add_start(TagStore *store, const Tag *start, Error *err);
// A new experiment if its number is -1, else that one on its new base. It fills in the number and the commit, which
// for a baseline is the tag's base, so that it needs no `forms`.
int store_add_experiment(TagStore *store, Experiment *made, const SourceForms *forms, Error *err);
int store_add_training(TagStore *store, int number, const TrainingRecord *training, TrainingFiles files, Error *err);
// `curve` is NULL if it was never trained.
int store_add_probe(TagStore *store, const Probe *probe, const LossCurve *curve, Error *err);
// Takes the number, the status and what a verdict sets. Only this moves the branch.
int store_add_verdict(TagStore *store, Experiment verdict, Error *err);
// Makes refs, diffs, the best model and results.tsv agree with the journal, wherever a kill left them.
int store_catch_up(TagStore *store, Error *err);

// The number of a new experiment: one more than the highest that the journal, the folders of its experiments, or the
// refs of `tag` ("" for none) and of the dataset's manual runs have used. The journal may have lost its last lines, and
// other worktrees share the refs. The journal must be locked; `repo` may be NULL.
int numbering_next(const Journal *journal, Repo *repo, const char *tag);
