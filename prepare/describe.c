#include "prepare/prepare.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "data/manifest.h"
#include "prepare/catalogue.h"
#include "prepare/store.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void add_totals(cJSON *object, ShardTotals totals)
{
    cJSON_AddNumberToObject(object, "documents", (double)totals.documents);
    cJSON_AddNumberToObject(object, "bytes", (double)totals.bytes);
    cJSON_AddNumberToObject(object, "tokens", (double)totals.tokens);
}

// A path may hold any bytes, and neither a terminal nor JSON may.
static char *printable(const char *text)
{
    Buffer safe = {0};
    text_append_printable(&safe, text, false);
    return buffer_take(&safe);
}

typedef struct {
    const char *name, *dir; // safe to print
    Manifest manifest;
    int vocab;
    const ReadCounts *counts;
    double seconds;
} Prepared;

static void print_dataset_json(const Prepared *dataset)
{
    cJSON *root = cJSON_CreateObject();
    cJSON_AddStringToObject(root, "name", dataset->name);
    add_totals(root, manifest_totals(&dataset->manifest, SPLIT_COUNT));
    cJSON_AddNumberToObject(root, "vocab", dataset->vocab);
    cJSON_AddStringToObject(root, "hash", manifest_hash(&dataset->manifest).hex);
    cJSON_AddStringToObject(root, "path", dataset->dir);
    cJSON *splits = cJSON_AddObjectToObject(root, "splits");
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        cJSON *object = cJSON_AddObjectToObject(splits, split_names[split]);
        ShardTotals totals = manifest_totals(&dataset->manifest, split);
        add_totals(object, totals);
        cJSON_AddNumberToObject(object, "shards", (double)totals.shards);
    }
    cJSON_AddNumberToObject(root, "files", (double)dataset->counts->files);
    cJSON_AddNumberToObject(root, "skipped_binary_files", (double)dataset->counts->binary_files);
    cJSON_AddNumberToObject(root, "skipped_empty_documents", (double)dataset->counts->empty_documents);
    cJSON_AddNumberToObject(root, "dropped_duplicates", (double)dataset->counts->duplicates);
    cJSON_AddNumberToObject(root, "seconds", (double)(int64_t)(1000 * dataset->seconds) / 1000);
    json_print(root);
    cJSON_Delete(root);
}

static void print_count(const char *what, int64_t count)
{
    if (count)
        printf("%s: %" PRId64 "\n", what, count);
}

static void print_dataset(const Prepared *dataset)
{
    printf("%-8s %7s %12s %10s %14s\n", "split", "shards", "documents", "text", "tokens");
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        ShardTotals totals = manifest_totals(&dataset->manifest, split);
        printf("%-8s %7" PRId64 " %12" PRId64 " %10s %14" PRId64 "\n", split_names[split], totals.shards,
               totals.documents, size_text(totals.bytes).text, totals.tokens);
    }
    print_count("binary files skipped", dataset->counts->binary_files);
    print_count("empty documents skipped", dataset->counts->empty_documents);
    print_count("exact and near copies of validation and held-out documents dropped", dataset->counts->duplicates);
    printf("%s is ready in %s, with a vocabulary of %d (%.1f s)\n", dataset->name, dataset->dir, dataset->vocab,
           dataset->seconds);
    printf("next: autoresearch train --dataset %s\n", dataset->name);
}

int describe_dataset(const char *name, const ReadCounts *counts, double seconds, bool json, Error *err)
{
    Prepared dataset = {.name = name, .counts = counts, .seconds = seconds};
    Tokenizer *tokenizer = NULL;
    char *dir = NULL, *shown = NULL;
    bool failed = dataset_dir(&dir, name, err) < 0 || manifest_load(&dataset.manifest, dir, MANIFEST_FILE, err) < 0 ||
                  manifest_open_tokenizer(&tokenizer, &dataset.manifest, dir, err) < 0;
    if (!failed) {
        dataset.dir = shown = printable(dir);
        dataset.vocab = tokenizer_vocab(tokenizer);
        (json ? print_dataset_json : print_dataset)(&dataset);
    }
    tokenizer_free(tokenizer);
    manifest_free(&dataset.manifest);
    free(shown);
    free(dir);
    return failed ? -1 : 0;
}

void describe_forecast(const char *name, const Forecast *forecast, bool json)
{
    cJSON *root = cJSON_CreateObject();
    cJSON_AddStringToObject(root, "name", name);
    cJSON_AddNumberToObject(root, "fetch_bytes", (double)forecast->fetch_bytes);
    cJSON_AddNumberToObject(root, "disk_bytes", (double)forecast->disk_bytes);
    cJSON_AddBoolToObject(root, "at_least", forecast->at_least);
    cJSON *files = cJSON_AddArrayToObject(root, "files");
    for (size_t i = 0; i < forecast->count; i++) {
        const PlannedFile *file = &forecast->files[i];
        char *path = printable(file->path);
        cJSON *object = cJSON_CreateObject();
        cJSON_AddStringToObject(object, "path", path);
        cJSON_AddNumberToObject(object, "size", (double)file->size);
        cJSON_AddBoolToObject(object, "fetch", file->fetch);
        cJSON_AddItemToArray(files, object);
        if (!json)
            printf("%-5s %10s  %s\n", file->fetch ? "fetch" : "read", size_text(file->size).text, path);
        free(path);
    }
    if (json)
        json_print(root);
    else if (forecast->count == 0)
        printf("%s is prepared; there is nothing to fetch\n", name);
    else
        printf("%s would fetch %s and need about %s of disk%s\n", name, size_text(forecast->fetch_bytes).text,
               size_text(forecast->disk_bytes).text,
               forecast->at_least ? ", or more if these files hold too few documents" : "");
    cJSON_Delete(root);
}

static void list_versions(cJSON *list, const char *dir, const Manifest *current, bool json)
{
    Versions earlier = versions_load(dir);
    for (size_t i = 0; i < earlier.count; i++) {
        Digest hash = manifest_hash(&earlier.items[i]);
        int64_t tokens = manifest_totals(&earlier.items[i], SPLIT_TRAIN).tokens,
                bytes = store_bytes_of(current, earlier, i);
        cJSON *object = cJSON_CreateObject();
        cJSON_AddStringToObject(object, "hash", hash.hex);
        cJSON_AddNumberToObject(object, "train_tokens", (double)tokens);
        cJSON_AddNumberToObject(object, "own_bytes", (double)bytes);
        cJSON_AddItemToArray(list, object);
        char state[32];
        snprintf(state, sizeof state, "%.1fM tokens", (double)tokens / 1e6);
        if (!json)
            printf("  %-18.12s %-15s an earlier version; --forget frees %s\n", hash.hex, state, size_text(bytes).text);
    }
    versions_free(&earlier);
}

static void list_one(cJSON *list, const char *name, const char *about, const char *repo, bool json)
{
    char *dir = NULL, state[32] = "-";
    Manifest manifest = {0};
    Error ignored;
    bool prepared =
        dataset_dir(&dir, name, &ignored) == 0 && manifest_load(&manifest, dir, MANIFEST_FILE, &ignored) == 0;
    int64_t tokens = manifest_totals(&manifest, SPLIT_TRAIN).tokens;
    cJSON *object = cJSON_CreateObject();
    cJSON_AddStringToObject(object, "name", name);
    cJSON_AddStringToObject(object, "about", about);
    cJSON_AddItemToObject(object, "repository", repo ? cJSON_CreateString(repo) : cJSON_CreateNull());
    cJSON_AddBoolToObject(object, "prepared", prepared);
    cJSON_AddNumberToObject(object, "train_tokens", (double)tokens);
    cJSON_AddItemToArray(list, object);
    if (prepared)
        snprintf(state, sizeof state, "%.1fM tokens", (double)tokens / 1e6);
    if (!json)
        printf("%-20s %-15s %s\n", name, state, about);
    if (prepared) {
        cJSON_AddStringToObject(object, "hash", manifest_hash(&manifest).hex);
        list_versions(cJSON_AddArrayToObject(object, "earlier_versions"), dir, &manifest, json);
    }
    manifest_free(&manifest);
    free(dir);
}

static void list_folder(cJSON *list, const char *folder, bool json)
{
    char *name = xstrdup(folder);
    bool from_hub = text_starts_with(name, "hf+") && strchr(name + 3, '+');
    if (from_hub) {
        name[2] = ':';
        *strchr(name, '+') = '/';
    }
    if (!catalogue_find(name) && dataset_exists(name))
        list_one(list, name, from_hub ? "from Hugging Face" : "your own files", from_hub ? name + 3 : NULL, json);
    free(name);
}

void describe_list(bool json)
{
    cJSON *root = cJSON_CreateObject(), *list = cJSON_AddArrayToObject(root, "datasets");
    if (!json)
        printf("%-20s %-15s %s\n", "name", "prepared", "contents");
    for (const CatalogueEntry *entry = catalogue; entry->name; entry++)
        list_one(list, entry->name, entry->about, entry->repo, json);
    char *dir = datasets_dir();
    struct dirent **folders = NULL;
    int count = scandir(dir, &folders, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        list_folder(list, folders[i]->d_name, json);
        free(folders[i]);
    }
    free(folders);
    free(dir);
    if (json)
        json_print(root);
    else
        puts("Any other dataset on Hugging Face is hf:OWNER/NAME, and NAME --from PATH makes one from your files.");
    cJSON_Delete(root);
}
