// Finds the document in each JSON record, whether it is a line, or an item of a table that is one JSON object.
#pragma once

#include "prepare/json/json_record.h"
#include "prepare/readers/leaves.h"
#include "prepare/readers/readers.h"

// Start it as {reading, wanted}, and release it with json_rows_free.
typedef struct {
    Reading *reading;
    const char *wanted; // the column that the user named, or NULL
    char *column;       // as the first record spells it
    bool is_nested;     // the column is not one string at the top of a record
    JsonRecord record;
    Row row;
    Leaves leaves;
    Buffer scratch, made;
} JsonRows;

// Adds the record that was scanned into rows->record. If that is a list, `names` is the list of its columns' names, or
// has no start.
int json_rows_add(JsonRows *rows, JsonSpan names, Error *err);
// Adds a value as the record {key: value}.
int json_rows_add_under(JsonRows *rows, JsonSpan key, JsonSpan value, Error *err);
// Fails, saying what a record has to be.
int json_rows_refuse(JsonRows *rows, Error *err);
void json_rows_free(JsonRows *rows);

// Reads a text that is one object with many documents in it, as pandas writes them or as a list under a key. If it is
// anything else, nothing is read and *is_table is false. The pages of a `mapped` text are let go as it is read.
int read_json_table(bool *is_table, JsonRows *rows, const char *text, size_t size, bool mapped, Error *err);
