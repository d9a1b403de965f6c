#include "llm/key.h"

#include "base/file.h"
#include "base/json.h"
#include "base/memory.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define KEY_FILE "keys.json"
enum { KEY_FILE_VERSION = 1, KEY_FILE_MAX_BYTES = 4 * KEY_MAX_BYTES };

const char *key_variable(const char *service)
{
    return strcmp(service, "anthropic") == 0 ? "ANTHROPIC_API_KEY" : "OPENAI_API_KEY";
}

char *key_file_path(void)
{
    char *folder = config_dir(), *path = xformat("%s/" KEY_FILE, folder);
    free(folder);
    return path;
}

char *key_slot(const HttpHost *host)
{
    return xformat("%s:%d", host->name, host->port);
}

const char *key_issuer(const char *key)
{
    if (strstr(key, "sk-ant-"))
        return ANTHROPIC_HOST;
    if (strstr(key, "sk-or-"))
        return OPENROUTER_HOST;
    // OpenAI's older keys have no prefix of their own, but hold "OpenAI" in base64.
    return strstr(key, "sk-proj-") || strstr(key, "sk-svcacct-") || strstr(key, "T3BlbkFJ") ? OPENAI_HOST : NULL;
}

static bool is_padding(char byte)
{
    return isspace((unsigned char)byte) || byte == '"' || byte == '\'';
}

// A key goes into a header, where a line break would start another.
static int clean_key(char **out, const char *text, Error *err)
{
    const char *assignment = strstr(text, "_API_KEY=");
    if (assignment && !memchr(text, '\n', (size_t)(assignment - text)))
        text = strchr(assignment, '=') + 1;
    while (is_padding(*text))
        text++;
    size_t size = strlen(text);
    while (size > 0 && is_padding(text[size - 1]))
        size--;
    if (size == 0 || size > KEY_MAX_BYTES)
        return fail(err, "the key has %zu characters; a key has 1 to %d", size, KEY_MAX_BYTES);
    for (size_t i = 0; i < size; i++)
        if (text[i] <= ' ' || text[i] > '~')
            return fail(err, "character %zu of the key is a space, a line break or not ASCII; give the key alone",
                        i + 1);
    *out = xformat("%.*s", (int)size, text);
    return 0;
}

// A missing file reads as one with no keys.
static int load_keys(cJSON **out, const char *path, Error *err)
{
    if (!path_exists(path)) {
        *out = cJSON_CreateObject();
        cJSON_AddNumberToObject(*out, "version", KEY_FILE_VERSION);
        return 0;
    }
    if (json_load(out, path, KEY_FILE_MAX_BYTES, err) < 0)
        return fail_within(err, "the key file is unreadable (`autoresearch key clear` removes it)");
    double version = json_number(*out, "version", 0);
    if (version != KEY_FILE_VERSION)
        return fail(err, "%s has version %g, and this program reads version %d; `autoresearch key clear` removes it",
                    path, version, KEY_FILE_VERSION);
    return 0;
}

static int save_keys(const cJSON *keys, Error *err)
{
    char *folder = config_dir();
    Buffer text = {0};
    json_append(&text, keys);
    buffer_putc(&text, '\n');
    int status = file_place(folder, KEY_FILE, text.data, 0600, err);
    buffer_free(&text);
    free(folder);
    return status;
}

static int check_private(const char *path, Error *err)
{
    struct stat info;
    if (stat(path, &info) == 0 && (info.st_mode & 077))
        return fail(err, "%s has mode %03o, so others can read it; run: chmod 600 %s", path, info.st_mode & 0777, path);
    return 0;
}

int key_find_given(char **out, const char *service, Error *err)
{
    *out = NULL;
    const char *given = env_text(key_variable(service));
    return given && clean_key(out, given, err) < 0 ? fail_within(err, "%s", key_variable(service)) : 0;
}

int key_find_stored(char **out, const char *service_or_slot, Error *err)
{
    *out = NULL;
    char *path = key_file_path();
    cJSON *keys = NULL;
    int status = check_private(path, err) < 0 ? -1 : load_keys(&keys, path, err);
    const char *stored = json_string(keys, service_or_slot, NULL);
    if (status == 0 && stored && clean_key(out, stored, err) < 0)
        status = fail_within(err, "%s", path);
    cJSON_Delete(keys);
    free(path);
    return status;
}

int key_store(const char *service_or_slot, const char *text, Error *err)
{
    char *path = key_file_path(), *key = NULL;
    cJSON *keys = NULL;
    int status = clean_key(&key, text, err) < 0 ? -1 : load_keys(&keys, path, err);
    if (status == 0) {
        cJSON_DeleteItemFromObjectCaseSensitive(keys, service_or_slot);
        cJSON_AddStringToObject(keys, service_or_slot, key);
        status = save_keys(keys, err);
    }
    cJSON_Delete(keys);
    free(key);
    free(path);
    return status;
}

int key_clear(bool *removed, const char *service_or_slot, Error *err)
{
    char *path = key_file_path();
    cJSON *keys = NULL;
    int status = service_or_slot ? load_keys(&keys, path, err) : 0;
    *removed = service_or_slot ? json_get(keys, service_or_slot) != NULL : path_exists(path);
    if (status == 0 && *removed) {
        if (service_or_slot)
            cJSON_DeleteItemFromObjectCaseSensitive(keys, service_or_slot);
        bool others_remain = cJSON_GetArraySize(keys) > 1; // "version" is one member
        status = others_remain ? save_keys(keys, err) : path_remove(path, err);
    }
    cJSON_Delete(keys);
    free(path);
    return status;
}
