// The loss curve of the training that stands for an experiment, which after a change of conditions is a rerun.
#pragma once

#include "agent/judge/early_stop.h"
#include "records/journal.h"

// For a training on the protocol's seed that came after the experiment's verdict. `dir` is a dataset's folder.
int result_curve_save(const char *dir, int experiment, int job, const Curve *curve, Error *err);
// Empty if that training's curve was not kept.
Curve result_curve_load(const char *dir, const Experiment *experiment, const Training *training);
