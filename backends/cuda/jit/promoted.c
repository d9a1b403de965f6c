#include "backends/cuda/jit/promoted.h"

#include "base/file.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/sha256.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PROMOTED_VERSION = 1, MAX_FILE_BYTES = 64 << 20 };

// A name made safe for a file: "NVIDIA_H100_PCIe", "product_64x64x64_nt".
static void append_name(Buffer *path, const char *name)
{
    buffer_putc(path, '/');
    for (; *name; name++)
        buffer_putc(path, strchr(" :/.", *name) ? '_' : *name);
}

// The card's folder, or with a task, that task's within it. The caller frees it.
static char *folder_of(const Hardware *card, const Task *task)
{
    Buffer path = {0};
    char *cache = cache_dir();
    buffer_printf(&path, "%s/promoted", cache);
    free(cache);
    append_name(&path, card->chip);
    if (task)
        append_name(&path, task->name);
    return path.data;
}

static int check_entry(Promoted *out, const cJSON *entry, const Hardware *card, Error *err)
{
    double version = json_number(entry, "version", 0);
    if (version != PROMOTED_VERSION)
        return fail(err, "its entry has version %g, and this program reads %d", version, PROMOTED_VERSION);
    const char *name = json_string(entry, "task", ""), *source = json_string(entry, "source", "");
    Task task;
    if (strncmp(name, "product:", strlen("product:")) != 0 || task_open_built_in(&task, name, err) < 0)
        return fail(err, "its entry names no product");
    out->task = task;
    if (strcmp(sha256_of(source, strlen(source)).hex, json_string(entry, "source_sha256", "")) != 0)
        return fail(err, "its files have changed since it was promoted");
    out->source = xstrdup(source);
    Digest rivals = backend_matmuls_digest();
    if (strcmp(json_string(entry, "timed_against", ""), rivals.hex) != 0)
        return fail(err, "it was timed against other kernels than the trainer now has (%s)", rivals.hex);
    double processors = json_number(entry, "processors", 0);
    if (processors != card->processors)
        return fail(err, "it was timed on %g SMs, and this card has %d", processors, card->processors);
    Buffer cubin = {0};
    int status = file_read(&cubin, out->cubin_path, MAX_FILE_BYTES, err);
    if (status == 0 && strcmp(sha256_of(cubin.data, cubin.size).hex, json_string(entry, "cubin_sha256", "")) != 0)
        status = fail(err, "its files have changed since it was promoted");
    buffer_free(&cubin);
    return status < 0 ? -1 : declaration_resolve(&out->declaration, source, &task, card->processors, err);
}

static void load_entry(Promoted *out, const char *folder, const char *name, const Hardware *card)
{
    *out = (Promoted){.cubin_path = xformat("%s/%s/kernel.cubin", folder, name)};
    snprintf(out->task.name, sizeof out->task.name, "%s", name);
    char *path = xformat("%s/%s/entry.json", folder, name);
    cJSON *entry = NULL;
    Error why;
    if (json_load(&entry, path, MAX_FILE_BYTES, &why) < 0 || check_entry(out, entry, card, &why) < 0)
        out->problem = why;
    snprintf(out->id, sizeof out->id, "%s", json_string(entry, "id", ""));
    out->in_place = json_bool(entry, "in_place", false);
    out->before_ms = json_number(entry, "before_ms", 0);
    out->after_ms = json_number(entry, "after_ms", 0);
    char *content = xformat("%s %s %s %d", out->task.name, json_string(entry, "source_sha256", ""),
                            json_string(entry, "cubin_sha256", ""), out->in_place);
    out->content = sha256_of(content, strlen(content));
    free(content);
    cJSON_Delete(entry);
    free(path);
}

size_t promoted_load(Promoted **out, const Hardware *card)
{
    char *folder = folder_of(card, NULL);
    struct dirent **names = NULL;
    int found = scandir(folder, &names, NULL, alphasort);
    size_t count = 0;
    *out = NULL;
    for (int i = 0; i < found; i++) {
        if (names[i]->d_name[0] != '.') {
            *out = array_grow(*out, count, sizeof **out);
            load_entry(&(*out)[count++], folder, names[i]->d_name, card);
        }
        free(names[i]);
    }
    free((void *)names);
    free(folder);
    return count;
}

void promoted_free(Promoted *entries, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        free(entries[i].cubin_path);
        free(entries[i].source);
    }
    free(entries);
}

void promoted_name_all(char out[PROMOTIONS_NAME_SIZE], const Promoted *entries, size_t count)
{
    Buffer all = {0};
    for (size_t i = 0; i < count; i++)
        if (!entries[i].problem.message[0])
            buffer_puts(&all, entries[i].content.hex);
    snprintf(out, PROMOTIONS_NAME_SIZE, "%.12s", all.size ? sha256_of(all.data, all.size).hex : "");
    buffer_free(&all);
}

static cJSON *entry_to_json(const Promoted *entry, const char *source, const Buffer *cubin, const Hardware *card)
{
    cJSON *json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "version", PROMOTED_VERSION);
    cJSON_AddStringToObject(json, "timed_against", backend_matmuls_digest().hex);
    cJSON_AddNumberToObject(json, "processors", card->processors);
    cJSON_AddStringToObject(json, "task", entry->task.name);
    cJSON_AddStringToObject(json, "id", entry->id);
    cJSON_AddBoolToObject(json, "in_place", entry->in_place);
    cJSON_AddNumberToObject(json, "before_ms", entry->before_ms);
    cJSON_AddNumberToObject(json, "after_ms", entry->after_ms);
    cJSON_AddStringToObject(json, "cubin_sha256", sha256_of(cubin->data, cubin->size).hex);
    cJSON_AddStringToObject(json, "source_sha256", sha256_of(source, strlen(source)).hex);
    cJSON_AddStringToObject(json, "source", source);
    return json;
}

int promoted_save(const Promoted *entry, const char *source, const Hardware *card, Error *err)
{
    char *folder = folder_of(card, &entry->task);
    char *cubin_path = xformat("%s/kernel.cubin", folder), *entry_path = xformat("%s/entry.json", folder);
    Buffer cubin = {0};
    int status = -1;
    if (file_read(&cubin, entry->cubin_path, MAX_FILE_BYTES, err) == 0 && dir_make(folder, err) == 0 &&
        file_replace(cubin_path, cubin.data, cubin.size, 0644, err) == 0) {
        cJSON *json = entry_to_json(entry, source, &cubin, card);
        status = json_save(entry_path, json, err);
        cJSON_Delete(json);
    }
    buffer_free(&cubin);
    free(entry_path);
    free(cubin_path);
    free(folder);
    return status;
}

int promoted_remove(const Task *task, const Hardware *card, Error *err)
{
    char *folder = folder_of(card, task);
    int status = path_exists(folder) ? path_remove(folder, err)
                                     : fail(err, "no kernel is promoted for %s on %s", task->name, card->chip);
    free(folder);
    return status;
}
