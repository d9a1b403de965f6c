// The journal's lines: how each is made, and what it does to a Journal. Makers copy their arguments, and
// journal_append releases what they return.
#pragma once

#include "records/journal.h"

// Takes the fields of `tag` from `name` to `max`.
cJSON *record_start(const Tag *tag);
// `proposal` is JSON that waits to become an experiment; "" or NULL for none.
cJSON *record_proposal(const char *tag, LlmUsage spend, int rejected, const char *proposal, const char *proposer);
// In these three `tag` is "" for a manual run.
cJSON *record_experiment(const char *tag, const Experiment *experiment);
cJSON *record_training(const char *tag, int number, const TrainingRecord *training);
// If the experiment has its trainings, the one shown is repeated, so that its row outlives either line.
cJSON *record_verdict(const char *tag, const Experiment *experiment);
cJSON *record_probe(const char *tag, const Probe *probe);
cJSON *record_final(const char *tag, const FinalResult *final);
cJSON *record_end(const char *tag, const char *ending, const char *end_status);

// What a damaged line held is made out from later ones, as far as it can be.
// False, with the journal's meaning unchanged, if the record contradicts those before it.
bool record_fold(Journal *journal, const cJSON *record);
// Frees what record_fold allocated.
void records_free(Journal *journal);
