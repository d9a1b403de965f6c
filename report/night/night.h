// What status, report, compare and the dashboard show. A night is one tag of a journal, the manual runs under the same
// conditions, or one run in someone's results.tsv. Only a tag can hold scores that do not compare
// (report/night/scores.h). An unknown figure is NAN and an unknown text is "". Texts are other people's: escape them
// where they are shown.
#pragma once

#include "records/curve_file.h"
#include "records/journal.h"

typedef enum { ROW_BASELINE, ROW_KEEP, ROW_DISCARD, ROW_CRASH, ROW_OTHER } RowKind;

typedef struct {
    char id[48];
    const char *description, *status, *notes;
    RowKind kind;
    double val_bpb, memory_gb, tokens_per_second, mfu_percent, steps;
    double gain;        // over what it set out to beat; positive is better
    double best_so_far; // this row included
    const SettingChange *changes;
    int change_count;
    bool changes_more;            // than those settings: the code, or whatever else its description tells of
    bool after_lost_keep;         // in a results file, a keep or a baseline just above it could not be read
    int stretch;                  // counts the changes of conditions before it
    bool apart;                   // its score does not compare with the best's
    const Experiment *experiment; // NULL for a row of a results file
} Row;

typedef enum {
    RUN_UNKNOWN, // nothing says: a results file, or manual runs
    RUN_LIVE,
    RUN_ENDED,
    RUN_DEAD, // it stopped without a word: killed, or the machine went down
} NightState;

typedef struct {
    const char *dataset, *tag_name, *card, *model;
    char *name;       // "climbmix", or "climbmix/TAG" if the tag has a name of its own
    const char *path; // of the journal or the results file
    const char *dir;  // that holds it
    bool manual;      // runs of `train`, which nobody judged
    bool judged;      // by our judge, whose last keep is the best even if it scores no lower
    Row *rows;
    int row_count;
    const Row *baseline, *best; // NULL while nothing has a score
    double best_val_bpb;        // its row's, unless it was trained again and ran faster
    double baseline_val_bpb;    // unknown if the baseline has no score that compares with the best's
    double best_now;            // the best's score under the latest conditions, if those are not its row's
    char changed[400];          // the last change of conditions, in words
    FinalResult final;          // see night_final
    int kept, discarded, crashes;
    double noise; // the standard deviation between seeds
    double updated_at;
    int skipped_lines; // of its whole file
    NightState state;
    bool failed;              // it ended on a fault
    pid_t pid;                // if live; 0 if it is out of sight
    const Journal *journal;   // NULL for a results file
    const Tag *tag;           // also NULL for manual runs
    const Protocol *protocol; // NULL for a results file
} Night;

// Fills in what follows from the rows: baseline, best, the counts, and each row's best_so_far and missing gain.
void night_summarise(Night *night);
double night_gain(const Night *night); // baseline less best
double night_gain_percent(const Night *night);
double night_keep_percent(const Night *night); // of the experiments after the baseline
// The check of baseline against winner on held-out rows, or NULL if there is none for the present winner.
const FinalResult *night_final(const Night *night);
// "confirmed", "not confirmed", or with no such check "unconfirmed"; "" if nothing was kept.
const char *night_confirmation(const Night *night);
// The gain on held-out rows, as a part of the baseline's score there. Unknown if the check gave none.
double night_held_out_percent(const Night *night);
// Empty if the row is NULL or its curve was not kept.
LossCurve night_read_curve(const Night *night, const Row *row);
// Why the best's weights are not in the tag's folder. Its message is empty if they are, or if there is no tag or best.
Error night_model_problem(const Night *night);
// "running", "dead", "ended" or "unknown".
const char *night_state_name(NightState state);

typedef struct NightFile NightFile;

// Owns its nights and all that they point to. Start it as {0}.
typedef struct {
    Night *items;
    size_t count;
    const char *dataset, *tag; // if set before adding, only nights that match are listed
    bool own_run;              // the caller holds the tag's claim, so nobody asks which runs are live
    int skipped_lines;
    const char *problem; // why a file found in a folder was passed over, or NULL
    char *last_named;    // so that a watcher, which adds its place again and again, decides once what it stands for
    NightFile **files;
    size_t file_count;
} Nights;

// Reads a results file, a journal, a dataset's folder, a results folder or a lab. Finding nothing is no failure,
// and nor is a bad file among good ones in a folder. "." is the lab around it, unless it holds results itself.
// It also reads what has changed in earlier files, and asks again which runs are live. Pointers to nights go stale.
int nights_add(Nights *nights, const char *path, Error *err);
// The night that a user most likely means: a live one, or else the newest. NULL if there is none.
const Night *nights_newest(const Nights *nights);
// Fails if there is no night, saying what `place` lacks and what would work.
int nights_require(const Nights *nights, const char *place, Error *err);
void nights_free(Nights *nights);
