#include "tests/support/check.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/sha256.h"
#include "base/store/csv.h"
#include "prepare/parquet/parquet.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

// As expected.tsv has them: rows, values that are not null, their bytes, and the hash of them all, one on each line.
static char *describe_column(const Parquet *file, size_t column)
{
    Error err;
    Sha256 hash = sha256_begin();
    size_t values = 0, bytes = 0;
    for (size_t group = 0; group < file->group_count; group++) {
        ParquetCursor *cursor = NULL;
        assert_ok(parquet_cursor_open(&cursor, file, group, column, &err));
        for (int64_t row = 0; row < file->groups[group].rows; row++) {
            ParquetValue value;
            assert_ok(parquet_cursor_next(cursor, &value, &err));
            if (value.is_null)
                continue;
            values++;
            bytes += value.size;
            sha256_add(&hash, value.text, value.size);
            sha256_add(&hash, "\n", 1);
        }
        parquet_cursor_close(cursor);
    }
    return xformat("%" PRId64 " %zu %zu %s", file->rows, values, bytes, sha256_end(&hash).hex);
}

static void check_line(const CsvRecord *line)
{
    Error err;
    Buffer bytes = {0};
    Parquet file;
    char *name = xformat("parquet/%s", csv_field(line, 0, NULL));
    assert_ok(file_read(&bytes, shared_file(name), 1 << 24, &err));
    assert_ok(parquet_open(&file, bytes.data, bytes.size, &err));
    size_t column = 0;
    while (strcmp(file.columns[column].name, csv_field(line, 1, NULL)) != 0)
        assert_true(++column < file.column_count);
    char *got = describe_column(&file, column);
    char *wanted = xformat("%s %s %s %s", csv_field(line, 4, NULL), csv_field(line, 5, NULL), csv_field(line, 6, NULL),
                           csv_field(line, 7, NULL));
    if (strcmp(got, wanted) != 0)
        fail_test("%s gives %s, not %s", name, got, wanted);
    free(got);
    free(wanted);
    free(name);
    parquet_close(&file);
    buffer_free(&bytes);
}

TEST(reads_the_files_of_other_writers)
{
    Error err;
    Buffer table = {0};
    CsvRecord line = {0};
    assert_ok(file_read(&table, shared_file("parquet/expected.tsv"), 1 << 20, &err));
    size_t lines = 0;
    for (size_t at = 0; csv_next(&line, (CsvDialect){'\t', false}, table.data, table.size, &at, true) == CSV_RECORD;)
        if (lines++ > 0)
            check_line(&line);
    assert_int_equal(lines, 21);
    csv_record_free(&line);
    buffer_free(&table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(reads_the_files_of_other_writers)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
