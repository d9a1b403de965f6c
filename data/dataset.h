// A prepared dataset in the cache: a tokenizer and the token shards of three splits.
#pragma once

#include "base/error.h"
#include "base/sha256.h"
#include "data/shard.h"

#include <stdbool.h>
#include <stdint.h>

#define DEFAULT_DATASET "climbmix"

// Held-out rows are for final scores: no search sees them.
typedef enum { SPLIT_TRAIN, SPLIT_VAL, SPLIT_HELDOUT, SPLIT_COUNT } Split;

extern const char *const split_names[SPLIT_COUNT]; // "train", "val", "heldout"

typedef struct {
    const char *name;
    Digest hash; // of the tokenizer and every shard
    int vocab, bos;
    int64_t tokens[SPLIT_COUNT], documents[SPLIT_COUNT]; // tokens include each document's BOS
    bool published; // one of the hub's datasets that have names, which are packed and scored as the original does
    // Bytes of text for each token id, 0 for special tokens: those that val_bpb counts, and the true ones. They differ
    // only in a published dataset, where a fragment of a character counts as 3.
    const int32_t *token_bytes, *token_bytes_exact;
} DatasetInfo;

typedef struct Dataset Dataset;

// Checks a dataset's name and spells it as one folder's name, which the caller frees: hf:a/b becomes hf+a+b.
int dataset_folder_name(char **out, const char *name, Error *err);
// Whether it has been prepared. Only dataset_open says whether it is whole.
bool dataset_exists(const char *name);

// On success the caller releases *out with dataset_close. A missing, truncated or altered shard fails here.
int dataset_open(Dataset **out, const char *name, Error *err);
// The same for the version, current or earlier, whose DatasetInfo.hash starts with `hash`. NULL or "" is the current
// one.
int dataset_open_version(Dataset **out, const char *name, const char *hash, Error *err);
// Fails if dataset_open would.
int dataset_check(const char *name, Error *err);
const DatasetInfo *dataset_info(const Dataset *dataset);
const Tokenizer *dataset_tokenizer(const Dataset *dataset);
size_t dataset_shard_count(const Dataset *dataset, Split split);
// The shard lives as long as the dataset. Threads may call this at once.
int dataset_shard(Shard *out, const Dataset *dataset, Split split, size_t index, Error *err);
void dataset_close(Dataset *dataset);
