// A table for the terminal, with its columns lined up. Its cells are added row by row.
#pragma once

#include "base/buffer.h"

#include <stdbool.h>

typedef struct {
    char **cells; // row by row, already safe to print
    size_t count, columns;
} TextTable;

void text_table_add(TextTable *table, const char *text);
// A table with these headings.
TextTable text_table_new(const char *const *headings, size_t columns);
// Appends it and releases it. Columns of figures are set to the right, and columns of only "-" are left out.
void text_table_finish(Buffer *out, TextTable *table);
