// Conveniences over cJSON. The getters take a NULL object, and give the fallback for a missing or mistyped member.
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <cjson/cJSON.h>
#include <stdbool.h>
#include <stdint.h>

// One JSON value and nothing but white space after it. The caller releases *out with cJSON_Delete.
int json_parse(cJSON **out, const char *text, size_t size, Error *err);
int json_load(cJSON **out, const char *path, size_t max_bytes, Error *err);
// Replaces the file, as file_replace does, with the value on one line.
int json_save(const char *path, const cJSON *value, Error *err);
// Appends the value on one line.
void json_append(Buffer *out, const cJSON *value);
// Prints the value and a newline on standard output.
void json_print(const cJSON *value);

const cJSON *json_get(const cJSON *object, const char *key);
const char *json_string(const cJSON *object, const char *key, const char *fallback);
double json_number(const cJSON *object, const char *key, double fallback);
// A whole number from 0 to `max`; anything else gives the fallback.
int64_t json_count(const cJSON *object, const char *key, int64_t max, int64_t fallback);
bool json_bool(const cJSON *object, const char *key, bool fallback);
bool json_is(const cJSON *object, const char *key, const char *text);    // a missing member is ""
bool json_lists(const cJSON *object, const char *key, const char *text); // the member is an array that has it

cJSON *json_add_item(cJSON *array); // a new object at its end
