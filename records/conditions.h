// What a score depends on besides the source and the seed. Scores compare only under the same conditions.
#pragma once

#include "base/buffer.h"
#include "records/journal.h"

// It points into the journal, and lasts until that is next refreshed or written.
typedef struct {
    const Protocol *protocol; // NULL if its record was lost
    const char *dataset_hash, *chip, *build;
    const char *promotions; // the set of promoted kernels in force
} Conditions;

// Of one of an experiment's trainings, in a tag or manual.
Conditions conditions_of(const Journal *journal, const Experiment *experiment, const TrainingRecord *training);
bool conditions_same(Conditions a, Conditions b);
// Appends what differs, as in "the card (H100, A100) and the promoted kernels"; nothing if they are the same.
void conditions_describe_difference(Buffer *out, Conditions a, Conditions b);

// A tag's protocol and data are fixed, but its card, build and promoted kernels can change. Those of its latest
// training are the present ones. It lasts as long as a Conditions. {0} includes every training.
typedef struct {
    const TrainingRecord *latest; // NULL if none has run since a resume on another build or card
    int since;                    // the first job after the last change
} Present;

Present present_of(const Journal *journal, const Tag *tag);
// Whether a training of the tag was made under them. One that failed too soon to say goes by its job's number.
bool present_includes(Present present, const TrainingRecord *training);
// The scored training on the protocol's seed that stands for an experiment under them, or NULL.
const TrainingRecord *present_result(Present present, const Experiment *experiment);
double present_score(Present present, const Experiment *experiment); // its val_bpb, or 0 for none

// The two scores that sum up a tag: the best's, under the present conditions if it has one, and the baseline's under
// the same conditions as that. 0 for none.
typedef struct {
    double best, baseline;
} Headline;
Headline headline_of(const Journal *journal, const Tag *tag);
