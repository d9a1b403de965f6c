// The inside of a Run, shared by the files that make it up:
//     run_open.c     checks, the base, resuming          run_loop.c    the scheduler
//     run_ideas.c    the proposer's thread               run_jobs.c    slots and their trainings
//     run_record.c   commits, verdicts, the branch       run_final.c   the check on held-out rows
//     run_status.c   the status file                     run_faults.c  faults of the machine
//     run_mend.c     damaged journal lines
#pragma once

#include "agent/candidate.h"
#include "agent/history.h"
#include "agent/judge/early_stop.h"
#include "agent/judge/review.h"
#include "agent/loop/patience.h"
#include "agent/loop/run.h"
#include "records/activity.h"
#include "records/git.h"
#include "records/results_table.h"

#define PROFILE_FILE "profile.txt" // in an experiment's folder

// A card, or a share of the processor or of the queue.
typedef struct {
    Job *job;      // NULL while it is free
    int failures;  // of its latest trainings, in a row
    bool checking; // its job is the best plan, run to see whether the slot works
    bool set_aside;
    char card[sizeof(((Hardware *)0)->uuid)]; // empty unless it is one of several local cards
} Slot;

typedef struct Ideas Ideas;

struct Run {
    RunOptions options;
    char *tag_name;
    int claim; // the descriptor that holds the tag
    Journal journal;
    int tag; // its index in the journal
    Repo *repo;
    Activity activity;

    Source base;
    CompileOptions compile;
    Digest dataset_hash;
    bool can_confine, has_heldout;

    Ideas *ideas;
    Slot *slots;
    int next_job;
    int first_job, first_experiment; // of those that this run starts

    int best_tries;   // trainings of the best in a row that have not given it a score under the present conditions
    bool wants_noise; // a training was spared only because the noise is not known
    Pace pace;        // for early stopping
    int pace_job;     // the training that gave its curve, or -1

    const char *ending;     // why no more experiments start, or NULL
    const char *end_status; // the status file's last word, or NULL until then
    bool stop_requested, stop_now;
    int final_seeds; // of the final check, once it has begun; else 0
    ResultsTable table;
    Patience patience;
    bool recovering, cannot_compile; // a fault cut the last pass short; the base failed to compile when last tried
    bool warned_repeats;
    Error failure;                     // what ended the run, if anything did
    double started_at, seconds_before; // by the wall clock; spent on the tag by earlier runs
    double opened, status_written;     // by clock_now
};

static inline const Tag *run_tag(const Run *run)
{
    return &run->journal.tags[run->tag];
}

static inline const Experiment *run_experiment(const Run *run, int number)
{
    return &run->journal.experiments[number];
}

// run_ideas.c
int ideas_open(Run *run, Error *err);
const char *ideas_model(const Run *run);
// Takes up a proposal that an earlier run paid for.
void ideas_resume(Run *run);
// Starts the proposer on its thread. It must not be busy or have a candidate ready.
int ideas_ask(Run *run, Error *err);
bool ideas_busy(const Run *run);
double ideas_waited_seconds(const Run *run); // since it was asked; 0 unless it is busy
// Returns 1 if the thread has just finished, and then records what it spent. With `cancel`, makes it finish.
int ideas_collect(Run *run, bool cancel, Error *err);
// The candidate that is ready, or NULL. Whoever uses it frees it with candidate_free.
Candidate *ideas_ready(const Run *run);
// The tag's history, which may lag while the proposer is busy.
const History *ideas_history(Run *run);
void ideas_close(Run *run);

// run_jobs.c
int jobs_open(Run *run, Error *err);
// Takes over the jobs that an earlier run left.
int jobs_adopt(Run *run, Error *err);
// A slot that is free and works, or -1. After a failure, one whose last training did not fail, if there is any such.
int jobs_free_slot(const Run *run, bool after_failure);
int jobs_usable_slots(const Run *run);
int jobs_running(const Run *run);
// How many jobs train this experiment for this purpose.
int jobs_count(const Run *run, int experiment, Purpose purpose);
// `seed` counts only for PURPOSE_FINAL.
int jobs_start(Run *run, int slot, int experiment, Purpose purpose, int64_t seed, Error *err);
// Tries the best plan on each slot that keeps failing.
int jobs_check_slots(Run *run, Error *err);
// Trains the best again where it lacks a score under the present conditions, or seeds that early stopping needs.
// Returns 1 while it lacks that score, as nothing should be proposed or started until then.
int jobs_measure_best(Run *run, Error *err);
// Polls, stops what is hopeless and records what has ended. Returns how many ended.
int jobs_collect(Run *run, Error *err);
// Kills whatever still runs.
void jobs_close(Run *run);

// run_record.c
Vetter record_vetter(const Run *run, int except);
int record_commit_base(CommitId *out, Run *run, Error *err);
// Makes an experiment of the candidate: a new one if `number` is -1, else that one on its new base.
int record_candidate(Run *run, const Candidate *candidate, int number, Error *err);
int record_job(Run *run, const Job *job, const TrainingRecord *training, Error *err);
int record_judgement(Run *run, int number, const Next *verdict, Error *err);
// Makes refs, diffs, the best model and results.tsv agree with the journal, wherever a kill left them.
int record_catch_up(Run *run, Error *err);
char *record_branch_name(const Run *run);  // in full; the caller frees it
char *record_base_message(const Run *run); // how the base's begins; the caller frees it
// The changes point into the two lists of settings. The caller frees experiment->changes.
void record_list_changes(Experiment *experiment, const Settings *before, const Settings *after);
#define HYPOTHESIS_LINE "Hypothesis: " // in an experiment's commit
#define PROPOSER_LINE "Proposed by "

// run_mend.c
int mend_start(Run *run, Error *err); // if the tag's is lost
int mend_experiment(Run *run, int number, Error *err);

// run_faults.c
// Fails while a disk that the run writes to is full.
int faults_check_room(const Run *run, Error *err);
// Also if the base does not compile, which no proposal can be blamed for.
int faults_check_machine(Run *run, Error *err);
// Whether what failed so is worth trying again.
bool faults_may_pass(const Run *run, const Error *err);
// Whether a training may have failed for such a fault.
bool faults_struck(const Run *run, const Job *job, const TrainingRecord *training);

// run_final.c
// Starts the trainings that the final check lacks, or records its result if it lacks none.
int final_advance(Run *run, Error *err);
bool final_is_due(const Run *run);

// run_status.c
double run_seconds(const Run *run); // spent on the tag, over all resumes
void status_write(Run *run);
void status_show_progress(Run *run);
