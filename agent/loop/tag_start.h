// Everything before a tag's first training: the checks, and the base or the place to resume from.
#pragma once

#include "agent/loop/experiments.h"
#include "agent/loop/run.h"

// Checks all that can be checked without an LLM. Release base->source with source_free, also on failure.
int tag_prepare(TagBase *base, TagStore *store, const RunOptions *options, Error *err);
// Records this run's start, and the base and the baseline of a tag that is not resumed.
int tag_start(TagStore *store, const TagBase *base, const RunOptions *options, const char *model, Error *err);
