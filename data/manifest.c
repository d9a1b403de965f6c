#include "data/manifest.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool recipes_equal(const Recipe *a, const Recipe *b)
{
    return strcmp(a->source, b->source) == 0 && strcmp(a->column, b->column) == 0 &&
           strcmp(a->encoding, b->encoding) == 0 && strcmp(a->splits, b->splits) == 0 && a->vocab == b->vocab &&
           a->split_long == b->split_long && a->least_score == b->least_score;
}

bool recipe_is_of_documents(const Recipe *recipe)
{
    return text_starts_with(recipe->source, DOCUMENTS_SOURCE);
}

char *datasets_dir(void)
{
    char *cache = cache_dir(), *dir = xformat("%s/datasets", cache);
    free(cache);
    return dir;
}

int dataset_dir(char **out, const char *name, Error *err)
{
    char *folder = NULL;
    if (dataset_folder_name(&folder, name, err) < 0)
        return -1;
    char *parent = datasets_dir();
    *out = xformat("%s/%s", parent, folder);
    free(parent);
    free(folder);
    return 0;
}

static bool read_count(int64_t *out, const cJSON *object, const char *key)
{
    *out = json_count(object, key, 1LL << 44, -1);
    return *out >= 0;
}

static bool read_digest(Digest *out, const cJSON *object, const char *key)
{
    const char *hex = json_string(object, key, "");
    snprintf(out->hex, sizeof out->hex, "%s", hex);
    return strlen(hex) == 64 && strspn(hex, "0123456789abcdef") == 64;
}

static bool read_shard(ManifestShard *out, const cJSON *object)
{
    out->split = SPLIT_TRAIN;
    while (out->split < SPLIT_COUNT && strcmp(split_names[out->split], json_string(object, "split", "")) != 0)
        out->split++;
    return out->split < SPLIT_COUNT && read_digest(&out->sha256, object, "sha256") &&
           read_count(&out->size, object, "size") && read_count(&out->documents, object, "documents") &&
           read_count(&out->tokens, object, "tokens") && read_count(&out->text_bytes, object, "text_bytes") &&
           read_count(&out->next.file, object, "next_file") && read_count(&out->next.document, object, "next_document");
}

static int from_json(Manifest *out, const cJSON *root, Error *err)
{
    double version = json_number(root, "version", 0);
    if (version != MANIFEST_VERSION)
        return fail(err, "format version %g; this program reads version %d", version, MANIFEST_VERSION);
    snprintf(out->recipe.source, sizeof out->recipe.source, "%s", json_string(root, "source", ""));
    snprintf(out->recipe.column, sizeof out->recipe.column, "%s", json_string(root, "column", ""));
    snprintf(out->recipe.encoding, sizeof out->recipe.encoding, "%s", json_string(root, "encoding", ""));
    snprintf(out->recipe.splits, sizeof out->recipe.splits, "%s", json_string(root, "splits", ""));
    out->recipe.least_score = (int)json_count(root, "least_score", INT32_MAX, 0);
    snprintf(out->commit, sizeof out->commit, "%s", json_string(root, "commit", ""));
    out->complete = json_bool(root, "complete", false);
    out->guarded = json_bool(root, "guarded", false);
    int64_t vocab = 0, split_long = 0;
    const cJSON *shards = json_get(root, "shards");
    if (!read_count(&vocab, root, "vocab") || vocab < MIN_VOCAB || vocab > MAX_VOCAB ||
        !read_count(&split_long, root, "split_long") || split_long > INT32_MAX ||
        !read_count(&out->tokenizer_characters, root, "tokenizer_characters") ||
        !read_digest(&out->tokenizer, root, "tokenizer_sha256") || !shards || !cJSON_IsArray(shards))
        return fail(err, "a field is missing or out of range");
    out->recipe.vocab = (int)vocab;
    out->recipe.split_long = (int)split_long;
    for (const cJSON *item = shards->child; item; item = item->next) {
        ManifestShard shard = {0};
        if (!read_shard(&shard, item))
            return fail(err, "a field of shard %zu is missing or out of range", out->shard_count);
        manifest_add(out, shard);
    }
    return 0;
}

int manifest_load(Manifest *out, const char *dir, const char *file, Error *err)
{
    *out = (Manifest){0};
    char *path = xformat("%s/%s", dir, file);
    cJSON *root = NULL;
    int status = json_load(&root, path, MANIFEST_MAX_BYTES, err);
    if (status == 0 && from_json(out, root, err) < 0)
        status = fail_within(err, "%s", path);
    if (status < 0)
        manifest_free(out);
    cJSON_Delete(root);
    free(path);
    return status;
}

static cJSON *shard_to_json(const ManifestShard *shard)
{
    cJSON *object = cJSON_CreateObject();
    cJSON_AddStringToObject(object, "split", split_names[shard->split]);
    cJSON_AddStringToObject(object, "sha256", shard->sha256.hex);
    cJSON_AddNumberToObject(object, "size", (double)shard->size);
    cJSON_AddNumberToObject(object, "documents", (double)shard->documents);
    cJSON_AddNumberToObject(object, "tokens", (double)shard->tokens);
    cJSON_AddNumberToObject(object, "text_bytes", (double)shard->text_bytes);
    cJSON_AddNumberToObject(object, "next_file", (double)shard->next.file);
    cJSON_AddNumberToObject(object, "next_document", (double)shard->next.document);
    return object;
}

int manifest_save(const Manifest *manifest, const char *dir, const char *file, Error *err)
{
    cJSON *root = cJSON_CreateObject();
    cJSON_AddNumberToObject(root, "version", MANIFEST_VERSION);
    cJSON_AddStringToObject(root, "source", manifest->recipe.source);
    cJSON_AddStringToObject(root, "commit", manifest->commit);
    cJSON_AddStringToObject(root, "column", manifest->recipe.column);
    cJSON_AddStringToObject(root, "encoding", manifest->recipe.encoding);
    cJSON_AddStringToObject(root, "splits", manifest->recipe.splits);
    cJSON_AddNumberToObject(root, "least_score", manifest->recipe.least_score);
    cJSON_AddNumberToObject(root, "vocab", manifest->recipe.vocab);
    cJSON_AddNumberToObject(root, "split_long", manifest->recipe.split_long);
    cJSON_AddBoolToObject(root, "complete", manifest->complete);
    cJSON_AddBoolToObject(root, "guarded", manifest->guarded);
    cJSON_AddStringToObject(root, "tokenizer_sha256", manifest->tokenizer.hex);
    cJSON_AddNumberToObject(root, "tokenizer_characters", (double)manifest->tokenizer_characters);
    cJSON *shards = cJSON_AddArrayToObject(root, "shards");
    for (size_t i = 0; i < manifest->shard_count; i++)
        cJSON_AddItemToArray(shards, shard_to_json(&manifest->shards[i]));
    char *text = cJSON_Print(root), *path = xformat("%s/%s", dir, file);
    int status = file_replace(path, text, strlen(text), 0644, err);
    free(path);
    cJSON_free(text);
    cJSON_Delete(root);
    return status;
}

void manifest_add(Manifest *manifest, ManifestShard shard)
{
    manifest->shards = array_grow(manifest->shards, manifest->shard_count, sizeof shard);
    manifest->shards[manifest->shard_count++] = shard;
}

ShardTotals manifest_totals(const Manifest *manifest, Split split)
{
    ShardTotals sum = {0};
    for (size_t i = 0; i < manifest->shard_count; i++) {
        const ManifestShard *shard = &manifest->shards[i];
        if (split == SPLIT_COUNT || shard->split == split)
            sum = (ShardTotals){sum.shards + 1, sum.documents + shard->documents, sum.bytes + shard->text_bytes,
                                sum.tokens + shard->tokens};
    }
    return sum;
}

size_t manifest_count(const Manifest *manifest, Split split)
{
    return (size_t)manifest_totals(manifest, split).shards;
}

Digest manifest_hash(const Manifest *manifest)
{
    Sha256 hash = sha256_begin();
    sha256_add(&hash, manifest->tokenizer.hex, sizeof manifest->tokenizer.hex);
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        sha256_add(&hash, split_names[split], strlen(split_names[split]));
        for (size_t i = 0; i < manifest->shard_count; i++)
            if (manifest->shards[i].split == split)
                sha256_add(&hash, manifest->shards[i].sha256.hex, sizeof(Digest));
    }
    return sha256_end(&hash);
}

void manifest_free(Manifest *manifest)
{
    free(manifest->shards);
    *manifest = (Manifest){0};
}

char *manifest_tokenizer_path(const Manifest *manifest, const char *dir)
{
    return xformat("%s/tokenizer-%.16s.json", dir, manifest->tokenizer.hex);
}

char *manifest_shard_path(const ManifestShard *shard, const char *dir)
{
    return xformat("%s/%s-%.16s.bin", dir, split_names[shard->split], shard->sha256.hex);
}

static int check_hash(const char *path, const void *bytes, size_t size, const Digest *wanted, Error *err)
{
    Digest got = sha256_of(bytes, size);
    if (strcmp(got.hex, wanted->hex) != 0)
        return fail(err, "%s is damaged: its SHA-256 is %.16s..., and the manifest's is %.16s...", path, got.hex,
                    wanted->hex);
    return 0;
}

int manifest_open_tokenizer(Tokenizer **out, const Manifest *manifest, const char *dir, Error *err)
{
    char *path = manifest_tokenizer_path(manifest, dir);
    Buffer text = {0};
    int status = 0;
    if (file_read(&text, path, TOKENIZER_MAX_FILE_BYTES, err) < 0 ||
        check_hash(path, text.data, text.size, &manifest->tokenizer, err) < 0)
        status = -1;
    else if (tokenizer_load(out, text.data, text.size, err) < 0)
        status = fail_within(err, "%s", path);
    buffer_free(&text);
    free(path);
    return status;
}

int manifest_open_shard(Shard *out, Mapping *mapping, const ManifestShard *shard, const char *dir, int vocab,
                        Error *err)
{
    char *path = manifest_shard_path(shard, dir);
    int status = file_map(mapping, path, err);
    if (status == 0 && mapping->size != (size_t)shard->size)
        status = fail(err, "%s is truncated or damaged: it has %zu bytes and should have %" PRId64, path, mapping->size,
                      shard->size);
    if (status == 0)
        status = check_hash(path, mapping->data, mapping->size, &shard->sha256, err);
    if (status == 0 && shard_parse(out, mapping->data, mapping->size, vocab, err) < 0)
        status = fail_within(err, "%s", path);
    if (status < 0)
        file_unmap(mapping);
    free(path);
    return status;
}
