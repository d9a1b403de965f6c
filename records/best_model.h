// A tag's best.safetensors. Wherever a run is killed, it is the best experiment's model or it is absent, with a file
// in its place that says why.
#pragma once

#include "records/journal.h"

// Where the model that a job saved waits for its experiment's verdict. The caller frees the path.
char *best_model_candidate_path(const char *dir, int number, int job);
// Call before a verdict that makes a new best: the present best's model goes back to waiting.
int best_model_withdraw(const Journal *journal, const Tag *tag, Error *err);
// Puts the best's model in its place, or writes down why there is none. A model of any other plan that is found there
// is renamed, never removed.
int best_model_settle(const Journal *journal, const Tag *tag, Error *err);
// Removes the waiting models of an experiment that has its verdict. The best's must have been settled.
void best_model_drop_candidates(const char *dir, const Experiment *experiment);
// Fails, with the reason, unless the tag has its best's model. It changes nothing.
int best_model_check(const Journal *journal, const Tag *tag, Error *err);
