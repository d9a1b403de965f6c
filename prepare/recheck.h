// Keeps copies of scored text out of training by the text of a dataset's stored shards.
#pragma once

#include "prepare/build.h"
#include "prepare/splits.h"

// Adds a shard's documents to the corpus, decoded.
int stored_text_read(Corpus *corpus, const ManifestShard *entry, const Build *build, Error *err);
// Opens a guard of what is really scored, whenever that was chosen. It empties `scratch`.
int stored_text_guard(Guard *out, Corpus *scratch, const Build *build, Error *err);
// Some stored datasets were made with no such guard. This checks one, once. If training has copies, a version without
// them becomes the current one, with the same tokenizer and scored splits. The version that was there stays, for its
// tags and checkpoints.
int recheck_dataset(const char *name, Error *err);
