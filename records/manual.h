// The record of a training that was started by hand.
#pragma once

#include "plan/source.h"
#include "train/summary.h"

// Adds it to the journal and results.tsv of summary->protocol.dataset, under the current folder. In a repository it
// also commits the source, under refs/autoresearch/manual/. Returns the experiment's number.
int manual_run_record(const Source *source, const TrainSummary *summary, const char *description, Error *err);
