// The text of a dataset's shards, decoded, with each document's parts joined again.
#pragma once

#include "data/manifest.h"
#include "prepare/splits.h"

// Adds one shard's documents to the corpus.
int stored_text_read(Corpus *corpus, const ManifestShard *shard, const Manifest *manifest, const Tokenizer *tokenizer,
                     const char *dir, Error *err);
// Opens a guard of what is really scored, whenever that was chosen. It empties `scratch`.
int stored_text_guard(Guard *out, Corpus *scratch, const Manifest *manifest, const Tokenizer *tokenizer,
                      const char *dir, Error *err);
