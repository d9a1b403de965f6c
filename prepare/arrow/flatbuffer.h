// Reads the tables of an untrusted FlatBuffer. A read outside it sets *failed and gives zeros, so a parser checks once.
#pragma once

#include "prepare/parquet/bytes.h"

// A table, or the items of a vector. One that is absent has `at` 0.
typedef struct {
    Bytes buffer;
    bool *failed;
    size_t at, count;
} Flat;

static inline uint64_t flat_read(Flat flat, uint64_t at, size_t size)
{
    bytes_take(&flat.buffer, at);
    uint64_t value = bytes_fixed(&flat.buffer, size);
    *flat.failed |= flat.buffer.failed;
    return value;
}

static inline Flat flat_follow(Flat flat, size_t at)
{
    return (Flat){flat.buffer, flat.failed, at + flat_read(flat, at, 4), 0};
}

static inline Flat flat_root(Bytes buffer, bool *failed)
{
    return flat_follow((Flat){buffer, failed, 0, 0}, 0);
}

// Where a table's field is, or 0.
static inline size_t flat_place(Flat table, size_t field)
{
    if (!table.at)
        return 0;
    uint64_t places = table.at - (uint64_t)(int32_t)flat_read(table, table.at, 4);
    size_t offset = 4 + 2 * field < flat_read(table, places, 2) ? flat_read(table, places + 4 + 2 * field, 2) : 0;
    return offset ? table.at + offset : 0;
}

static inline uint64_t flat_number(Flat table, size_t field, size_t size)
{
    size_t at = flat_place(table, field);
    return at ? flat_read(table, at, size) : 0;
}

static inline Flat flat_table(Flat table, size_t field)
{
    size_t at = flat_place(table, field);
    return at ? flat_follow(table, at) : (Flat){table.buffer, table.failed, 0, 0};
}

// A vector or a string, whose items of `each` bytes are all inside the buffer.
static inline Flat flat_vector(Flat table, size_t field, size_t each)
{
    Flat vector = flat_table(table, field);
    size_t count = vector.at ? flat_read(vector, vector.at, 4) : 0;
    bool fits = count == 0 || vector.at + 4 + count * each <= vector.buffer.left;
    *vector.failed |= !fits;
    return (Flat){vector.buffer, vector.failed, fits && count ? vector.at + 4 : 0, fits ? count : 0};
}

// The 64-bit word number `index` of a vector of structs.
static inline uint64_t flat_word(Flat vector, size_t index)
{
    return flat_read(vector, vector.at + 8 * index, 8);
}

static inline Flat flat_item(Flat vector, size_t index)
{
    return flat_follow(vector, vector.at + 4 * index);
}

static inline const char *flat_text(Flat string)
{
    return string.count ? (const char *)string.buffer.at + string.at : "";
}
