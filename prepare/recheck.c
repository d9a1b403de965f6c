#include "prepare/recheck.h"

#include "prepare/build.h"
#include "prepare/catalogue.h"
#include "prepare/splits.h"
#include "prepare/store.h"
#include "prepare/stored_text.h"

#include <stdlib.h>

// Writes the shard again if it has copies. One that has nothing else is left with no documents.
static int drop_copies(size_t *dropped, Build *build, Guard *guard, ManifestShard *shard, Error *err)
{
    Corpus *corpus = &build->corpus;
    corpus_clear(corpus);
    if (stored_text_read(corpus, shard, &build->manifest, build->tokenizer, build->dir, err) < 0)
        return -1;
    Documents kept = corpus->documents;
    if (kept.count && guard_filter(&kept, guard, corpus, err) < 0)
        return -1;
    *dropped += corpus->documents.count - kept.count;
    shard->documents = kept.count ? shard->documents : 0;
    if (kept.count == corpus->documents.count || kept.count == 0)
        return 0;
    SourcePlace next = shard->next;
    int status = build_encode(build, corpus, kept, err);
    if (status == 0)
        status = shard_writer_finish(build->writer, shard, SPLIT_TRAIN, recipe_is_of_documents(&build->manifest.recipe),
                                     err);
    shard->next = next;
    return status;
}

static int recheck(Build *build, Error *err)
{
    const char *name = build->options->name;
    Manifest *manifest = &build->manifest;
    if (manifest_load(manifest, build->dir, MANIFEST_FILE, err) < 0 ||
        manifest_open_tokenizer(&build->tokenizer, manifest, build->dir, err) < 0)
        return -1;
    if (manifest->guarded) // by another process, while this one waited for the lock
        return 0;
    progress_note("checking %s, once, for near copies of validation text in training", name);
    build_start_writer(build);
    Guard guard = {0};
    size_t dropped = 0, kept = 0;
    int status = stored_text_guard(&guard, &build->corpus, manifest, build->tokenizer, build->dir, err);
    for (size_t i = 0; i < manifest->shard_count && status == 0; i++) {
        if (manifest->shards[i].split == SPLIT_TRAIN)
            status = drop_copies(&dropped, build, &guard, &manifest->shards[i], err);
        if (manifest->shards[i].documents)
            manifest->shards[kept++] = manifest->shards[i];
    }
    guard_close(&guard);
    manifest->shard_count = kept;
    manifest->guarded = true;
    if (status == 0 && !manifest_count(manifest, SPLIT_TRAIN))
        return fail(err,
                    "all of its training documents are near copies of scored ones; prepare it again with --rebuild");
    if (status == 0 && dropped)
        progress_note("%zu training documents of %s are near copies of validation or held-out text, which makes scores "
                      "too good; new trainings use a version without them",
                      dropped, name);
    return status < 0 ? -1 : store_commit(name, build->dir, manifest, true, err);
}

int recheck_dataset(const char *name, Error *err)
{
    const CatalogueEntry *named = catalogue_find(name);
    Manifest stored = {0};
    char *dir = NULL;
    Error ignored; // opening the dataset reports damage
    bool due = !(named && named->repo) && dataset_dir(&dir, name, &ignored) == 0 &&
               manifest_load(&stored, dir, MANIFEST_FILE, &ignored) == 0 && !stored.guarded;
    Digest hash = manifest_hash(&stored);
    manifest_free(&stored);
    free(dir);
    if (!due)
        return 0;
    PrepareOptions options = {.name = name};
    Build build;
    int status = build_open(&build, &options, err) < 0 ? -1 : recheck(&build, err);
    build_close(&build);
    if (status < 0)
        error_set(err,
                  "cannot keep copies of validation text out of training on %s: %s. `train --dataset-version %.12s` "
                  "uses it as it is",
                  name, err->message, hash.hex);
    return status;
}
