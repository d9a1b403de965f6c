// Scans one JSON record of a corpus. cJSON will not do here: it cuts a string at \u0000, and refuses the NaN and the
// lone surrogates that Python writes and scraped text holds.
#pragma once

#include "base/buffer.h"

#include <stdbool.h>

typedef enum { JSON_STRING, JSON_NULL, JSON_NESTED, JSON_OTHER } JsonKind;

// A string's span lies between its quotes and still has its escapes. Any other is the whole value.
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
    size_t values, texts, text_bytes; // at any depth, as far as it was scanned
    const char *expected;             // after a failure: what should have come next
} JsonRecord;

// Reads the value at text[*at]. Leaves *at after it or, on failure, at the fault: `size` if the text ended too soon.
bool json_record_scan(JsonRecord *record, const char *text, size_t size, size_t *at);
// Replaces the contents of `out` with a scanned string's text.
void json_unescape(Buffer *out, JsonSpan string);
// Ids and URLs have no space, escape or letter outside ASCII.
bool may_be_sentences(const char *text, size_t size);

// Steps through a list or an object: json_items_next goes to an item, and json_items_value scans it. Each is false at a
// fault, which sets `expected`, and the first also after the last item.
typedef struct {
    const char *at, *end, *expected;
    char closer;
    bool started;
} JsonItems;

JsonItems json_items(const char *bracket, const char *end);
// In a list, *key has no start.
bool json_items_next(JsonItems *items, JsonSpan *key);
bool json_items_value(JsonItems *items, JsonRecord *record);

// A string or a null at any depth, named by the keys on the way to it with dots between them.
typedef struct {
    const char *name;
    JsonSpan string;
    bool in_list;
    size_t item; // along the outermost list
} JsonLeaf;

typedef int JsonVisit(void *context, const JsonLeaf *leaf, Error *err);
// Visits the leaves of a value that was scanned, and whose own name is `name`.
int json_walk(JsonSpan value, const char *name, JsonVisit *visit, void *context, Error *err);
