// More training text for a dataset of the user's own. The training shards are written anew with the old and the new
// documents mixed, as a run that is shorter than one pass would never reach text that was only put at the end.
#include "prepare/build.h"

#include "base/memory.h"
#include "base/random.h"
#include "prepare/recheck.h"
#include "prepare/store.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int by_hash(const void *left, const void *right)
{
    const Document *a = left, *b = right;
    return (a->hash > b->hash) - (a->hash < b->hash);
}

static Documents leave_out_known(Documents added, Documents sorted_known)
{
    Documents fresh = {added.items, 0};
    for (size_t i = 0; i < added.count; i++)
        if (!bsearch(&added.items[i], sorted_known.items, sorted_known.count, sizeof(Document), by_hash))
            fresh.items[fresh.count++] = added.items[i];
    return fresh;
}

// Moves the documents that are no copies of scored text to the front, and counts them.
static int leave_out_scored(Documents *documents, Build *build, Error *err)
{
    Corpus scratch = {.dir = build->dir, .threads = build->threads};
    Guard guard = {0};
    Documents kept = *documents;
    int status =
        stored_text_guard(&guard, &scratch, build, err) < 0 ? -1 : guard_filter(&kept, &guard, &build->corpus, err);
    if (status == 0) {
        memcpy(documents->items, kept.items, kept.count * sizeof *kept.items);
        documents->count = kept.count;
    }
    guard_close(&guard);
    return status;
}

// Appends the stored training text to the corpus, and takes its shards out of the manifest.
static int take_training_text(Build *build, Error *err)
{
    Manifest *manifest = &build->manifest;
    size_t kept = 0;
    for (size_t i = 0; i < manifest->shard_count; i++) {
        if (manifest->shards[i].split != SPLIT_TRAIN)
            manifest->shards[kept++] = manifest->shards[i];
        else if (stored_text_read(&build->corpus, &manifest->shards[i], build, err) < 0)
            return -1;
    }
    manifest->shard_count = kept;
    return 0;
}

static int write_training(Build *build, Documents training, Error *err)
{
    Recipe *recipe = &build->manifest.recipe;
    documents_sort(training);
    Digest digest = documents_digest(&training, 1);
    snprintf(recipe->source, sizeof recipe->source, DOCUMENTS_SOURCE "%s, by --add", digest.hex);
    random_shuffle(&(Random){1}, training.items, training.count, sizeof *training.items);
    build_start_writer(build);
    Progress progress = progress_begin("encoding", documents_bytes(training));
    int status = build_write_split(build, SPLIT_TRAIN, training, &progress, err);
    progress_end(&progress);
    return status < 0 ? -1 : store_commit(build->options->name, build->dir, &build->manifest, true, err);
}

int build_add(Build *build, Error *err)
{
    Corpus *corpus = &build->corpus;
    size_t read = corpus->documents.count;
    if (manifest_load(&build->manifest, build->dir, MANIFEST_FILE, err) < 0 ||
        manifest_open_tokenizer(&build->tokenizer, &build->manifest, build->dir, err) < 0 ||
        take_training_text(build, err) < 0)
        return -1;
    Documents all = corpus->documents, stored = {all.items + read, all.count - read};
    for (size_t i = 0; i < read; i++)
        all.items[i].starts_group = false;
    documents_sort(stored);
    Documents added = leave_out_known((Documents){all.items, read}, stored);
    size_t fresh = added.count;
    if (fresh && leave_out_scored(&added, build, err) < 0)
        return -1;
    corpus->counts.duplicates = (int64_t)(read - added.count);
    progress_note("of the %zu documents read, %zu are added to training, %zu were there already, and %zu are copies of "
                  "validation or held-out text",
                  read, added.count, read - fresh, fresh - added.count);
    if (added.count == 0)
        return 0;
    memmove(added.items + added.count, stored.items, stored.count * sizeof *stored.items);
    return write_training(build, (Documents){all.items, added.count + stored.count}, err);
}
