// Reads flat string and number columns of a Parquet file, a page at a time. Messages name the place within the file.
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
};

// The format's own numbers, for the types that can be read.
typedef enum {
    PARQUET_UNREADABLE, // nested, repeated, or of another type
    PARQUET_INT32 = 1,
    PARQUET_INT64 = 2,
    PARQUET_FLOAT = 4,
    PARQUET_DOUBLE = 5,
    PARQUET_STRING = 6,
} ParquetType;

typedef struct {
    char *name; // a nested column has that of its outermost field
    ParquetType type;
    bool optional;
    bool nested, nested_strings;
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
} ParquetValue;

typedef struct ParquetCursor ParquetCursor;

int parquet_cursor_open(ParquetCursor **out, const Parquet *file, size_t group, size_t column, Error *err);
// Call once for each row of the group.
int parquet_cursor_next(ParquetCursor *cursor, ParquetValue *out, Error *err);
void parquet_cursor_close(ParquetCursor *cursor);
