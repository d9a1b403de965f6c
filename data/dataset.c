#include "data/dataset.h"

#include "base/memory.h"
#include "base/parallel.h"
#include "base/text.h"
#include "data/manifest.h"
#include "data/versions.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

const char *const split_names[SPLIT_COUNT] = {"train", "val", "heldout"};

// Hashing a shard also brings it into memory, so that timed steps do not wait for the disk. Past this much of a split,
// which is more than five minutes of training read, opening checks only sizes, and hashes wait for first use.
static const int64_t eager_bytes = 4LL << 30;

typedef struct {
    const ManifestShard *entry;
    bool eager;
    pthread_mutex_t lock;
    Mapping mapping; // empty until the shard has been checked
    Shard shard;
} OpenShard;

struct Dataset {
    DatasetInfo info;
    char *name, *dir;
    Manifest manifest;
    Tokenizer *tokenizer;
    OpenShard *shards; // by split
    size_t first_shard[SPLIT_COUNT + 1];
};

static size_t name_part_length(const char *text)
{
    size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-");
    return text[0] == '.' || text[0] == '-' || length > 100 ? 0 : length;
}

int dataset_folder_name(char **out, const char *name, Error *err)
{
    if (text_starts_with(name, "hf:")) {
        const char *owner = name + 3, *slash = owner + name_part_length(owner);
        if (slash == owner || *slash != '/' || !slash[1] || slash[1 + name_part_length(slash + 1)])
            return fail(err, "'%s' is not of the form hf:OWNER/NAME, such as hf:roneneldan/TinyStories", name);
        *out = xformat("hf+%.*s+%s", (int)(slash - owner), owner, slash + 1);
        return 0;
    }
    if (!name[0] || name[name_part_length(name)])
        return fail(err,
                    "'%s' cannot name a dataset: use up to 100 letters, digits, '.', '_' and '-', starting with "
                    "neither '.' nor '-', or hf:OWNER/NAME. For files, use `autoresearch prepare NAME --from PATH`",
                    name);
    *out = xstrdup(name);
    return 0;
}

bool dataset_exists(const char *name)
{
    char *dir = NULL;
    Error ignored;
    if (dataset_dir(&dir, name, &ignored) < 0)
        return false;
    char *path = xformat("%s/" MANIFEST_FILE, dir);
    bool exists = path_exists(path);
    free(path);
    free(dir);
    return exists;
}

static int say_how_to_mend(const Dataset *dataset, Error *err)
{
    return fail(err, "dataset %s: %s. To mend it, run its `autoresearch prepare %s` command again", dataset->name,
                err->message, dataset->name);
}

static int open_shard(const Dataset *dataset, OpenShard *open, Error *err)
{
    int status = 0;
    pthread_mutex_lock(&open->lock);
    if (!open->mapping.data)
        status = manifest_open_shard(&open->shard, &open->mapping, open->entry, dataset->dir, dataset->info.vocab, err);
    pthread_mutex_unlock(&open->lock);
    return status;
}

static int check_shard(void *context, size_t index, int worker, Error *err)
{
    (void)worker;
    const Dataset *dataset = context;
    OpenShard *open = &dataset->shards[index];
    char *path = manifest_shard_path(open->entry, dataset->dir);
    struct stat info;
    bool right_size = stat(path, &info) == 0 && info.st_size == open->entry->size;
    free(path);
    return open->eager || !right_size ? open_shard(dataset, open, err) : 0;
}

static void list_shards(Dataset *dataset)
{
    size_t count = 0;
    dataset->shards = xcalloc(dataset->manifest.shard_count, sizeof *dataset->shards);
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        int64_t bytes_before = 0;
        for (size_t i = 0; i < dataset->manifest.shard_count; i++) {
            const ManifestShard *entry = &dataset->manifest.shards[i];
            if (entry->split != split)
                continue;
            dataset->shards[count++] =
                (OpenShard){.entry = entry, .eager = bytes_before < eager_bytes, .lock = PTHREAD_MUTEX_INITIALIZER};
            bytes_before += entry->size;
            dataset->info.tokens[split] += entry->tokens;
            dataset->info.documents[split] += entry->documents;
        }
        dataset->first_shard[split + 1] = count;
    }
}

static int load(Dataset *dataset, Error *err)
{
    if (manifest_open_tokenizer(&dataset->tokenizer, &dataset->manifest, dataset->dir, err) < 0)
        return -1;
    bool published = !text_starts_with(dataset->name, "hf:") && !recipe_is_of_documents(&dataset->manifest.recipe);
    const int32_t *exact = tokenizer_token_bytes_exact(dataset->tokenizer);
    dataset->info = (DatasetInfo){.name = dataset->name,
                                  .hash = manifest_hash(&dataset->manifest),
                                  .vocab = tokenizer_vocab(dataset->tokenizer),
                                  .bos = tokenizer_bos(dataset->tokenizer),
                                  .published = published,
                                  .token_bytes = published ? tokenizer_token_bytes(dataset->tokenizer) : exact,
                                  .token_bytes_exact = exact};
    list_shards(dataset);
    return parallel_for(dataset->manifest.shard_count, parallel_default_threads(), check_shard, dataset, err);
}

static int find_manifest(Dataset *dataset, const char *hash, Error *err)
{
    int status = manifest_load(&dataset->manifest, dataset->dir, MANIFEST_FILE, err);
    if (!hash || !hash[0])
        return status < 0 ? say_how_to_mend(dataset, err) : 0;
    if (status == 0 && text_starts_with(manifest_hash(&dataset->manifest).hex, hash))
        return 0;
    manifest_free(&dataset->manifest);
    Versions earlier = versions_load(dataset->dir);
    size_t index = 0;
    if ((status = versions_find(&index, earlier, dataset->name, hash, err)) == 0) {
        dataset->manifest = earlier.items[index];
        earlier.items[index] = (Manifest){0};
    }
    versions_free(&earlier);
    return status;
}

int dataset_open(Dataset **out, const char *name, Error *err)
{
    return dataset_open_version(out, name, NULL, err);
}

int dataset_open_version(Dataset **out, const char *name, const char *hash, Error *err)
{
    Dataset *dataset = xcalloc(1, sizeof *dataset);
    dataset->name = xstrdup(name);
    int status = dataset_dir(&dataset->dir, name, err);
    if (status == 0 && !dataset_exists(name))
        status = fail(err, "dataset %s is not prepared: %s has no " MANIFEST_FILE ". Run `autoresearch prepare %s`",
                      name, dataset->dir, name);
    if (status == 0)
        status = find_manifest(dataset, hash, err);
    if (status == 0 && load(dataset, err) < 0)
        status = say_how_to_mend(dataset, err);
    if (status == 0)
        *out = dataset;
    else
        dataset_close(dataset);
    return status;
}

int dataset_check(const char *name, Error *err)
{
    Dataset *dataset = NULL;
    int status = dataset_open(&dataset, name, err);
    dataset_close(dataset);
    return status;
}

const DatasetInfo *dataset_info(const Dataset *dataset)
{
    return &dataset->info;
}

const Tokenizer *dataset_tokenizer(const Dataset *dataset)
{
    return dataset->tokenizer;
}

size_t dataset_shard_count(const Dataset *dataset, Split split)
{
    return dataset->first_shard[split + 1] - dataset->first_shard[split];
}

int dataset_shard(Shard *out, const Dataset *dataset, Split split, size_t index, Error *err)
{
    OpenShard *open = &dataset->shards[dataset->first_shard[split] + index];
    if (open_shard(dataset, open, err) < 0)
        return say_how_to_mend(dataset, err);
    *out = open->shard;
    return 0;
}

void dataset_close(Dataset *dataset)
{
    if (!dataset)
        return;
    for (size_t i = 0; i < dataset->first_shard[SPLIT_COUNT]; i++)
        file_unmap(&dataset->shards[i].mapping);
    free(dataset->shards);
    tokenizer_free(dataset->tokenizer);
    manifest_free(&dataset->manifest);
    free(dataset->name);
    free(dataset->dir);
    free(dataset);
}
