// Which column of a table holds the documents.
#pragma once

#include "prepare/readers/column_survey.h"

typedef struct {
    char *name;
    bool is_text;
} ColumnInfo;

// Equal but for case and the spaces around them.
bool column_names_match(const char *a, const char *b);
// The index of the column named `wanted`. With NULL: the one named "text", else the only one that holds text.
// Failing, it lists the candidates. It tells the survey of the outcome, and frees `columns` and their names.
int column_choose(Survey *survey, ColumnInfo *columns, size_t count, const char *wanted, Error *err);
