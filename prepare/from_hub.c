// A hub's dataset, in the hub's order, so that more shards can always be added after those that are there.
// One file at a time is held in the corpus. A named dataset stays as published; in any other, the scored documents are
// chosen from the first files, and they and their copies are left out of every training shard.
#include "prepare/build.h"

#include "base/memory.h"
#include "prepare/hub/hub.h"
#include "prepare/hub_source.h"
#include "prepare/recheck.h"
#include "prepare/splits.h"
#include "prepare/store.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_POOL_BYTES = 1 << 30, // no more files are read to choose the scored documents from, past this much text
    POOL_PER_SCORED = 8,
};

typedef struct {
    Build *build;
    HubSource source;
    int64_t loaded; // the file in the corpus, or -1
    bool shown;     // the user has seen the column and a sample
    Corpus chosen;  // the validation documents and then the held-out ones, if this call chose them
    size_t chosen_for_val;
    Guard guard; // if it is open, training documents pass through it
} Feed;

static int fetch_files(Feed *feed, size_t first, size_t end, Error *err)
{
    const HubSource *source = &feed->source;
    HubFile **missing = xcalloc(end - first, sizeof(HubFile *));
    size_t count = 0;
    for (size_t i = first; i < end; i++) {
        HubFile *file = &source->repo.files[i];
        if (file->copy || (source->entry.val_file && !hub_source_needs_file(source, &feed->build->manifest, i)))
            continue;
        if (source->offline)
            file->copy = download_original_path(file->path);
        else
            missing[count++] = file;
    }
    int status = download_files(&source->repo, missing, count, err);
    free(missing);
    return status;
}

// Appends its documents to the corpus. If it has to be fetched, so are the files after it that `documents_wanted` will
// need.
static int read_file(Feed *feed, int64_t index, int64_t documents_wanted, Error *err)
{
    bool certain = false;
    const HubSource *source = &feed->source;
    if (!source->repo.files[index].copy &&
        fetch_files(feed, (size_t)index, hub_source_reach(source, (size_t)index, documents_wanted, &certain), err) < 0)
        return -1;
    InputFile input = {.path = source->repo.files[index].copy, .size = source->repo.files[index].size};
    // The places in a stored dataset without chosen splits count documents that were not cut at markers.
    ReadOptions options = {.column = source->recipe.column[0] ? source->recipe.column : NULL,
                           .encoding = source->recipe.encoding[0] ? source->recipe.encoding : NULL,
                           .filter = source->entry.filter,
                           .published = source->published,
                           .verbatim = !source->recipe.splits[0],
                           .quiet = feed->shown};
    feed->shown = true;
    return input_files_read(&feed->build->corpus, (InputFiles){&input, 1}, &options, err);
}

static int load_file(Feed *feed, int64_t index, int64_t documents_wanted, Error *err)
{
    if (feed->loaded == index)
        return 0;
    corpus_clear(&feed->build->corpus);
    feed->loaded = index;
    return read_file(feed, index, documents_wanted, err);
}

// A walk along the dataset's documents.
typedef struct {
    SourcePlace place;
    int64_t end_file;
    int64_t left;  // documents that it may still take
    int64_t after; // documents that will be wanted after those
} SourceWalk;

// Takes the next documents, all of one file. There are none once the walk is over.
static int walk_next(Documents *out, Feed *feed, SourceWalk *walk, Error *err)
{
    *out = (Documents){0};
    while (out->count == 0 && walk->left > 0 && walk->place.file < walk->end_file) {
        if (load_file(feed, walk->place.file, walk->place.document + walk->left + walk->after, err) < 0)
            return -1;
        Documents all = feed->build->corpus.documents;
        int64_t rest = (int64_t)all.count - walk->place.document, taken = rest < walk->left ? rest : walk->left;
        if (taken > 0) {
            *out = (Documents){all.items + walk->place.document, (size_t)taken};
            walk->left -= taken;
        }
        walk->place = taken == rest ? (SourcePlace){walk->place.file + 1, 0}
                                    : (SourcePlace){walk->place.file, walk->place.document + taken};
        if (out->count && feed->guard.overlap && guard_filter(out, &feed->guard, &feed->build->corpus, err) < 0)
            return -1;
    }
    return 0;
}

// From `place`, over this many shards' files or documents.
static SourceWalk walk_shards(const Feed *feed, SourcePlace place, int64_t shards)
{
    int64_t files = (int64_t)feed->source.repo.count;
    if (feed->source.entry.val_file)
        return (SourceWalk){place, place.file + shards < files ? place.file + shards : files, .left = INT64_MAX / 2};
    return (SourceWalk){place, files, .left = shards * SHARD_DOCUMENTS};
}

static int no_documents(const Feed *feed, Split split, Error *err)
{
    return fail(err, "%s has too few documents: none are left for the %s split", feed->source.entry.repo,
                split_names[split]);
}

static int train_tokenizer(Feed *feed, SourcePlace start, Error *err)
{
    int64_t before = feed->build->manifest.tokenizer_characters;
    PieceCounts counts = {.threads = feed->build->threads, .fewer = before ? BPE_CHARACTERS - before : 0};
    size_t shards = before || feed->source.shards < TOKENIZER_SHARDS ? feed->source.shards : TOKENIZER_SHARDS;
    SourceWalk walk = walk_shards(feed, start, (int64_t)shards);
    Documents documents = {0};
    int status = feed->chosen_for_val ? guard_open(&feed->guard, &feed->chosen, feed->chosen.documents, err) : 0;
    while (status == 0 && counts.characters + counts.fewer < BPE_CHARACTERS &&
           (status = walk_next(&documents, feed, &walk, err)) == 0 && documents.count)
        status = piece_counts_add(&counts, &feed->build->corpus, documents, err);
    if (status == 0)
        status = counts.characters ? build_tokenizer(feed->build, &counts, err) : no_documents(feed, SPLIT_TRAIN, err);
    if (status == 0 && feed->source.entry.val_file && counts.characters < BPE_CHARACTERS &&
        feed->source.shards < TOKENIZER_SHARDS)
        progress_note("the tokenizer saw less text than the original's does with its default of %d shards, so scores "
                      "will differ from published ones; --rebuild --shards %d gives that tokenizer",
                      TOKENIZER_SHARDS, TOKENIZER_SHARDS);
    guard_close(&feed->guard);
    piece_counts_free(&counts);
    return status;
}

// Writes nothing if the walk has no documents.
static int write_shard(Feed *feed, Split split, SourceWalk *walk, Error *err)
{
    Documents documents = {0};
    bool any = false;
    int status = 0;
    while (status == 0 && (status = walk_next(&documents, feed, walk, err)) == 0 && documents.count) {
        status = build_encode(feed->build, &feed->build->corpus, documents, err);
        any = true;
    }
    return status == 0 && any ? build_end_shard(feed->build, split, false, walk->place, err) : status;
}

static SourcePlace place_after(const Manifest *manifest, Split split, SourcePlace otherwise)
{
    for (size_t i = manifest->shard_count; i-- > 0;)
        if (manifest->shards[i].split == split)
            return manifest->shards[i].next;
    return otherwise;
}

// Each starts a group, which is how stored_text_read knows where it begins once --split-long has cut it.
static int keep_chosen(Feed *feed, const Splits *splits, Error *err)
{
    Sink sink = {.corpus = &feed->chosen};
    Buffer scratch = {0};
    int status = 0;
    for (Split split = SPLIT_VAL; split <= SPLIT_HELDOUT; split++) {
        for (size_t i = 0; i < splits->of[split].count && status == 0; i++) {
            const Document *document = &splits->of[split].items[i];
            const char *text = NULL;
            sink.new_group = true;
            if ((status = corpus_text(&text, &feed->build->corpus, document, &scratch, err)) == 0)
                status = sink_add(&sink, text, document->size, err);
        }
    }
    corpus_take(&feed->chosen, &sink);
    feed->chosen_for_val = splits->of[SPLIT_VAL].count;
    buffer_free(&scratch);
    return status;
}

// From the first file, which is loaded, and as many more as hold the scored splits and one training shard.
static int choose_scored(Feed *feed, int64_t scored, Error *err)
{
    const Corpus *corpus = &feed->build->corpus;
    int64_t lacking = 0, file = 1;
    while ((lacking = 2 * scored + SHARD_DOCUMENTS - (int64_t)corpus->documents.count) > 0 &&
           file < (int64_t)feed->source.repo.count && documents_bytes(corpus->documents) < MAX_POOL_BYTES) {
        feed->loaded = -1;
        if (read_file(feed, file++, lacking, err) < 0)
            return -1;
    }
    Documents pool = {xcalloc(corpus->documents.count, sizeof *pool.items), corpus->documents.count};
    for (size_t i = 0; i < pool.count; i++)
        pool.items[i] = corpus->documents.items[i];
    size_t distinct = documents_sort(pool), wanted = distinct / SCORED_SHARE;
    if (file < (int64_t)feed->source.repo.count)
        wanted = (size_t)scored < distinct / POOL_PER_SCORED ? (size_t)scored : distinct / POOL_PER_SCORED;
    Splits splits;
    int status = splits_make(&splits, corpus, pool, wanted ? wanted : 1, err) < 0
                     ? fail_within(err, "%s", feed->source.entry.repo)
                     : keep_chosen(feed, &splits, err);
    free(pool.items);
    return status;
}

static int write_chosen(Feed *feed, Split split, Error *err)
{
    Documents all = feed->chosen.documents, val = {all.items, feed->chosen_for_val};
    Documents documents = split == SPLIT_VAL ? val : (Documents){all.items + val.count, all.count - val.count};
    int status = build_encode(feed->build, &feed->chosen, documents, err);
    return status < 0 ? -1 : build_end_shard(feed->build, split, true, (SourcePlace){0}, err);
}

// Where each split starts, and for the scored ones where it ends.
static int find_splits(SourceWalk walks[SPLIT_COUNT], Feed *feed, Error *err)
{
    const HubSource *source = &feed->source;
    const Manifest *made = &feed->build->manifest;
    if (source->entry.val_file) {
        walks[SPLIT_VAL] = walk_shards(feed, (SourcePlace){VAL_FILE, 0}, 1);
        walks[SPLIT_HELDOUT] =
            walk_shards(feed, (SourcePlace){HELDOUT_FILE, 0}, source->repo.files[HELDOUT_FILE].path ? 1 : 0);
        walks[SPLIT_TRAIN].place = (SourcePlace){FIRST_TRAIN_FILE, 0};
        return fetch_files(feed, 0, source->repo.count, err);
    }
    if (manifest_count(made, SPLIT_VAL) && manifest_count(made, SPLIT_HELDOUT)) {
        walks[SPLIT_TRAIN].place = place_after(made, SPLIT_HELDOUT, (SourcePlace){0});
        return 0;
    }
    bool certain = false;
    if (fetch_files(feed, 0, made->shard_count ? 1 : hub_source_reach_all(source, &certain), err) < 0 ||
        load_file(feed, 0, 1, err) < 0)
        return -1;
    SourceWalk walk = {.end_file = (int64_t)source->repo.count};
    int64_t scored = hub_source_scored_documents(source, (int64_t)feed->build->corpus.documents.count);
    if (source->recipe.splits[0])
        return choose_scored(feed, scored, err);
    for (Split split = SPLIT_VAL; split <= SPLIT_HELDOUT; split++) {
        walk.left = scored;
        walks[split] = walk;
        for (Documents passed = {.count = 1}; passed.count;)
            if (walk_next(&passed, feed, &walk, err) < 0)
                return -1;
    }
    walks[SPLIT_TRAIN].place = walk.place;
    return 0;
}

static int write_training_shards(Feed *feed, SourcePlace place, Error *err)
{
    Manifest *made = &feed->build->manifest;
    int64_t files = (int64_t)feed->source.repo.count;
    place = place_after(made, SPLIT_TRAIN, place);
    for (size_t done = 0; (done = manifest_count(made, SPLIT_TRAIN)) < feed->source.shards && place.file < files;) {
        SourceWalk walk = walk_shards(feed, place, 1);
        walk.after = (int64_t)(feed->source.shards - done - 1) * SHARD_DOCUMENTS;
        if (write_shard(feed, SPLIT_TRAIN, &walk, err) < 0)
            return -1;
        if (feed->source.entry.val_file && manifest_count(made, SPLIT_TRAIN) == done)
            return fail(err, "%s has no documents", feed->source.repo.files[place.file].copy);
        place = walk.place;
        if (feed->source.shards > 1 && manifest_count(made, SPLIT_TRAIN) > done)
            progress_note("shard %zu of %zu is ready", done + 1, feed->source.shards);
    }
    made->complete = place.file == files && !feed->source.offline;
    return manifest_count(made, SPLIT_TRAIN) ? 0 : no_documents(feed, SPLIT_TRAIN, err);
}

static int write_splits(Feed *feed, Error *err)
{
    const Manifest *made = &feed->build->manifest;
    SourceWalk walks[SPLIT_COUNT] = {0};
    if (find_splits(walks, feed, err) < 0 ||
        (!feed->build->tokenizer && train_tokenizer(feed, walks[SPLIT_TRAIN].place, err) < 0))
        return -1;
    for (Split split = SPLIT_VAL; split <= SPLIT_HELDOUT; split++)
        if (!manifest_count(made, split) &&
            (feed->chosen_for_val ? write_chosen(feed, split, err) : write_shard(feed, split, &walks[split], err)) < 0)
            return -1;
    if (!manifest_count(made, SPLIT_VAL))
        return no_documents(feed, SPLIT_VAL, err);
    if (!manifest_count(made, SPLIT_HELDOUT) && feed->source.entry.heldout_file)
        progress_note("%s is not to be had, so there are no held-out rows for final scores",
                      feed->source.entry.heldout_file);
    if (!feed->source.published && stored_text_guard(&feed->guard, &feed->chosen, feed->build, err) < 0)
        return -1;
    return write_training_shards(feed, walks[SPLIT_TRAIN].place, err);
}

static int add_what_is_missing(Feed *feed, Error *err)
{
    Build *build = feed->build;
    const HubRepo *repo = &feed->source.repo;
    if (hub_source_list(&feed->source, &build->manifest, err) < 0)
        return -1;
    if (!feed->source.offline)
        memcpy(build->manifest.commit, repo->commit, sizeof repo->commit);
    if (!feed->source.published)
        progress_note("%s has %zu data file%s, from %s on; --include chooses others", repo->repo, repo->count,
                      repo->count == 1 ? "" : "s", repo->files[0].path);
    build->corpus.keep_empty = feed->source.entry.val_file != NULL; // as the original does
    return write_splits(feed, err);
}

int build_from_hub(Build *build, Error *err)
{
    Feed feed = {.build = build, .loaded = -1, .chosen = {.dir = build->dir, .threads = build->threads}};
    Manifest earlier = build_earlier(build->dir, build->options);
    int status = hub_source_init(&feed.source, build->options, &earlier, err);
    manifest_free(&earlier);
    feed.source.optional = build->optional;
    if (status == 0)
        status = build_resume(build, &feed.source.recipe, err);
    if (status == 0 && !hub_source_is_satisfied(&feed.source, &build->manifest))
        status = add_what_is_missing(&feed, err);
    if (status == 0)
        status = build_finish(build, err);
    size_t shards = manifest_count(&build->manifest, SPLIT_TRAIN);
    if (status == 0 && !build->optional && build->options->shards && shards != (size_t)build->options->shards)
        progress_note("%s %s %zu training shard%s", build->options->name,
                      shards > (size_t)build->options->shards ? "keeps its" : "has only enough for", shards,
                      shards == 1 ? "" : "s");
    guard_close(&feed.guard);
    corpus_clear(&feed.chosen);
    hub_source_free(&feed.source);
    return status;
}

static void forecast_files(Forecast *out, const HubSource *source, const Manifest *made)
{
    size_t first = 0, end = source->repo.count, done = manifest_count(made, SPLIT_TRAIN);
    bool certain = true;
    if (!source->entry.val_file && manifest_count(made, SPLIT_HELDOUT)) {
        SourcePlace place = place_after(made, SPLIT_TRAIN, place_after(made, SPLIT_HELDOUT, (SourcePlace){0}));
        first = (size_t)place.file;
        end = hub_source_reach(source, first, place.document + (int64_t)(source->shards - done) * SHARD_DOCUMENTS,
                               &certain);
    } else if (!source->entry.val_file) {
        end = hub_source_reach_all(source, &certain);
    }
    int64_t all_text = 0, largest = 0;
    for (size_t i = first; i < end; i++) {
        if (source->entry.val_file && !hub_source_needs_file(source, made, i))
            continue;
        const HubFile *file = &source->repo.files[i];
        char *copy = download_find(&source->repo, file, false);
        forecast_add(out, copy ? copy : file->path, file->size, !copy);
        free(copy);
        int64_t text = likely_text_bytes(file->path, file->size);
        all_text += text;
        largest = text > largest ? text : largest;
    }
    out->disk_bytes += likely_disk_bytes(all_text, largest);
    out->at_least = !certain;
}

int hub_forecast(Forecast *out, const PrepareOptions *options, Error *err)
{
    char *dir = NULL;
    if (dataset_dir(&dir, options->name, err) < 0)
        return -1;
    HubSource source;
    Manifest made = build_earlier(dir, options);
    int status = hub_source_init(&source, options, &made, err);
    if (status == 0 && !may_replace(options))
        status = store_check_recipe(options->name, dir, &source.recipe, err);
    if (!recipes_equal(&made.recipe, &source.recipe))
        manifest_free(&made);
    if (status == 0 && !hub_source_is_satisfied(&source, &made) && (status = hub_source_list(&source, &made, err)) == 0)
        forecast_files(out, &source, &made);
    hub_source_free(&source);
    manifest_free(&made);
    free(dir);
    return status;
}
