// Reads the string and number columns of a Parquet file, a page at a time. Messages name the place within the file.
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    PARQUET_TAIL_BYTES = 8, // the footer's length and "PAR1"
    PARQUET_MAX_FOOTER_BYTES = 64 << 20,
    PARQUET_MAX_PAGE_BYTES = 512 << 20,
    PARQUET_MAX_GROUP_ROWS = 1 << 27,
    PARQUET_MAX_ROW_VALUES = 1 << 20,
    PARQUET_MAX_DEPTH = 64,
};

// The format's own numbers, for the types that can be read.
typedef enum {
    PARQUET_UNREADABLE, // of another type, or nested and no string
    PARQUET_INT32 = 1,
    PARQUET_INT64 = 2,
    PARQUET_FLOAT = 4,
    PARQUET_DOUBLE = 5,
    PARQUET_STRING = 6,
} ParquetType;

typedef struct {
    char *name; // the fields on the way to it, with dots between them, less those that only make a list
    ParquetType type;
    uint32_t most_definition, most_repetition; // its levels
    bool nested, is_json;
} ParquetColumn;

// One column of one row group.
typedef struct {
    int64_t codec, start, size, unpacked_size;
} ParquetChunk;

typedef struct {
    int64_t rows;
    ParquetChunk *chunks;
    size_t chunk_count;
} ParquetGroup;

typedef struct {
    const unsigned char *bytes;
    size_t size;
    ParquetColumn *columns;
    ParquetGroup *groups;
    size_t column_count, group_count;
    int64_t rows;
} Parquet;

// The bytes must outlive *out. Release it with parquet_close, also on failure.
// Given only the end of a file, with the whole footer, it still finds the columns and the number of rows.
int parquet_open(Parquet *out, const void *bytes, size_t size, Error *err);
void parquet_close(Parquet *file);
// From the last PARQUET_TAIL_BYTES of a file: how many bytes at its end parquet_open needs.
int parquet_footer_size(size_t *out, const void *tail, Error *err);

typedef struct {
    bool is_null;
    const char *text; // valid until the next value
    size_t size;
    double number;
    size_t item;      // along the row's outermost list
    bool row_goes_on; // the next value is of the same row
} ParquetValue;

typedef struct ParquetCursor ParquetCursor;

int parquet_cursor_open(ParquetCursor **out, const Parquet *file, size_t group, size_t column, Error *err);
// Each row has one value, or in a list one or more. An empty list has one that is null.
int parquet_cursor_next(ParquetCursor *cursor, ParquetValue *out, Error *err);
void parquet_cursor_close(ParquetCursor *cursor);
