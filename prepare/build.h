// A dataset under construction. Each finished file is recorded in draft.json, from which a later call carries on, and
// only build_finish writes the manifest that makes the dataset ready.
#pragma once

#include "prepare/bpe/bpe.h"
#include "prepare/prepare.h"
#include "prepare/readers/files.h"
#include "prepare/shard_writer.h"

typedef struct {
    const PrepareOptions *options;
    char *dir;
    int lock, threads;
    Manifest manifest;
    Tokenizer *tokenizer; // NULL until it is trained or taken over
    ShardWriter *writer;  // there with the tokenizer
    Corpus corpus;
    bool optional; // the caller can do without it, so a hub that does not answer is not waited for
} Build;

// Waits for any other process that is preparing this dataset. Release *out with build_close, also on failure.
int build_open(Build *out, const PrepareOptions *options, Error *err);
// The manifest if there is one, else the draft, else an empty one.
Manifest build_earlier(const char *dir, const PrepareOptions *options);
bool may_replace(const PrepareOptions *options);
// Takes over the sound files of an earlier call with this recipe. A damaged shard goes, with those after it in its
// split. Fails if there is a dataset of another recipe, which may not be replaced.
int build_resume(Build *build, const Recipe *recipe, Error *err);
int build_tokenizer(Build *build, PieceCounts *counts, Error *err);
// For a tokenizer that was neither trained nor taken over by those two.
void build_start_writer(Build *build);
// Adds to the writer's shard, showing progress.
int build_encode(Build *build, const Corpus *corpus, Documents documents, Error *err);
// Ends the writer's shard.
int build_end_shard(Build *build, Split split, bool shuffle, SourcePlace next, Error *err);
// Writes the documents as the split's shards, passing over those that the manifest has.
int build_write_split(Build *build, Split split, Documents rest, Progress *progress, Error *err);
Digest documents_digest(const Documents *lists, size_t count);
// Makes the dataset ready, as store_commit does.
int build_finish(Build *build, Error *err);
void build_close(Build *build);

// Each of these ends with build_finish. The first splits and writes the documents of --from, or of sample_read, that
// are in the corpus.
int build_from_corpus(Build *build, Error *err);
// Adds the documents that are in the corpus to the stored dataset's training split.
int build_add(Build *build, Error *err);
int sample_read(Corpus *corpus, Error *err);
void sample_forecast(Forecast *out);
int build_from_hub(Build *build, Error *err);
int hub_forecast(Forecast *out, const PrepareOptions *options, Error *err);

void forecast_add(Forecast *forecast, const char *path, int64_t size, bool fetch);
