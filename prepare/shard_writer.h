// Encodes documents on several threads and writes them as token shards (data/shard.h), one after another.
#pragma once

#include "base/progress.h"
#include "data/manifest.h"
#include "prepare/readers/corpus.h"

typedef struct ShardWriter ShardWriter;

// `dir` and the tokenizer must outlive it. If split_long is not 0, longer documents are cut into documents of that many
// tokens, each with a BOS of its own.
ShardWriter *shard_writer_new(const char *dir, const Tokenizer *tokenizer, int split_long, int threads);
// Removes the file of an unfinished shard.
void shard_writer_free(ShardWriter *writer);
// Adds to the shard under way, starting one if need be.
int shard_writer_add(ShardWriter *writer, const Corpus *corpus, Documents documents, Progress *progress, Error *err);
// Syncs the shard, which has a document, and names it. With `shuffle`, the parts of a long document are scattered.
int shard_writer_finish(ShardWriter *writer, ManifestShard *out, Split split, bool shuffle, Error *err);
