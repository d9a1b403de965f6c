#include "prepare/store.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/progress.h"
#include "base/store/lock.h"
#include "base/text.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int store_lock(const char *dir, Error *err)
{
    char *path = xformat("%s/lock", dir);
    int lock = lock_open(path, O_RDWR | O_CREAT, LOCK_ANNOUNCED, err);
    free(path);
    return lock;
}

static int refuse(const char *name, const char *difference, Error *err)
{
    return fail(err,
                "there is a dataset named %s already, %s. It is unchanged. Choose another name, or add --replace; "
                "tags and checkpoints then keep the version that they began with",
                name, difference);
}

static bool is_of_later_format(const char *dir)
{
    char *path = xformat("%s/" MANIFEST_FILE, dir);
    cJSON *root = NULL;
    Error ignored;
    bool later =
        json_load(&root, path, MANIFEST_MAX_BYTES, &ignored) == 0 && json_number(root, "version", 0) > MANIFEST_VERSION;
    cJSON_Delete(root);
    free(path);
    return later;
}

static void describe_difference(Buffer *out, const Recipe *old, const Recipe *new)
{
    if (strcmp(old->source, new->source) != 0)
        buffer_puts(out, recipe_is_of_documents(old) ? "made from other text (--add adds text to it)"
                                                     : "made from other files of the repository");
    else if (strcmp(old->column, new->column) != 0)
        buffer_puts(out, "made with another --column");
    else if (strcmp(old->encoding, new->encoding) != 0)
        buffer_puts(out, "made with another --encoding");
    else if (old->vocab != new->vocab)
        buffer_printf(out, "made with --vocab %d", old->vocab);
    else if (old->split_long != new->split_long && old->split_long)
        buffer_printf(out, "made with --split-long %d", old->split_long);
    else
        buffer_puts(out, old->split_long != new->split_long ? "made without --split-long"
                                                            : "whose splits were chosen in another way");
}

int store_check_recipe(const char *name, const char *dir, const Recipe *recipe, Error *err)
{
    Manifest old;
    Error ignored;
    Buffer difference = {0};
    if (manifest_load(&old, dir, MANIFEST_FILE, &ignored) < 0) {
        if (is_of_later_format(dir))
            buffer_puts(&difference, "which a later version of this program made");
    } else if (!recipes_equal(&old.recipe, recipe)) {
        describe_difference(&difference, &old.recipe, recipe);
    }
    int status = difference.size ? refuse(name, difference.data, err) : 0;
    buffer_free(&difference);
    manifest_free(&old);
    return status;
}

int store_check_tokenizer(const char *name, const char *dir, const Manifest *manifest, Error *err)
{
    Manifest old;
    Error unreadable;
    char *path = manifest_tokenizer_path(manifest, dir);
    bool other = manifest_load(&old, dir, MANIFEST_FILE, &unreadable) < 0 && dataset_exists(name) && !path_exists(path);
    manifest_free(&old);
    free(path);
    return other ? refuse(name, "whose manifest is damaged, and which has another tokenizer", err) : 0;
}

bool store_manifests_agree(const Manifest *a, const Manifest *b)
{
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        for (size_t i = 0, j = 0; i < a->shard_count && j < b->shard_count;) {
            if (a->shards[i].split != split)
                i++;
            else if (b->shards[j].split != split)
                j++;
            else if (strcmp(a->shards[i++].sha256.hex, b->shards[j++].sha256.hex) != 0)
                return false;
        }
    }
    return strcmp(a->tokenizer.hex, b->tokenizer.hex) == 0;
}

static bool extends(const Manifest *new, const Manifest *old)
{
    for (Split split = 0; split < SPLIT_COUNT; split++)
        if (manifest_count(new, split) < manifest_count(old, split))
            return false;
    return store_manifests_agree(new, old);
}

// The digits in the name of a tokenizer's or a shard's file, or NULL for any other file.
static const char *hash_in_name(const char *file)
{
    const char *dash = strchr(file, '-');
    if (!dash || strspn(dash + 1, "0123456789abcdef") != 16)
        return NULL;
    return strcmp(dash + 17, text_starts_with(file, "tokenizer-") ? ".json" : ".bin") == 0 ? dash + 1 : NULL;
}

static bool uses(const Manifest *manifest, const char *hash)
{
    bool used = strncmp(manifest->tokenizer.hex, hash, 16) == 0;
    for (size_t i = 0; i < manifest->shard_count && !used; i++)
        used = strncmp(manifest->shards[i].sha256.hex, hash, 16) == 0;
    return used;
}

static size_t count_users(const Manifest *current, Versions earlier, const char *hash)
{
    size_t count = uses(current, hash);
    for (size_t i = 0; i < earlier.count; i++)
        count += uses(&earlier.items[i], hash);
    return count;
}

// Counts the tokenizers and shards that no version uses, and with `remove` deletes them and the temporary files. While
// a version's manifest is unreadable, any file may be its.
static size_t sweep(const char *dir, const Manifest *current, bool remove)
{
    Versions earlier = versions_load(dir);
    DIR *folder = opendir(dir);
    size_t count = 0;
    for (const struct dirent *entry = NULL; folder && (entry = readdir(folder));) {
        const char *file = entry->d_name, *hash = hash_in_name(file);
        bool unused = hash && count_users(current, earlier, hash) == 0;
        count += unused;
        if (remove && ((unused && !earlier.unreadable) || text_ends_with(file, ".tmp") || !strcmp(file, DRAFT_FILE)))
            unlinkat(dirfd(folder), file, 0);
    }
    if (folder)
        closedir(folder);
    versions_free(&earlier);
    return count;
}

// Whether the two have one tokenizer, and the same validation and held-out shards.
static bool score_alike(const Manifest *a, const Manifest *b)
{
    for (Split split = SPLIT_VAL; split <= SPLIT_HELDOUT; split++)
        if (manifest_count(a, split) != manifest_count(b, split))
            return false;
    for (size_t i = 0; i < a->shard_count; i++)
        if (a->shards[i].split != SPLIT_TRAIN && !uses(b, a->shards[i].sha256.hex))
            return false;
    return strcmp(a->tokenizer.hex, b->tokenizer.hex) == 0;
}

static int keep_earlier(const char *name, const char *dir, const Manifest *old, const Manifest *new, Error *err)
{
    Digest hash = manifest_hash(old);
    if (strcmp(hash.hex, manifest_hash(new).hex) == 0)
        return 0;
    if (version_save(old, dir, err) < 0)
        return -1;
    if (extends(new, old))
        return 0;
    if (score_alike(old, new))
        progress_note("this version of %s has other training text, and the same tokenizer and scored splits. Tags and "
                      "checkpoints keep the earlier one until `autoresearch prepare %s --forget %.12s`",
                      name, name, hash.hex);
    else
        progress_note("this replaces a different dataset named %s; scores on the two do not compare. Its tags and "
                      "checkpoints can use it until `autoresearch prepare %s --forget %.12s`",
                      name, name, hash.hex);
    return 0;
}

int store_commit(const char *name, const char *dir, const Manifest *manifest, bool replace, Error *err)
{
    Manifest old;
    Error unreadable;
    int status = 0;
    if (manifest_load(&old, dir, MANIFEST_FILE, &unreadable) < 0) {
        if (!replace && dataset_exists(name) && sweep(dir, manifest, false) > 0)
            status = refuse(name, "whose manifest is damaged, and which has other shards", err);
    } else if (replace || extends(manifest, &old)) {
        status = keep_earlier(name, dir, &old, manifest, err);
    } else {
        status = refuse(name, "and its damaged or missing files do not come out of this source as they were", err);
    }
    manifest_free(&old);
    if (status < 0 || manifest_save(manifest, dir, MANIFEST_FILE, err) < 0 || version_remove(manifest, dir, err) < 0)
        return -1;
    sweep(dir, manifest, true);
    return 0;
}

int64_t store_bytes_of(const Manifest *current, Versions earlier, size_t index)
{
    const Manifest *version = &earlier.items[index];
    int64_t bytes = 0;
    for (size_t i = 0; i < version->shard_count; i++)
        bytes += count_users(current, earlier, version->shards[i].sha256.hex) == 1 ? version->shards[i].size : 0;
    return bytes;
}

static int forget_locked(const char *name, const char *dir, const char *hash, Error *err)
{
    Manifest current;
    Versions earlier = versions_load(dir);
    size_t index = 0;
    int status = manifest_load(&current, dir, MANIFEST_FILE, err);
    if (status == 0 && text_starts_with(manifest_hash(&current).hex, hash))
        status = fail(err, "'%s' is the start of the current version's hash; --forget takes an earlier one's", hash);
    if (status == 0 && (status = versions_find(&index, earlier, name, hash, err)) == 0 &&
        (status = version_remove(&earlier.items[index], dir, err)) == 0) {
        sweep(dir, &current, true);
        progress_note("deleted version %.12s of %s, which had %s of its own", manifest_hash(&earlier.items[index]).hex,
                      name, size_text(store_bytes_of(&current, earlier, index)).text);
    }
    versions_free(&earlier);
    manifest_free(&current);
    return status;
}

int store_forget(const char *name, const char *hash, Error *err)
{
    char *dir = NULL;
    if (dataset_dir(&dir, name, err) < 0)
        return -1;
    int lock = dataset_exists(name) ? store_lock(dir, err) : fail(err, "there is no prepared dataset named %s", name);
    int status = lock < 0 ? -1 : forget_locked(name, dir, hash, err);
    if (lock >= 0)
        close(lock);
    free(dir);
    return status;
}
