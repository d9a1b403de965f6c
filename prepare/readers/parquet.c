#include "prepare/readers/readers.h"

#include "base/file.h"
#include "base/memory.h"
#include "prepare/parquet/parquet.h"
#include "prepare/readers/column.h"
#include "prepare/readers/columnar.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { ROWS_BETWEEN_RELEASES = 4096 };

typedef struct {
    Parquet file;
    size_t group, rows_read;
    ParquetCursor **cursors; // one for each column, or NULL
    int score;               // the filter's column, or -1
} ParquetTable;

static int start_column(Columnar *table, size_t column, Error *err)
{
    ParquetTable *parquet = table->file;
    parquet_cursor_close(parquet->cursors[column]);
    parquet->cursors[column] = NULL;
    return parquet_cursor_open(&parquet->cursors[column], &parquet->file, parquet->group, column, err);
}

static int next_row(Columnar *table, size_t column, Error *err)
{
    ParquetTable *parquet = table->file;
    ParquetValue value;
    size_t values = 0;
    do {
        if (parquet_cursor_next(parquet->cursors[column], &value, err) < 0 ||
            (!value.is_null && columnar_add(table, value.item, value.text, value.size, err) < 0))
            return -1;
        if (++values > PARQUET_MAX_ROW_VALUES)
            return fail(err, "its lists have over %d values, which is the limit", PARQUET_MAX_ROW_VALUES);
    } while (value.row_goes_on);
    return 0;
}

// What was read no longer counts as our memory.
static void release(const Parquet *file)
{
    madvise((void *)file->bytes, file->size, MADV_DONTNEED);
}

static int keeps_row(bool *out, Columnar *table, Error *err)
{
    ParquetTable *parquet = table->file;
    ParquetValue score;
    if (++parquet->rows_read % ROWS_BETWEEN_RELEASES == 0)
        release(&parquet->file);
    if (parquet->score < 0)
        return 0;
    if (parquet_cursor_next(parquet->cursors[parquet->score], &score, err) < 0)
        return -1;
    *out = !score.is_null && score.number >= table->reading->options->filter.least;
    return 0;
}

// Every slice chooses by the file's first rows, and so chooses the same.
static int choose_columns(Columnar *table, ParquetTable *parquet, Error *err)
{
    const char *filter = table->reading->options->filter.column;
    const Parquet *file = &parquet->file;
    parquet->cursors = xcalloc(file->column_count, sizeof(ParquetCursor *));
    for (size_t i = 0; i < file->column_count; i++) {
        const ParquetColumn *column = &file->columns[i];
        bool is_string = column->type == PARQUET_STRING;
        leaves_add(&table->leaves, (Leaf){.name = column->name,
                                          .is_string = is_string,
                                          .is_nested = column->nested,
                                          .in_list = column->most_repetition > 0,
                                          .is_json = column->is_json});
        if (filter && !is_string && !column->nested && column_names_match(column->name, filter))
            parquet->score = (int)i;
    }
    if (columnar_choose(table, file->group_count ? file->groups[0].rows : 0, err) < 0)
        return -1;
    if (filter && parquet->score < 0)
        return fail(err, "it has no column of numbers named '%s' to filter by", filter);
    return 0;
}

int read_parquet(Reading *reading, const char *path, Slice slice, Error *err)
{
    Mapping mapping;
    ParquetTable parquet = {.score = -1};
    Columnar table = {
        .reading = reading, .start = start_column, .next = next_row, .keeps = keeps_row, .file = &parquet};
    int status = file_map(&mapping, path, err);
    if (status == 0)
        status = parquet_open(&parquet.file, mapping.data, mapping.size, err);
    if (status == 0)
        status = choose_columns(&table, &parquet, err);
    size_t groups = parquet.file.group_count, end = groups * (slice.index + 1) / slice.count;
    for (parquet.group = groups * slice.index / slice.count; parquet.group < end && status == 0; parquet.group++) {
        if ((parquet.score >= 0 && start_column(&table, (size_t)parquet.score, err) < 0) ||
            columnar_read_group(&table, parquet.file.groups[parquet.group].rows, err) < 0)
            status = fail(err, "row group %zu, %s", parquet.group, err->message);
        release(&parquet.file);
    }
    for (size_t i = 0; parquet.cursors && i < parquet.file.column_count; i++)
        parquet_cursor_close(parquet.cursors[i]);
    free(parquet.cursors);
    columnar_free(&table);
    parquet_close(&parquet.file);
    file_unmap(&mapping);
    return status;
}
