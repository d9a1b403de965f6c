// The values of one column chunk. Each page names its own encoding: writers leave the dictionary once it grows large.
#include "prepare/parquet/parquet.h"

#include "base/memory.h"
#include "prepare/parquet/integers.h"
#include "prepare/parquet/page.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    PLAIN = 0,
    PLAIN_DICTIONARY = 2,
    DELTA_BINARY_PACKED = 5,
    DELTA_LENGTH_BYTE_ARRAY = 6,
    DELTA_BYTE_ARRAY = 7,
    RLE_DICTIONARY = 8,
    BYTE_STREAM_SPLIT = 9,
};

struct ParquetCursor {
    const Parquet *file;
    const ParquetColumn *column;
    size_t page_start;
    int64_t codec, rows_left; // those of pages not yet read, or in a list those not yet begun
    Bytes chunk;
    Buffer room, dictionary_room;
    Bytes dictionary;
    uint32_t *entry_starts;
    size_t entry_count;
    // Of the page under way:
    ParquetPage page;
    RunDecoder repetitions, levels, indices;
    uint32_t repetition; // of the next value, if it was looked at
    bool looked_ahead;
    size_t item;
    DeltaDecoder deltas, prefixes;
    size_t values_read;
    Buffer kept;     // a page's last value, while the next page is looked at
    Buffer previous; // DELTA_BYTE_ARRAY shares each value's beginning with the one before
};

static size_t number_width(ParquetType type)
{
    return type == PARQUET_INT32 || type == PARQUET_FLOAT ? 4 : 8;
}

static ParquetValue number_of(uint64_t bits, ParquetType type)
{
    union {
        uint64_t bits;
        int32_t int32;
        int64_t int64;
        float single;
        double number;
    } as = {bits};
    if (type == PARQUET_INT32 || type == PARQUET_INT64)
        return (ParquetValue){.number = (double)(type == PARQUET_INT32 ? as.int32 : as.int64)};
    return (ParquetValue){.number = type == PARQUET_FLOAT ? as.single : as.number};
}

static ParquetValue text_of(Bytes bytes)
{
    return (ParquetValue){.text = (const char *)bytes.at, .size = bytes.left};
}

static ParquetValue next_plain(Bytes *in, ParquetType type)
{
    if (type == PARQUET_STRING)
        return text_of(bytes_take(in, bytes_fixed(in, 4)));
    return number_of(bytes_fixed(in, number_width(type)), type);
}

static ParquetValue next_from_dictionary(ParquetCursor *cursor)
{
    size_t index = runs_next(&cursor->indices);
    if (index >= cursor->entry_count) {
        bytes_fail(&cursor->indices.in);
        return (ParquetValue){0};
    }
    Bytes entry = cursor->dictionary;
    bytes_take(&entry, cursor->entry_starts[index]);
    return next_plain(&entry, cursor->column->type);
}

static ParquetValue next_with_prefix(ParquetCursor *cursor)
{
    size_t shared = (uint32_t)deltas_next(&cursor->prefixes);
    Bytes suffix = bytes_take(&cursor->page.values, (uint32_t)deltas_next(&cursor->deltas));
    if (shared > cursor->previous.size) {
        bytes_fail(&cursor->prefixes.in);
        return (ParquetValue){0};
    }
    buffer_resize(&cursor->previous, shared);
    buffer_append(&cursor->previous, suffix.at, suffix.left);
    return (ParquetValue){.text = cursor->previous.data, .size = cursor->previous.size};
}

// The first bytes of all values come first, then all second bytes, and so on.
static ParquetValue next_from_streams(ParquetCursor *cursor)
{
    Bytes *values = &cursor->page.values;
    size_t width = number_width(cursor->column->type), count = values->left / width, index = cursor->values_read++;
    uint64_t bits = 0;
    if (index >= count)
        bytes_fail(values);
    for (size_t i = 0; i < width && !values->failed; i++)
        bits |= (uint64_t)values->at[i * count + index] << 8 * i;
    return number_of(bits, cursor->column->type);
}

static ParquetValue next_value(ParquetCursor *cursor)
{
    switch (cursor->page.encoding) {
    case PLAIN:
        return next_plain(&cursor->page.values, cursor->column->type);
    case DELTA_BINARY_PACKED:
        return number_of((uint64_t)deltas_next(&cursor->deltas), cursor->column->type);
    case DELTA_LENGTH_BYTE_ARRAY:
        return text_of(bytes_take(&cursor->page.values, (uint32_t)deltas_next(&cursor->deltas)));
    case DELTA_BYTE_ARRAY:
        return next_with_prefix(cursor);
    case BYTE_STREAM_SPLIT:
        return next_from_streams(cursor);
    default:
        return next_from_dictionary(cursor);
    }
}

static unsigned width_of(uint32_t most)
{
    return most ? 32 - (unsigned)__builtin_clz(most) : 0;
}

// A page of nulls may have no values at all, so decoders that fail here matter only once a value is read.
static int begin_values(ParquetCursor *cursor, Error *err)
{
    Bytes *values = &cursor->page.values;
    int64_t encoding = cursor->page.encoding;
    ParquetType type = cursor->column->type;
    cursor->levels = (RunDecoder){.in = cursor->page.levels, .width = width_of(cursor->column->most_definition)};
    cursor->repetitions =
        (RunDecoder){.in = cursor->page.repetitions, .width = width_of(cursor->column->most_repetition)};
    cursor->indices = (RunDecoder){0};
    cursor->deltas = cursor->prefixes = (DeltaDecoder){0};
    cursor->values_read = 0;
    if (encoding == PLAIN_DICTIONARY || encoding == RLE_DICTIONARY) {
        cursor->indices.width = (unsigned)bytes_fixed(values, 1);
        cursor->indices.in = *values;
        if (cursor->indices.width > 32)
            bytes_fail(&cursor->indices.in);
    } else if (encoding == DELTA_BINARY_PACKED && (type == PARQUET_INT32 || type == PARQUET_INT64)) {
        cursor->deltas = deltas_begin(*values);
    } else if ((encoding == DELTA_LENGTH_BYTE_ARRAY || encoding == DELTA_BYTE_ARRAY) && type == PARQUET_STRING) {
        if (encoding == DELTA_BYTE_ARRAY) {
            cursor->prefixes = deltas_begin(*values);
            *values = deltas_rest(cursor->prefixes);
        }
        cursor->deltas = deltas_begin(*values);
        *values = deltas_rest(cursor->deltas);
    } else if (encoding != PLAIN && (encoding != BYTE_STREAM_SPLIT || type == PARQUET_STRING)) {
        return fail(err,
                    "its encoding, %" PRId64 ", is not supported for this type; write the file with the default one",
                    encoding);
    }
    return 0;
}

static int load_dictionary(ParquetCursor *cursor, const ParquetPage *page, Error *err)
{
    if (cursor->entry_starts || (size_t)page->count > page->values.left / 4)
        return fail(err, "it is corrupt: a second dictionary, or one of more entries than fit");
    cursor->dictionary_room = cursor->room; // the entries may point into it
    cursor->room = (Buffer){0};
    cursor->dictionary = page->values;
    cursor->entry_count = (size_t)page->count;
    cursor->entry_starts = xcalloc(cursor->entry_count, sizeof *cursor->entry_starts);
    Bytes in = page->values;
    for (size_t i = 0; i < cursor->entry_count; i++) {
        cursor->entry_starts[i] = (uint32_t)(page->values.left - in.left);
        next_plain(&in, cursor->column->type);
    }
    return in.failed ? fail(err, "it is corrupt: the dictionary's entries run past its end") : 0;
}

static int next_page(ParquetCursor *cursor, Error *err)
{
    ParquetPage page;
    cursor->page_start = (size_t)(cursor->chunk.at - cursor->file->bytes);
    if (cursor->chunk.left == 0)
        return fail(err, "the column ends %" PRId64 " rows too soon, so the file is corrupt", cursor->rows_left);
    if (page_read(&page, &cursor->chunk, cursor->codec, cursor->column, &cursor->room, err) < 0)
        return -1;
    if (page.kind != PAGE_DATA)
        return page.kind == PAGE_DICTIONARY ? load_dictionary(cursor, &page, err) : 0;
    int64_t rows = cursor->column->most_repetition ? 0 : page.count;
    if (rows > cursor->rows_left)
        return fail(err, "it is corrupt: it has %" PRId64 " values, and %" PRId64 " rows are left", page.count,
                    cursor->rows_left);
    cursor->rows_left -= rows;
    cursor->page = page;
    return begin_values(cursor, err);
}

// Finds where the next value belongs: with repetition 0 it begins a row, and with 1 an item of the outermost list.
static int look_ahead(ParquetCursor *cursor, Error *err)
{
    cursor->repetition = 0;
    while (cursor->page.count == 0) {
        if (cursor->chunk.left == 0)
            return 0;
        if (next_page(cursor, err) < 0)
            return -1;
    }
    cursor->repetition = runs_next(&cursor->repetitions);
    cursor->looked_ahead = true;
    if (cursor->repetitions.in.failed || cursor->repetition > cursor->column->most_repetition)
        return fail(err, "it is corrupt: its lists cannot be decoded");
    return 0;
}

// A row may go on in the next page.
static int place_in_list(ParquetCursor *cursor, ParquetValue *value, Error *err)
{
    cursor->rows_left -= cursor->repetition == 0;
    value->item = cursor->item = cursor->repetition ? cursor->item + (cursor->repetition == 1) : 0;
    if (cursor->page.count == 0 && value->size) {
        buffer_resize(&cursor->kept, 0);
        buffer_append(&cursor->kept, value->text, value->size);
        value->text = cursor->kept.data;
    }
    int status = look_ahead(cursor, err);
    value->row_goes_on = cursor->repetition > 0;
    return status;
}

static int next_slot(ParquetCursor *cursor, ParquetValue *out, Error *err)
{
    uint32_t most = cursor->column->most_definition;
    bool in_list = cursor->column->most_repetition > 0;
    if (in_list && !cursor->looked_ahead && look_ahead(cursor, err) < 0)
        return -1;
    while (cursor->page.count == 0)
        if (next_page(cursor, err) < 0)
            return -1;
    cursor->page.count--;
    uint32_t level = most ? runs_next(&cursor->levels) : 0;
    if (cursor->levels.in.failed || level > most)
        return fail(err, "it is corrupt: its nulls cannot be decoded");
    *out = level == most ? next_value(cursor) : (ParquetValue){.is_null = true};
    if (level == most && (cursor->page.values.failed || cursor->indices.in.failed || cursor->deltas.in.failed ||
                          cursor->prefixes.in.failed))
        return fail(err, "it is corrupt: its values cannot be decoded");
    return in_list ? place_in_list(cursor, out, err) : 0;
}

int parquet_cursor_next(ParquetCursor *cursor, ParquetValue *out, Error *err)
{
    if (next_slot(cursor, out, err) < 0)
        return fail_within(err, "column '%s', page at byte %zu", cursor->column->name, cursor->page_start);
    return 0;
}

int parquet_cursor_open(ParquetCursor **out, const Parquet *file, size_t group, size_t column, Error *err)
{
    const ParquetChunk *chunk = &file->groups[group].chunks[column];
    const char *name = file->columns[column].name;
    if (file->columns[column].type == PARQUET_UNREADABLE)
        return fail(err, "column '%s' holds neither strings nor numbers", name);
    Bytes all = {file->bytes, file->size, false};
    bytes_take(&all, (uint64_t)chunk->start);
    Bytes pages = bytes_take(&all, (uint64_t)chunk->size);
    if (pages.failed)
        return fail(err,
                    "column '%s': its %" PRId64 " bytes from byte %" PRId64
                    " are not within the file, which is truncated or corrupt",
                    name, chunk->size, chunk->start);
    *out = xmalloc(sizeof **out);
    **out = (ParquetCursor){.file = file,
                            .column = &file->columns[column],
                            .codec = chunk->codec,
                            .rows_left = file->groups[group].rows,
                            .chunk = pages};
    return 0;
}

void parquet_cursor_close(ParquetCursor *cursor)
{
    if (!cursor)
        return;
    buffer_free(&cursor->room);
    buffer_free(&cursor->dictionary_room);
    buffer_free(&cursor->previous);
    buffer_free(&cursor->kept);
    free(cursor->entry_starts);
    free(cursor);
}
