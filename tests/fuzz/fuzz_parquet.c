#include "tests/fuzz/fuzz.h"

#include "data/hash.h"
#include "prepare/parquet/parquet.h"

// A few bytes may rightly hold millions of equal rows.
enum { MOST_ROWS = 20000 };

static volatile uint64_t read_back;

static void read_column(const Parquet *file, size_t group, size_t column, int64_t *budget)
{
    ParquetCursor *cursor = NULL;
    ParquetValue value;
    Error err;
    if (parquet_cursor_open(&cursor, file, group, column, &err) < 0)
        return;
    for (int64_t row = 0; row < file->groups[group].rows && --*budget > 0; row += !value.row_goes_on) {
        if (parquet_cursor_next(cursor, &value, &err) < 0)
            break;
        if (!value.is_null && file->columns[column].type == PARQUET_STRING)
            read_back = hash_bytes(value.text, value.size);
    }
    parquet_cursor_close(cursor);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Parquet file;
    Error err;
    int64_t budget = MOST_ROWS;
    if (parquet_open(&file, data, size, &err) == 0)
        for (size_t group = 0; group < file.group_count; group++)
            for (size_t column = 0; column < file.column_count; column++)
                read_column(&file, group, column, &budget);
    parquet_close(&file);
    return 0;
}
