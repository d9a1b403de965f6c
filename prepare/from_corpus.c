// The user's own documents. Their hashes decide split and order, so the dataset depends only on which documents there
// are: not on the files' names, order or format, nor on the number of threads.
#include "prepare/build.h"

#include "base/random.h"
#include "prepare/splits.h"

#include <stdio.h>
#include <string.h>

enum { MAX_SHARD_TEXT_BYTES = 512 << 20 };

Digest documents_digest(const Documents *lists, size_t count)
{
    Sha256 hash = sha256_begin();
    for (const Documents *list = lists; list < lists + count; list++) {
        if (list > lists)
            sha256_add(&hash, &list->count, sizeof list->count);
        for (size_t i = 0; i < list->count; i++)
            sha256_add(&hash, &list->items[i].hash, sizeof list->items[i].hash);
    }
    return sha256_end(&hash);
}

static Recipe recipe_of(Documents sorted, const PrepareOptions *options)
{
    Recipe recipe = {.vocab = options->vocab ? options->vocab : DEFAULT_VOCAB, .split_long = options->split_long};
    snprintf(recipe.source, sizeof recipe.source, DOCUMENTS_SOURCE "%s", documents_digest(&sorted, 1).hex);
    return recipe;
}

static int train_tokenizer(Build *build, Documents training, Error *err)
{
    PieceCounts counts = {.threads = build->threads};
    int status =
        piece_counts_add(&counts, &build->corpus, training, err) < 0 ? -1 : build_tokenizer(build, &counts, err);
    piece_counts_free(&counts);
    return status;
}

static Documents take_shard(Documents *rest)
{
    Documents shard = {rest->items, 0};
    for (int64_t bytes = 0; shard.count < rest->count && shard.count < SHARD_DOCUMENTS && bytes < MAX_SHARD_TEXT_BYTES;)
        bytes += shard.items[shard.count++].size;
    *rest = (Documents){rest->items + shard.count, rest->count - shard.count};
    return shard;
}

int build_write_split(Build *build, Split split, Documents rest, Progress *progress, Error *err)
{
    size_t done = manifest_count(&build->manifest, split);
    size_t most = split == SPLIT_TRAIN && build->options->shards ? (size_t)build->options->shards : SIZE_MAX;
    for (size_t i = 0; rest.count > 0 && i < most; i++) {
        Documents shard = take_shard(&rest);
        if (i < done)
            progress_add(progress, documents_bytes(shard));
        else if (shard_writer_add(build->writer, &build->corpus, shard, progress, err) < 0 ||
                 build_end_shard(build, split, true, (SourcePlace){0}, err) < 0)
            return -1;
    }
    return 0;
}

// Whether the dataset is there and sound, and differs from the recipe only in how its splits were chosen.
static bool has_other_splits(const Build *build, Recipe recipe)
{
    const PrepareOptions *options = build->options;
    Manifest stored = build_earlier(build->dir, options);
    bool other = strcmp(stored.recipe.splits, recipe.splits) != 0;
    memcpy(recipe.splits, stored.recipe.splits, sizeof recipe.splits);
    Error ignored;
    other = other && recipes_equal(&stored.recipe, &recipe) &&
            (size_t)options->shards <= manifest_count(&stored, SPLIT_TRAIN) &&
            dataset_check(options->name, &ignored) == 0;
    manifest_free(&stored);
    return other;
}

int build_from_corpus(Build *build, Error *err)
{
    Documents all = build->corpus.documents;
    for (size_t i = 0; i < all.count; i++)
        all.items[i].starts_group = false;
    size_t distinct = documents_sort(all);
    Recipe recipe = recipe_of(all, build->options);
    Splits splits;
    if (splits_make(&splits, &build->corpus, all, distinct < SCORED_SHARE ? 1 : distinct / SCORED_SHARE, err) < 0)
        return -1;
    if (!splits.plain)
        memcpy(recipe.splits, documents_digest(splits.of, SPLIT_COUNT).hex, sizeof recipe.splits);
    if (!may_replace(build->options) && has_other_splits(build, recipe)) {
        progress_note("%s keeps the splits that it has; --replace chooses them anew", build->options->name);
        return 0;
    }
    build->corpus.counts.duplicates = splits.dropped;
    Documents training = splits.of[SPLIT_TRAIN];
    // In the order of hashes, copies would follow one another.
    random_shuffle(&(Random){1}, training.items, training.count, sizeof *training.items);
    if (build_resume(build, &recipe, err) < 0 || (!build->tokenizer && train_tokenizer(build, training, err) < 0))
        return -1;
    all.count -= (size_t)splits.dropped;
    Progress progress = progress_begin("encoding", documents_bytes(all));
    int status = 0;
    for (Split split = 0; split < SPLIT_COUNT && status == 0; split++)
        status = build_write_split(build, split, splits.of[split], &progress, err);
    progress_end(&progress);
    return status < 0 ? -1 : build_finish(build, err);
}
