// One page of a column chunk: its header read, its checksum checked and its body unpacked.
#pragma once

#include "base/buffer.h"
#include "prepare/parquet/bytes.h"

typedef enum { PAGE_DATA, PAGE_DICTIONARY, PAGE_OTHER } PageKind;

typedef struct {
    PageKind kind;
    int64_t count; // of values, nulls included
    int64_t encoding;
    Bytes levels, values; // point into the file or into `room`; a required column has no levels
} ParquetPage;

// Reads the page at the front of `chunk`, and moves past it.
int page_read(ParquetPage *out, Bytes *chunk, int64_t codec, bool optional, Buffer *room, Error *err);
