// Turns text into a dataset in the cache. Progress and notes go to standard error. Whatever fails or is killed, the
// dataset that was there stays whole, no half-made one looks ready, and the same call carries on.
#pragma once

#include "data/dataset.h"
#include "prepare/readers/files.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { DEFAULT_VOCAB = 8192, SHARD_DOCUMENTS = 84 * 1024 };

// Zeros mean the default, or for a hub's dataset what it was prepared with before.
typedef struct {
    const char *name;
    const char *const *from;    // files and folders, ending with NULL; NULL for a named dataset
    bool adds;                  // they are more training text for the dataset that is there
    const char *const *markers; // where documents end, beside the known ones; ending with NULL, or NULL
    Patterns patterns;
    Format format;
    const char *column;
    const char *encoding; // iconv's name for the character set of files without a byte-order mark; NULL: UTF-8
    int shards, vocab, split_long, threads;
    bool rebuild; // keep nothing of what was prepared before, but for downloads
    bool replace; // a dataset of this name that holds other content may be replaced
} PrepareOptions;

// `counts` tells of the files that this call read.
int prepare(const PrepareOptions *options, ReadCounts *counts, Error *err);
// Prepares `name` with the defaults, unless it is there already. Fails for a name that is neither prepared, nor in the
// catalogue (`sample` is), nor hf:OWNER/NAME.
int prepare_if_missing(const char *name, Error *err);
// Sees that a new training has enough text, and none that is scored (prepare/recheck.h). It prepares `name` if that is
// missing, and adds shards to a hub's dataset until one pass over it gives `tokens` after cropping, or the hub has no
// more. The tokenizer and the scored splits stay as they are, and so does the version that was there
// (dataset_open_version). If that version cannot be added to, this says why and succeeds.
int prepare_for_training(const char *name, int64_t tokens, Error *err);
// Succeeds if a machine with an empty cache could prepare `name`. It fetches nothing.
int prepare_check_name(const char *name, Error *err);

typedef struct {
    char *path;
    int64_t size;
    bool fetch; // false if it is on this machine
} PlannedFile;

typedef struct {
    PlannedFile *files;
    size_t count;
    int64_t fetch_bytes, disk_bytes; // disk: an estimate of all that is added, temporary files included
    bool at_least;                   // more files follow if these hold too few documents
} Forecast;

// What prepare would read and fetch. It writes nothing. Release *out with forecast_free, also on failure.
int prepare_forecast(Forecast *out, const PrepareOptions *options, Error *err);
void forecast_free(Forecast *forecast);

// What `prepare` prints on standard output: lines for people, or one JSON object.
int describe_dataset(const char *name, const ReadCounts *counts, double seconds, bool json, Error *err);
void describe_forecast(const char *name, const Forecast *forecast, bool json);
// The catalogue, and every other dataset in the cache.
void describe_list(bool json);

// Gives other programs the rows that the trainer sees, as NumPy files.
// Writes SPLIT.npy (uint16, [rows, seq + 1]), token_bytes.npy and token_bytes_exact.npy (int32, [vocab]) in `dir`.
// If one of them is there with other contents, nothing is written, unless `replace` is set.
int export_rows(const char *name, const char *dir, Split split, int64_t rows, int seq, bool replace, Error *err);
