// Several nights side by side.
#pragma once

#include "report/html/page.h"
#include "report/night/influence.h"

typedef enum { BY_RUN, BY_DATASET, BY_TAG, BY_CARD, BY_MODEL } Grouping;

typedef struct {
    const Night *night;
    char *label;  // unlike any other entry's
    size_t group; // its index in Comparison.groups
    size_t set;   // the same for entries whose scores compare; 0 for the set with the newest run
    Influences influences;
} Contender;

typedef struct {
    const char *name;
    int runs, gains; // a run may have no measured gain
    double mean_gain_percent, lowest, highest;
} Group;

// Points into the nights, which must outlive it.
typedef struct {
    Contender *entries; // those with a score, set by set; within a set, the largest gain first
    size_t count;
    Group *groups;
    size_t group_count;
    Grouping by;
    bool absolute;    // all are one set, so that val_bpb is shown; otherwise only each run's relative gain is
    char *basis;      // one sentence on what is compared
    const char **won; // settings that won in some run, the commonest first
    size_t won_count;
    int unscored; // nights that were left out
    int skipped_lines;
} Comparison;

Comparison comparison_of(const Nights *nights, Grouping by);
void comparison_free(Comparison *comparison);
// The winner's value of a setting that won (see Influence), or "".
const char *entry_won(const Contender *entry, const char *setting);
// Appends the winner's other new values, as "A=1, B=2": they were kept, but their own effects are not known.
void entry_append_unmeasured(Buffer *out, const Contender *entry);

void comparison_append_text(Buffer *out, const Comparison *comparison);
// The caller releases the result.
cJSON *comparison_to_json(const Comparison *comparison);
int comparison_write_page(const Comparison *comparison, const char *path, Error *err);

// The main table, which the terminal and the page share.
enum { COMPARISON_COLUMNS = 11 };
extern const char *const comparison_headings[COMPARISON_COLUMNS];
typedef struct {
    double value; // to sort by; NAN for words
    char text[160];
} ComparisonCell;
ComparisonCell comparison_cell(const Comparison *comparison, const Contender *entry, int column);
// The final check's gain, and whether it is confirmed.
ComparisonCell comparison_held_out(const Night *night);
