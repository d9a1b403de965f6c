#include "report/text_table.h"

#include "base/memory.h"
#include "report/night/format.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum { WIDEST_CELL = 200 };

typedef struct {
    int cells;
    bool used, has_words;
} TextColumn;

void text_table_add(TextTable *table, const char *text)
{
    Buffer safe = {0};
    text_append_fitted(&safe, *text ? text : "-", WIDEST_CELL);
    table->cells = array_grow(table->cells, table->count, sizeof *table->cells);
    table->cells[table->count++] = buffer_take(&safe);
}

TextTable text_table_new(const char *const *headings, size_t columns)
{
    TextTable table = {.columns = columns};
    for (size_t i = 0; i < columns; i++)
        text_table_add(&table, headings[i]);
    return table;
}

static TextColumn measure(const TextTable *table, size_t index)
{
    TextColumn column = {.has_words = index == 0};
    for (size_t i = index; i < table->count; i += table->columns) {
        const char *cell = table->cells[i];
        int cells = text_cells(cell);
        column.cells = cells > column.cells ? cells : column.cells;
        column.used |= i > index && strcmp(cell, "-") != 0;
        column.has_words |= i > index && !strchr("0123456789+-$\"(", *cell);
    }
    return column;
}

void text_table_finish(Buffer *out, TextTable *table)
{
    assert(table->columns > 0 && table->count % table->columns == 0);
    TextColumn *columns = xcalloc(table->columns, sizeof *columns);
    for (size_t i = 0; i < table->columns; i++)
        columns[i] = measure(table, i);
    int owed = 0; // spaces, written only if something follows them
    for (size_t i = 0; i < table->count; i++) {
        const TextColumn *column = &columns[i % table->columns];
        int spare = column->cells - text_cells(table->cells[i]);
        if (column->used) {
            buffer_printf(out, "%*s%s", owed + (column->has_words ? 0 : spare), "", table->cells[i]);
            owed = 2 + (column->has_words ? spare : 0);
        }
        if ((i + 1) % table->columns == 0) {
            buffer_putc(out, '\n');
            owed = 0;
        }
        free(table->cells[i]);
    }
    free(columns);
    free(table->cells);
    *table = (TextTable){0};
}
