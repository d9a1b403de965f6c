// Text inside the lists and objects of a record, whatever its format. A leaf is a place that holds strings, named by
// the keys on the way to it: `doc.text`, `messages.content`. A column is a leaf, or a chat with its leaves.
#pragma once

#include "prepare/readers/column_survey.h"

enum { MAX_LEAVES = 4096 }; // that a column is chosen from

typedef struct {
    char *name;
    bool is_string; // false for a column of numbers and the like, which only messages list
    bool is_nested, in_list;
    bool is_json;       // each string is a JSON value, as `datasets` stores values of mixed types
    int64_t text_bytes; // in the first records
} Leaf;

typedef struct {
    Leaf *items;
    size_t count;
} Leaves;

// It copies the name.
void leaves_add(Leaves *leaves, Leaf leaf);
void leaves_free(Leaves *leaves);
// The name of the column, for the caller to free. `wanted` may be NULL. It tells the survey, as column_choose does.
int leaves_choose(char **out, Survey *survey, Leaves leaves, const char *wanted, Error *err);
bool is_chat_name(const char *name, size_t size);

typedef enum { PART_NONE, PART_SPEAKER, PART_TEXT } Part;
// What a leaf is to a column.
Part part_of(const char *column, const char *leaf, bool in_list);

typedef struct {
    size_t item, start, size;
    Part part;
} Cell;

// The strings of one record's column. Start it as {0}, and reuse it.
typedef struct {
    Cell *cells;
    size_t count, room;
    Buffer strings, joined;
} Row;

// `item` counts along the outermost list.
int row_add(Row *row, Part part, size_t item, const char *text, size_t size, Error *err);
// Empties the row, and gives its document, valid until the next call; NULL if it had no text.
const Buffer *row_take(Row *row);
void row_free(Row *row);
