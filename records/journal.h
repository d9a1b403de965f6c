// A dataset's journal: every tag and every manual run, as JSON Lines that are only ever appended (docs/formats.md).
// It is the truth; results.tsv, the status file and the branches follow from it. A Journal is the lines read so far,
// folded into tags and experiments. It owns everything that it points to, and no text in it is NULL unless marked.
// Texts come from users and LLMs: escape them for wherever they are shown.
#pragma once

#include "base/json.h"
#include "base/sha256.h"
#include "llm/llm.h"
#include "train/summary.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum { JOURNAL_VERSION = 1, JOURNAL_LONGEST_GAP = 100000 }; // between the numbers of two experiments
#define PROPOSER_TUNER "optimiser"
#define PROPOSER_OUTSIDE "try" // a person or an outside agent, with the user's own rights

typedef struct {
    char hex[41]; // empty for none
} CommitId;

typedef enum {
    PURPOSE_SCORE,   // on the protocol's seed; a second one is the rerun of a slow or failed first
    PURPOSE_CONFIRM, // a close win again, on a fresh seed
    PURPOSE_NOISE,   // the best so far again, on a fresh seed
    PURPOSE_FINAL,   // baseline or winner, on a fresh seed and held-out rows
    PURPOSE_PROBE,   // of a Probe, which is no experiment
} Purpose;

typedef enum {
    OUTCOME_OK, // the only one with a score
    OUTCOME_DIVERGED,
    OUTCOME_OVERRAN,
    OUTCOME_FAILED,
    OUTCOME_TIMED_OUT,
    OUTCOME_HOPELESS,  // stopped early
    OUTCOME_CANCELLED, // from outside, through no fault of its own
} Outcome;

// One run of the trainer.
typedef struct {
    Purpose purpose;
    Outcome outcome;
    const char *cause; // why there is no score, or why the model was not saved; or ""
    CommitId commit;   // not its experiment's if that has since moved to a newer base
    int64_t seed;
    int job, slot; // its number within the tag, and the card or slot that ran it
    double time;   // of its end, in seconds since 1970
    double val_bpb, val_bpb_exact;
    double training_seconds, total_seconds;
    double peak_vram_mb, mfu_percent, tokens_per_second;
    int64_t num_steps;
    double sm_clock_mhz;
    const char *throttle, *chip, *build, *promoted_kernels;
    const char *promotions; // names the set of promoted kernels that was in force, whether they ran or not; or ""
    bool slow;              // well under the rate of other trainings of the same size
} TrainingRecord;

typedef enum {
    STATUS_OPEN, // no verdict yet, and no row in results.tsv
    STATUS_BASELINE,
    STATUS_KEEP,
    STATUS_DISCARD,
    STATUS_CRASH,
    STATUS_TIMEOUT,
    STATUS_EARLY_STOP,
    STATUS_MANUAL, // scored by `train`, outside any tag
} ExperimentStatus;

typedef struct {
    const char *name, *from, *to; // `from` is "" for a new setting
} SettingChange;

// What a plan costs. The judge calls the smaller of two simpler.
typedef struct {
    int64_t params, flops_per_token, tokens_per_step;
    int ops;
    int rows, recompute, fp8; // these change the speed of a model of one size
} PlanSize;

typedef struct {
    int number; // N of expN: its index in Journal.experiments, so unique within the dataset
    int tag;    // index in Journal.tags, or -1 for a manual run or a number of which the journal knows nothing
    bool lost;  // its own line is damaged, so it has no texts, plan_hash or size until its tag is resumed
    int parent; // the experiment that it changes, or -1 for a baseline or a manual run
    ExperimentStatus status;
    const char *description, *hypothesis, *notes;
    const char *wish;     // an op that the LLM lacked, or ""
    const char *proposer; // the model's id, PROPOSER_TUNER, or "" for a baseline or a manual run
    const char *proposal; // as JSON, or ""
    const char *request;  // the id of the request in the queue that it answers, or ""
    bool to_end;          // that asked that it never be stopped early
    bool again;           // it is the second trial of a plan that lost
    CommitId commit;
    Digest plan_hash;
    PlanSize size;
    Protocol *protocol;       // of a manual run, which compares only with its like; NULL within a tag
    const char *dataset_hash; // of a manual run; "" within a tag
    SettingChange *changes;   // from its parent
    int change_count;
    bool edits_code;
    TrainingRecord *trainings; // in the order in which they ended
    int training_count;
    double started_at;
    // Set by the verdict.
    double ended_at;
    int trainings_judged; // how many of its trainings came before it
    int shown;            // the training whose figures its row shows; see experiment_result
    double gain;          // parent's val_bpb less its own, over all seeds tried; 0 if it was not compared
    double noise;         // the standard deviation between seeds as known then; 0 if unknown
} Experiment;

// A training that informs, and that the judge never sees: a probe, one value of a sweep, or an ablation.
typedef struct {
    const char *request, *description;
    int parent;    // the experiment whose source it changes
    double length; // as a part of the protocol's budget or steps
    TrainingRecord training;
} Probe;

// Baseline and winner, each trained on the same fresh seeds and scored on held-out rows.
typedef struct {
    int seeds; // 0: not done
    int baseline, winner;
    double baseline_bpb, winner_bpb;        // means
    double gain, standard_error;            // positive is better
    double low, high;                       // the 95% interval of the gain
    int winner_failures, baseline_failures; // seeds without a fair score
    double noise;                           // of one training, as the interval takes it
    int freedom;
    int job; // the last that it counts
} FinalResult;

typedef struct {
    const char *name;
    CommitId base;
    Protocol protocol;
    Digest dataset_hash;
    const char *chip;
    const char *build;      // of the latest `run`; "" in a journal that does not say
    int fresh_from;         // the first job since the build or the card last changed between two `run`s
    const char *start;      // the --rev, --preset and --set that made the base, as one line
    const char *model;      // of the latest `run`, or "none"
    const char *judge;      // of the latest `run`: "noise" or "strict"
    const char *command;    // the latest `run`, quoted for a shell
    int max;                // its --max, or 0
    const char *ending;     // why it ended; "" while it runs, or if it was killed
    const char *end_status; // "finished", "stopped", "interrupted" or "failed"; "" then too, and in older journals
    bool start_lost;        // its `start` line is damaged, so the above are empty, but for `base`, until it is resumed
    double started_at, updated_at;
    double seconds; // that `run` has spent on the tag, over all resumes, by a clock that never steps

    int *experiments; // numbers, ascending
    int experiment_count;
    int baseline, best;                   // numbers, or -1 while there is none; `best` is the last baseline or keep
    int judged, kept, discarded, crashes; // early stops count as discarded, and time-outs as crashes
    int jobs;                             // one more than the highest TrainingRecord.job
    int rejected;                         // proposals turned away before training
    LlmUsage spend;
    Probe *probes;
    int probe_count;
    FinalResult final; // out of date unless final.winner == best
    // A proposal that was paid for and has not become an experiment yet, as JSON, and its proposer; or "".
    const char *waiting, *waiting_proposer;
} Tag;

typedef struct TextPool TextPool;

typedef struct {
    char *dir; // results/DATASET
    Tag *tags;
    int tag_count;
    Experiment *experiments;
    int experiment_count;
    int *rows; // the numbers of the experiments with a verdict, in the order of their verdicts
    int row_count;
    int skipped_lines; // that were broken or half written
    // If set, a write that the disk refuses is tried again for as long as this returns true. It should wait a little.
    bool (*retry)(void *context, const Error *cause);
    void *retry_context;
    // The rest is private.
    double clock_origin; // clock_now less the seconds of the tag that this process started; 0 if it started none
    TextPool *texts;
    const char *recent_texts[509]; // by hash
    off_t read_bytes;
    bool torn; // a half-written line follows read_bytes
    int fd;    // while locked, else -1
} Journal;

// Reads DIR/journal.jsonl, and neither makes nor locks anything. A missing file is an empty journal. A line of a later
// version fails. Release *out with journal_close, also on failure.
int journal_open(Journal *out, const char *dir, Error *err);
// Reads the lines that have been added since. This and the calls that write move the arrays: keep indices.
int journal_refresh(Journal *journal, Error *err);
void journal_close(Journal *journal);

// Writers lock, which also refreshes; append records (records/records.h); and unlock.
int journal_lock(Journal *journal, Error *err);
// Writes, syncs and folds in one record, which it releases.
int journal_append(Journal *journal, cJSON *record, Error *err);
void journal_unlock(Journal *journal);
// All three, for one record.
int journal_write(Journal *journal, cJSON *record, Error *err);

// Frees the proposal of an experiment that has its verdict, leaving "". The file keeps it.
void journal_forget_proposal(Journal *journal, int number);

int journal_find_tag(const Journal *journal, const char *name); // its index, or -1
// The training that an experiment's row shows, or NULL if it has no verdict.
const TrainingRecord *experiment_result(const Experiment *experiment);
// Its val_bpb, or 0 for none.
double experiment_score(const Experiment *experiment);
// The result's texts point into the summary.
TrainingRecord training_from_summary(const TrainSummary *summary);

const char *experiment_status_name(ExperimentStatus status); // as in results.tsv
