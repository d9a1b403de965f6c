// Some stored datasets were made with no guard against near copies of scored text in training.
#pragma once

#include "base/error.h"

// Checks such a dataset, once, from its shards. If training has copies, a version without them becomes the current one,
// with the same tokenizer and scored splits. The version that was there stays, for its tags and checkpoints.
int recheck_dataset(const char *name, Error *err);
