// A dataset's manifest.json: how it was made, and the size and hash of each file. A dataset is ready when, and only
// when, its folder has one. Files are named after their hashes, so making a new dataset never touches the old one's.
#pragma once

#include "base/file.h"
#include "data/dataset.h"
#include "data/shard.h"

#define MANIFEST_FILE "manifest.json"
#define DOCUMENTS_SOURCE "documents " // and their hash

enum { MANIFEST_VERSION = 1, MANIFEST_MAX_BYTES = 64 << 20 };

// A document's place in a source of many files.
typedef struct {
    int64_t file, document;
} SourcePlace;

typedef struct {
    Split split;
    Digest sha256;
    int64_t size; // of the file
    int64_t documents, tokens, text_bytes;
    SourcePlace next; // where the source goes on after this shard
} ManifestShard;

// What decides a dataset's contents, apart from how many shards it has.
typedef struct {
    char source[1024]; // the hub's repository and the choice of files in it, or a hash of the user's documents
    char column[256], encoding[64];
    char splits[65]; // what tells its splits from those where the source's first documents are the scored ones
    int vocab, split_long;
    int least_score; // of the rows that a named dataset's filter keeps; 0 for FIRST_LEAST_SCORE, or with no filter
} Recipe;

typedef struct {
    Recipe recipe;
    char commit[65]; // the hub's, or empty
    bool complete;   // the source has no more shards to give
    bool guarded;    // near copies of scored text were kept out of training, unless the dataset is a published one
    Digest tokenizer;
    int64_t tokenizer_characters; // how many it was trained on
    ManifestShard *shards;        // those of a split are in order
    size_t shard_count;
} Manifest;

typedef struct {
    int64_t shards, documents, bytes, tokens;
} ShardTotals;

bool recipes_equal(const Recipe *a, const Recipe *b);
// Whether its source is a hash of documents, as for --from and the sample, and not a repository.
bool recipe_is_of_documents(const Recipe *recipe);

// The folder that holds all datasets, and that of one. The caller frees them.
char *datasets_dir(void);
int dataset_dir(char **out, const char *name, Error *err);

// Release *out with manifest_free. A failure leaves it empty.
int manifest_load(Manifest *out, const char *dir, const char *file, Error *err);
int manifest_save(const Manifest *manifest, const char *dir, const char *file, Error *err);
void manifest_add(Manifest *manifest, ManifestShard shard);
size_t manifest_count(const Manifest *manifest, Split split);
// Of one split, or with SPLIT_COUNT of all.
ShardTotals manifest_totals(const Manifest *manifest, Split split);
Digest manifest_hash(const Manifest *manifest);
void manifest_free(Manifest *manifest);

// The caller frees these paths.
char *manifest_tokenizer_path(const Manifest *manifest, const char *dir);
char *manifest_shard_path(const ManifestShard *shard, const char *dir);
// Each reads a file and checks it against the manifest. The Shard points into *mapping, which the caller unmaps.
int manifest_open_tokenizer(Tokenizer **out, const Manifest *manifest, const char *dir, Error *err);
int manifest_open_shard(Shard *out, Mapping *mapping, const ManifestShard *shard, const char *dir, int vocab,
                        Error *err);
