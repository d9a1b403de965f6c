// Scans one JSON record of a corpus. cJSON will not do here: it cuts a string at \u0000, and refuses the NaN and the
// lone surrogates that Python writes and scraped text holds.
#pragma once

#include "base/buffer.h"

#include <stdbool.h>

typedef enum { JSON_STRING, JSON_NULL, JSON_NESTED, JSON_OTHER } JsonKind;

// A string's span lies between its quotes and still has its escapes.
typedef struct {
    JsonKind kind;
    const char *start;
    size_t size;
} JsonSpan;

typedef struct {
    JsonSpan key, value;
    size_t texts, text_bytes; // of the strings in the value, at any depth, that may be sentences
} JsonMember;

// Start it as {0} and reuse it; free `members` to release it.
typedef struct {
    JsonSpan value;
    bool is_object;
    JsonMember *members;
    size_t member_count;
    const char *expected; // after a failure: what should have come next
} JsonRecord;

// Reads the value at text[*at]. Leaves *at after it or, on failure, at the fault: `size` if the text ended too soon.
bool json_record_scan(JsonRecord *record, const char *text, size_t size, size_t *at);
// Replaces the contents of `out` with a scanned string's text.
void json_unescape(Buffer *out, JsonSpan string);
