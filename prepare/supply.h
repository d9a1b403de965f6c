// Sees that a new training has enough text, and none that is scored (prepare/recheck.h).
#pragma once

#include "base/error.h"

#include <stdint.h>

// Prepares `name` if it is missing, and adds shards to a hub's dataset until one pass over it gives `tokens` after
// cropping, or the hub has no more. The tokenizer and the scored splits stay as they are, and so does the version that
// was there (dataset_open_version). If that version cannot be added to, this says why and succeeds.
int prepare_for_training(const char *name, int64_t tokens, Error *err);
