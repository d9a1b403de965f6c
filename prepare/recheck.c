#include "prepare/recheck.h"

#include "base/memory.h"
#include "prepare/catalogue.h"
#include "prepare/store.h"

#include <stdlib.h>
#include <string.h>

static int by_start(const void *left, const void *right)
{
    const ShardDocument *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

// A document's parts lie together among the tokens. All but the last are full, and
// none but the first starts a group.
int stored_text_read(Corpus *corpus, const ManifestShard *entry, const Build *build, Error *err)
{
    Shard shard;
    Mapping mapping = {0};
    if (manifest_open_shard(&shard, &mapping, entry, build->dir, tokenizer_vocab(build->tokenizer), err) < 0)
        return -1;
    Sink sink = {.corpus = corpus};
    size_t count = shard.document_count;
    ShardDocument *parts = xcalloc(count, sizeof *parts);
    memcpy(parts, shard.documents, count * sizeof *parts);
    qsort(parts, count, sizeof *parts, by_start);
    Buffer text = {0};
    int status = 0;
    for (size_t i = 0; i < count && status == 0; i++) {
        for (size_t at = 0; at < parts[i].length; at++)
            tokenizer_decode(&text, build->tokenizer, &(int32_t){shard.tokens[parts[i].start + at]}, 1);
        if (i + 1 < count && parts[i].length == (uint32_t)build->manifest.recipe.split_long + 1 &&
            !parts[i + 1].starts_group)
            continue;
        status = sink_add(&sink, buffer_text(&text), text.size, err);
        buffer_resize(&text, 0);
    }
    buffer_free(&text);
    free(parts);
    file_unmap(&mapping);
    corpus_take(corpus, &sink);
    return status;
}

int stored_text_guard(Guard *out, Corpus *scratch, const Build *build, Error *err)
{
    const Manifest *manifest = &build->manifest;
    int status = 0;
    corpus_clear(scratch);
    for (Split split = SPLIT_VAL; split <= SPLIT_HELDOUT; split++)
        for (size_t i = 0; i < manifest->shard_count && status == 0; i++)
            if (manifest->shards[i].split == split)
                status = stored_text_read(scratch, &manifest->shards[i], build, err);
    if (status == 0)
        status = guard_open(out, scratch, scratch->documents, err);
    corpus_clear(scratch);
    return status;
}

// Writes the shard again if it has copies. One that has nothing else is left with no documents.
static int drop_copies(size_t *dropped, Build *build, Guard *guard, ManifestShard *shard, Error *err)
{
    Corpus *corpus = &build->corpus;
    corpus_clear(corpus);
    if (stored_text_read(corpus, shard, build, err) < 0)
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
    int status = stored_text_guard(&guard, &build->corpus, build, err);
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
