#pragma once

#include "data/manifest.h"
#include "prepare/readers/corpus.h"

// Adds the documents of a dataset's validation and held-out shards to the corpus, with their parts joined again.
int scored_text_read(Corpus *corpus, const Manifest *manifest, const Tokenizer *tokenizer, const char *dir, Error *err);
