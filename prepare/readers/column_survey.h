// Judges, from all of its values, whether a column that the user did not name holds documents.
#pragma once

#include "prepare/readers/corpus.h"

// From CELL_URL on, no column of them is text, even if it is called so.
typedef enum {
    CELL_PROSE,
    CELL_WORD, // an id, a label or a name
    CELL_NUMBER,
    CELL_URL,
    CELL_PATH,
    CELL_HASH,
    CELL_DATE,
    CELL_JSON,
    CELL_LFS_POINTER,
    CELL_KINDS,
} CellKind;

enum { SURVEY_NAME_BYTES = 64, SURVEY_SAMPLE_BYTES = 120 };

// Start it as {0}.
typedef struct {
    bool has_column; // false for a text file, and for JSON records that are plain strings
    char column[SURVEY_NAME_BYTES];
    char sample[SURVEY_SAMPLE_BYTES]; // the start of the first value, safe to print
    int64_t values, bytes, prose_bytes, kinds[CELL_KINDS];
    bool few_distinct;
    char rival[SURVEY_NAME_BYTES]; // another column that holds text
    int64_t rival_bytes;
    char unread[SURVEY_SAMPLE_BYTES]; // the keys of a JSON table whose text was left out
    bool no_column;                   // the reader failed because it could choose none
} Survey;

// "URLs", "file paths".
const char *cell_kind_plural(CellKind kind);

void survey_set_column(Survey *survey, const char *name);
void survey_set_unread(Survey *survey, const char *keys);
void survey_add(Survey *survey, const char *text, size_t size);
void survey_add_rival(Survey *survey, const char *name, size_t name_size, int64_t bytes);
// After the last value, with the documents that the values gave.
void survey_end(Survey *survey, Documents documents);
void survey_merge(Survey *survey, const Survey *other);
// The kind from CELL_URL on that nearly all values are of, else CELL_PROSE.
CellKind survey_plainly_other(const Survey *survey);
// Fails if the column is not the text, or may not be.
int survey_judge(const Survey *survey, Error *err);
// The same for JSON records that are plain strings. Failing, it sets `no_column`.
int survey_judge_strings(Survey *survey, Error *err);
