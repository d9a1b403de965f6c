// One page of a column chunk: its header read, its checksum checked and its body unpacked.
#pragma once

#include "base/buffer.h"
#include "prepare/parquet/bytes.h"
#include "prepare/parquet/parquet.h"

typedef enum { PAGE_DATA, PAGE_DICTIONARY, PAGE_OTHER } PageKind;

typedef struct {
    PageKind kind;
    int64_t count; // of values, nulls included
    int64_t encoding;
    Bytes repetitions, levels, values; // point into the file or into `room`; a column may have no levels
} ParquetPage;

// Reads the page at the front of `chunk`, and moves past it.
int page_read(ParquetPage *out, Bytes *chunk, int64_t codec, const ParquetColumn *column, Buffer *room, Error *err);
