#include "prepare/readers/readers.h"

#include "base/file.h"
#include "base/memory.h"
#include "prepare/parquet/parquet.h"
#include "prepare/readers/column.h"

#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>

typedef struct {
    Parquet file;
    int text, score; // columns; without a filter, score is -1
    Charset charset;
    Buffer decoded;
} ParquetTable;

static int choose_columns(ParquetTable *table, Reading *reading, Error *err)
{
    const ReadOptions *options = reading->options;
    const Parquet *file = &table->file;
    ColumnInfo *columns = xcalloc(file->column_count, sizeof *columns);
    for (size_t i = 0; i < file->column_count; i++) {
        const ParquetColumn *column = &file->columns[i];
        bool repeats = i > 0 && column->nested && strcmp(column->name, column[-1].name) == 0;
        columns[i] = (ColumnInfo){xstrdup(repeats ? "" : column->name), column->type == PARQUET_STRING,
                                  column->nested && !repeats};
        if (options->filter.column && !columns[i].is_text &&
            column_names_match(columns[i].name, options->filter.column))
            table->score = (int)i;
    }
    table->text = column_choose(&reading->survey, columns, file->column_count, options->column, err);
    if (table->text >= 0 && options->filter.column && table->score < 0)
        return fail(err, "it has no column of numbers named '%s' to filter by", options->filter.column);
    return table->text < 0 ? -1 : 0;
}

static int add_value(Reading *reading, ParquetTable *table, ParquetValue value, Error *err)
{
    size_t used = 0;
    if (reading->options->published)
        return reading_add(reading, value.text, value.size, err);
    buffer_resize(&table->decoded, 0);
    if (!charset_convert(&table->decoded, &used, &table->charset, value.text, value.size, true))
        return fail_encoding(err, value.text[used], reading->options->encoding);
    return reading_add(reading, table->decoded.data, table->decoded.size, err);
}

// Nested values are not read, so their text is judged by the size of their pages, less what an empty one takes.
static void survey_nested(Survey *survey, const Parquet *file, size_t group)
{
    enum { HEADER_BYTES = 100, BYTES_PER_ROW = 8 };
    int64_t overhead = HEADER_BYTES + BYTES_PER_ROW * file->groups[group].rows;
    for (size_t i = 0; i < file->column_count; i++) {
        int64_t size = file->groups[group].chunks[i].unpacked_size;
        if (file->columns[i].nested_strings && size > overhead)
            survey_add_rival(survey, file->columns[i].name, strlen(file->columns[i].name), true,
                             (size < INT32_MAX ? size : INT32_MAX) - overhead);
    }
}

static int read_rows(Reading *reading, ParquetTable *table, size_t group, ParquetCursor *texts, ParquetCursor *scores,
                     Error *err)
{
    reading->sink.new_group = true;
    survey_nested(&reading->survey, &table->file, group);
    for (int64_t row = 0; row < table->file.groups[group].rows; row++) {
        ParquetValue text, score = {0};
        if (parquet_cursor_next(texts, &text, err) < 0 || (scores && parquet_cursor_next(scores, &score, err) < 0))
            return -1;
        if (scores && (score.is_null || !(score.number >= reading->options->filter.least)))
            continue;
        if (text.is_null)
            reading->sink.counts.empty_documents++;
        else if (add_value(reading, table, text, err) < 0)
            return fail_within(err, "row group %zu, row %" PRId64, group, row);
    }
    return 0;
}

static int read_group(Reading *reading, ParquetTable *table, size_t group, Error *err)
{
    ParquetCursor *texts = NULL, *scores = NULL;
    int status = parquet_cursor_open(&texts, &table->file, group, (size_t)table->text, err);
    if (status == 0 && table->score >= 0)
        status = parquet_cursor_open(&scores, &table->file, group, (size_t)table->score, err);
    if (status == 0)
        status = read_rows(reading, table, group, texts, scores, err);
    parquet_cursor_close(texts);
    parquet_cursor_close(scores);
    return status;
}

int read_parquet(Reading *reading, const char *path, Slice slice, Error *err)
{
    Mapping mapping;
    ParquetTable table = {.score = -1};
    int status = file_map(&mapping, path, err);
    if (status == 0)
        status = parquet_open(&table.file, mapping.data, mapping.size, err);
    if (status == 0)
        status = choose_columns(&table, reading, err);
    if (status == 0)
        status = charset_open(&table.charset, reading->options->encoding, err);
    size_t groups = table.file.group_count, end = groups * (slice.index + 1) / slice.count;
    for (size_t group = groups * slice.index / slice.count; group < end && status == 0; group++) {
        status = read_group(reading, &table, group, err);
        madvise((void *)mapping.data, mapping.size, MADV_DONTNEED); // what was read no longer counts as our memory
    }
    charset_close(&table.charset);
    buffer_free(&table.decoded);
    parquet_close(&table.file);
    file_unmap(&mapping);
    return status;
}
