#include "base/json.h"

#include "base/file.h"

#include <assert.h>
#include <ctype.h>
#include <stdio.h>
#include <string.h>

int json_parse(cJSON **out, const char *text, size_t size, Error *err)
{
    const char *end = text;
    cJSON *value = size ? cJSON_ParseWithLengthOpts(text, size, &end, false) : NULL;
    size_t at = size ? (size_t)(end - text) : 0;
    while (value && at < size && isspace((unsigned char)text[at]))
        at++;
    if (!value || at < size) {
        cJSON_Delete(value);
        return fail(err, "not valid JSON at byte %zu of %zu", at, size);
    }
    *out = value;
    return 0;
}

int json_load(cJSON **out, const char *path, size_t max_bytes, Error *err)
{
    Buffer text = {0};
    int status = file_read(&text, path, max_bytes, err);
    if (status == 0 && json_parse(out, text.data, text.size, err) < 0)
        status = fail_within(err, "%s", path);
    buffer_free(&text);
    return status;
}

int json_save(const char *path, const cJSON *value, Error *err)
{
    Buffer text = {0};
    json_append(&text, value);
    buffer_putc(&text, '\n');
    int status = file_replace(path, text.data, text.size, 0644, err);
    buffer_free(&text);
    return status;
}

void json_append(Buffer *out, const cJSON *value)
{
    char *text = cJSON_PrintUnformatted(value);
    assert(text);
    buffer_puts(out, text);
    cJSON_free(text);
}

void json_print(const cJSON *value)
{
    Buffer line = {0};
    json_append(&line, value);
    puts(line.data);
    buffer_free(&line);
}

const cJSON *json_get(const cJSON *object, const char *key)
{
    // cJSON's own search calls strcmp on every member, which was a quarter of the time to read a long journal.
    for (const cJSON *member = cJSON_IsObject(object) ? object->child : NULL; member; member = member->next)
        if (member->string && member->string[0] == key[0] && strcmp(member->string, key) == 0)
            return member;
    return NULL;
}

const char *json_string(const cJSON *object, const char *key, const char *fallback)
{
    const cJSON *member = json_get(object, key);
    return member && cJSON_IsString(member) ? member->valuestring : fallback;
}

double json_number(const cJSON *object, const char *key, double fallback)
{
    const cJSON *member = json_get(object, key);
    return member && cJSON_IsNumber(member) ? member->valuedouble : fallback;
}

int64_t json_count(const cJSON *object, const char *key, int64_t max, int64_t fallback)
{
    double number = json_number(object, key, -1);
    bool is_count = number >= 0 && number <= 0x1p53 && number == (double)(int64_t)number && (int64_t)number <= max;
    return is_count ? (int64_t)number : fallback;
}

bool json_bool(const cJSON *object, const char *key, bool fallback)
{
    const cJSON *member = json_get(object, key);
    return cJSON_IsBool(member) ? cJSON_IsTrue(member) : fallback;
}

bool json_is(const cJSON *object, const char *key, const char *text)
{
    return strcmp(json_string(object, key, ""), text) == 0;
}

bool json_lists(const cJSON *object, const char *key, const char *text)
{
    const cJSON *items = json_get(object, key), *item = items ? items->child : NULL;
    while (item && !(cJSON_IsString(item) && strcmp(item->valuestring, text) == 0))
        item = item->next;
    return item != NULL;
}

cJSON *json_add_item(cJSON *array)
{
    cJSON *item = cJSON_CreateObject();
    cJSON_AddItemToArray(array, item);
    return item;
}
