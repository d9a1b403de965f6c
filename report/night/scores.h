// Which of a tag's scores compare. Its card, build and promoted kernels can change between two experiments.
#pragma once

#include "base/statistics.h"
#include "records/conditions.h"
#include "report/night/night.h"

Conditions night_conditions(const Night *night, const Experiment *experiment); // of the training that its row shows
void night_note_change(Night *night, const Experiment *before, const Experiment *after);
// Holds the gains and best scores of a summarised tag to those that compare, and says what changed.
void scores_align(Night *night);
// An experiment's scores, one for each seed, under the conditions of a row that has a score. Trainings that ran slowly
// are left out, and an experiment that diverged on any seed has none.
Moments scores_like(const Night *night, const Experiment *experiment, const Row *row);
// Appends what keeps the best scores of two nights from comparing; nothing if they compare.
void scores_describe_difference(Buffer *out, const Night *a, const Night *b);
