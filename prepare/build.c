#include "prepare/build.h"

#include "base/memory.h"
#include "prepare/store.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int build_open(Build *out, const PrepareOptions *options, Error *err)
{
    *out = (Build){
        .options = options, .lock = -1, .threads = options->threads ? options->threads : parallel_default_threads()};
    if (dataset_dir(&out->dir, options->name, err) < 0 || dir_make(out->dir, err) < 0)
        return -1;
    out->corpus = (Corpus){.dir = out->dir, .threads = out->threads};
    out->lock = store_lock(out->dir, err);
    return out->lock < 0 ? -1 : 0;
}

Manifest build_earlier(const char *dir, const PrepareOptions *options)
{
    Manifest earlier = {0};
    Error ignored;
    if (!options->rebuild && manifest_load(&earlier, dir, MANIFEST_FILE, &ignored) < 0)
        manifest_load(&earlier, dir, DRAFT_FILE, &ignored);
    return earlier;
}

bool may_replace(const PrepareOptions *options)
{
    return options->replace || options->rebuild;
}

typedef struct {
    const Build *build;
    bool *sound;
} Inspection;

static int inspect_shard(void *context, size_t index, int worker, Error *err)
{
    (void)worker;
    const Inspection *job = context;
    const Build *build = job->build;
    Shard shard;
    Mapping mapping;
    job->sound[index] = manifest_open_shard(&shard, &mapping, &build->manifest.shards[index], build->dir,
                                            tokenizer_vocab(build->tokenizer), err) == 0;
    if (!job->sound[index])
        progress_note("%s; making it again", err->message);
    file_unmap(&mapping);
    return 0;
}

static void drop_damaged_shards(Build *build)
{
    Manifest *manifest = &build->manifest;
    Inspection job = {build, xcalloc(manifest->shard_count, sizeof(bool))};
    Error never;
    parallel_for(manifest->shard_count, build->threads, inspect_shard, &job, &never);
    bool broken[SPLIT_COUNT] = {false};
    size_t kept = 0;
    for (size_t i = 0; i < manifest->shard_count; i++)
        if (!(broken[manifest->shards[i].split] |= !job.sound[i]))
            manifest->shards[kept++] = manifest->shards[i];
    manifest->complete &= kept == manifest->shard_count;
    manifest->shard_count = kept;
    free(job.sound);
}

void build_start_writer(Build *build)
{
    build->writer = shard_writer_new(build->dir, build->tokenizer, build->manifest.recipe.split_long, build->threads);
}

// A draft that a replacement left behind is not carried on unasked.
static bool can_resume(Build *build, const char *file, const Recipe *recipe, const Manifest *current)
{
    Error ignored;
    return manifest_load(&build->manifest, build->dir, file, &ignored) == 0 &&
           recipes_equal(&build->manifest.recipe, recipe) &&
           (!current || may_replace(build->options) || store_manifests_agree(&build->manifest, current)) &&
           manifest_open_tokenizer(&build->tokenizer, &build->manifest, build->dir, &ignored) == 0;
}

int build_resume(Build *build, const Recipe *recipe, Error *err)
{
    const PrepareOptions *options = build->options;
    if (!may_replace(options) && store_check_recipe(options->name, build->dir, recipe, err) < 0)
        return -1;
    const char *const files[] = {DRAFT_FILE, MANIFEST_FILE};
    Manifest current = {0};
    Error ignored;
    bool has_one = !options->rebuild && manifest_load(&current, build->dir, MANIFEST_FILE, &ignored) == 0 &&
                   recipes_equal(&current.recipe, recipe);
    for (size_t i = 0; i < COUNT_OF(files) && !options->rebuild && !build->tokenizer; i++)
        if (!can_resume(build, files[i], recipe, has_one ? &current : NULL))
            manifest_free(&build->manifest);
    if (build->tokenizer) {
        drop_damaged_shards(build);
        build_start_writer(build);
    } else if (has_one) { // its tokenizer is damaged, and is trained again on the same text
        build->manifest =
            (Manifest){.recipe = *recipe, .guarded = true, .tokenizer_characters = current.tokenizer_characters};
        memcpy(build->manifest.commit, current.commit, sizeof current.commit);
    } else {
        build->manifest = (Manifest){.recipe = *recipe, .guarded = true};
    }
    manifest_free(&current);
    return 0;
}

int build_tokenizer(Build *build, PieceCounts *counts, Error *err)
{
    int wanted = build->manifest.recipe.vocab - MIN_VOCAB;
    Merge *merges = xcalloc((size_t)wanted, sizeof *merges);
    PieceTable pieces = piece_counts_take(counts);
    int count = bpe_train(merges, wanted, &pieces), status = tokenizer_new(&build->tokenizer, merges, count, err);
    free(merges);
    if (status < 0)
        return -1;
    if (count < wanted)
        progress_note("the text ran out of pairs to merge, so the vocabulary has %d tokens, not %d", MIN_VOCAB + count,
                      MIN_VOCAB + wanted);
    build_start_writer(build);
    Buffer text = {0};
    tokenizer_save(build->tokenizer, &text);
    build->manifest.tokenizer = sha256_of(text.data, text.size);
    build->manifest.tokenizer_characters = counts->characters;
    char *path = manifest_tokenizer_path(&build->manifest, build->dir);
    if (!may_replace(build->options))
        status = store_check_tokenizer(build->options->name, build->dir, &build->manifest, err);
    if (status == 0)
        status = file_replace(path, text.data, text.size, 0644, err);
    free(path);
    buffer_free(&text);
    return status < 0 ? -1 : manifest_save(&build->manifest, build->dir, DRAFT_FILE, err);
}

int build_encode(Build *build, const Corpus *corpus, Documents documents, Error *err)
{
    Progress progress = progress_begin("encoding", documents_bytes(documents));
    int status = shard_writer_add(build->writer, corpus, documents, &progress, err);
    progress_end(&progress);
    return status;
}

int build_end_shard(Build *build, Split split, bool shuffle, SourcePlace next, Error *err)
{
    ManifestShard shard;
    if (shard_writer_finish(build->writer, &shard, split, shuffle, err) < 0)
        return -1;
    shard.next = next;
    manifest_add(&build->manifest, shard);
    return manifest_save(&build->manifest, build->dir, DRAFT_FILE, err);
}

int build_finish(Build *build, Error *err)
{
    return store_commit(build->options->name, build->dir, &build->manifest, may_replace(build->options), err);
}

void build_close(Build *build)
{
    shard_writer_free(build->writer);
    tokenizer_free(build->tokenizer);
    manifest_free(&build->manifest);
    corpus_clear(&build->corpus);
    if (build->lock >= 0)
        close(build->lock);
    free(build->dir);
}
