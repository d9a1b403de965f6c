// The footer: FileMetaData in the format's parquet.thrift, whose field numbers these are.
#include "prepare/parquet/parquet.h"

#include "base/memory.h"
#include "prepare/parquet/thrift.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

enum { MAX_SCHEMA_ELEMENTS = 100000, LONGEST_NAME = 255, OPTIONAL = 1, REPEATED = 2 };
enum { UNMARKED = -1, MARKED_UTF8 = 0, MARKED_LIST = 3, MARKED_JSON = 19 }; // ConvertedType

typedef struct {
    Bytes name;
    int64_t type, repetition, children, mark;
} SchemaElement;

static SchemaElement read_element(Bytes *in)
{
    SchemaElement element = {.name.at = (const unsigned char *)"", .mark = UNMARKED};
    for (ThriftField field = {0}; thrift_next(in, &field);) {
        if (field.id == 4)
            element.name = thrift_binary(in, field);
        else
            thrift_take(
                in, field,
                (ThriftInts){
                    [1] = &element.type, [3] = &element.repetition, [5] = &element.children, [6] = &element.mark});
    }
    if (element.children < 0 || element.children > MAX_SCHEMA_ELEMENTS)
        bytes_fail(in);
    return element;
}

// A field on the way to a column.
typedef struct {
    char name[LONGEST_NAME + 1];
    SchemaElement element;
    uint32_t definition, repetition;
    bool wraps_item; // the repeated group of a list, whose one field is the list's item
} Ancestor;

static Ancestor descend(const Ancestor *parent, SchemaElement element)
{
    bool repeats_list = parent->element.mark == MARKED_LIST && element.repetition == REPEATED;
    Ancestor field = {.element = element,
                      .definition =
                          parent->definition + (element.repetition == OPTIONAL || element.repetition == REPEATED),
                      .repetition = parent->repetition + (element.repetition == REPEATED),
                      .wraps_item = repeats_list && element.children == 1 && element.mark != MARKED_LIST};
    int length = repeats_list || parent->wraps_item ? 0 : (int)MIN(element.name.left, LONGEST_NAME);
    snprintf(field.name, sizeof field.name, "%s%s%.*s", parent->name, *parent->name && length ? "." : "", length,
             (const char *)element.name.at);
    return field;
}

static void add_column(Parquet *file, const Ancestor *leaf, bool nested)
{
    int64_t type = leaf->element.type, mark = leaf->element.mark;
    nested |= leaf->repetition > 0;
    bool readable =
        nested ? type == PARQUET_STRING && (mark == MARKED_UTF8 || mark == MARKED_JSON)
               : type == PARQUET_INT32 || type == PARQUET_INT64 || (type >= PARQUET_FLOAT && type <= PARQUET_STRING);
    file->columns = array_grow(file->columns, file->column_count, sizeof *file->columns);
    file->columns[file->column_count++] = (ParquetColumn){.name = xstrdup(leaf->name),
                                                          .type = readable ? (ParquetType)type : PARQUET_UNREADABLE,
                                                          .most_definition = leaf->definition,
                                                          .most_repetition = leaf->repetition,
                                                          .nested = nested,
                                                          .is_json = mark == MARKED_JSON};
}

// A tree in depth-first order, after its root. Its leaves are the columns.
static void read_schema(Parquet *file, Bytes *in, size_t count)
{
    if (count > MAX_SCHEMA_ELEMENTS || file->column_count)
        bytes_fail(in);
    Ancestor path[PARQUET_MAX_DEPTH] = {0}; // each counts down the children that are still to come
    size_t depth = 0;
    for (size_t i = 0; i < count && !in->failed; i++) {
        SchemaElement element = read_element(in);
        if (i == 0 || in->failed)
            continue;
        while (depth > 0 && path[depth].element.children == 0)
            depth--;
        Ancestor field = descend(&path[depth], element);
        path[depth].element.children--;
        if (element.children == 0)
            add_column(file, &field, depth > 0);
        else if (depth + 1 < PARQUET_MAX_DEPTH)
            path[++depth] = field;
        else
            bytes_fail(in);
    }
}

static ParquetChunk read_chunk_metadata(Bytes *in)
{
    ParquetChunk chunk = {0};
    int64_t dictionary_start = 0;
    ThriftInts ints = {[4] = &chunk.codec,
                       [6] = &chunk.unpacked_size,
                       [7] = &chunk.size,
                       [9] = &chunk.start,
                       [11] = &dictionary_start};
    for (ThriftField field = {0}; thrift_next(in, &field);)
        thrift_take(in, field, ints);
    if (dictionary_start > 0 && dictionary_start < chunk.start) // some writers put 0 for none
        chunk.start = dictionary_start;
    return chunk;
}

static void read_chunks(ParquetGroup *group, Bytes *in, size_t count)
{
    for (; count > 0 && !in->failed; count--) {
        ParquetChunk chunk = {0};
        for (ThriftField field = {0}; thrift_next(in, &field);) {
            if (field.id == 3 && thrift_struct(in, field))
                chunk = read_chunk_metadata(in);
            else
                thrift_take(in, field, (ThriftInts){0});
        }
        group->chunks = array_grow(group->chunks, group->chunk_count, sizeof chunk);
        group->chunks[group->chunk_count++] = chunk;
    }
}

static void read_groups(Parquet *file, Bytes *in, size_t count)
{
    for (; count > 0 && !in->failed; count--) {
        file->groups = array_grow(file->groups, file->group_count, sizeof *file->groups);
        ParquetGroup *group = &file->groups[file->group_count++];
        for (ThriftField field = {0}; thrift_next(in, &field);) {
            if (field.id == 1)
                read_chunks(group, in, thrift_struct_list(in, field));
            else
                thrift_take(in, field, (ThriftInts){[3] = &group->rows});
        }
        if (group->chunk_count == 0)
            bytes_fail(in);
    }
}

static int check_groups(Parquet *file, Error *err)
{
    for (size_t i = 0; i < file->group_count; i++) {
        const ParquetGroup *group = &file->groups[i];
        if (group->chunk_count != file->column_count)
            return fail(err, "row group %zu is corrupt: it has %zu columns, and the schema has %zu", i,
                        group->chunk_count, file->column_count);
        if (group->rows < 0 || group->rows > PARQUET_MAX_GROUP_ROWS)
            return fail(err, "row group %zu claims %" PRId64 " rows; the limit is %d", i, group->rows,
                        PARQUET_MAX_GROUP_ROWS);
        file->rows += group->rows;
    }
    return 0;
}

int parquet_footer_size(size_t *out, const void *tail, Error *err)
{
    Bytes in = {tail, PARQUET_TAIL_BYTES, false};
    size_t size = bytes_fixed(&in, 4);
    if (memcmp(in.at, "PARE", 4) == 0)
        return fail(err, "it is encrypted; write it again without encryption");
    if (memcmp(in.at, "PAR1", 4) != 0)
        return fail(err, "it does not end in PAR1, so it is truncated or is not Parquet; get the file again");
    if (size > PARQUET_MAX_FOOTER_BYTES)
        return fail(err, "its footer claims %zu bytes; the limit is %d MiB", size, PARQUET_MAX_FOOTER_BYTES >> 20);
    *out = size + PARQUET_TAIL_BYTES;
    return 0;
}

int parquet_open(Parquet *out, const void *bytes, size_t size, Error *err)
{
    *out = (Parquet){.bytes = bytes, .size = size};
    size_t footer = 0;
    if (size < PARQUET_TAIL_BYTES)
        return fail(err, "it has only %zu bytes, so it is truncated or is not Parquet; get the file again", size);
    if (parquet_footer_size(&footer, out->bytes + size - PARQUET_TAIL_BYTES, err) < 0)
        return -1;
    if (footer > size)
        return fail(err, "its footer claims %zu of its %zu bytes, so it is truncated or corrupt", footer, size);
    Bytes in = {out->bytes + size - footer, footer - PARQUET_TAIL_BYTES, false};
    int64_t rows = -1;
    for (ThriftField field = {0}; thrift_next(&in, &field);) {
        if (field.id == 2)
            read_schema(out, &in, thrift_struct_list(&in, field));
        else if (field.id == 4)
            read_groups(out, &in, thrift_struct_list(&in, field));
        else
            thrift_take(&in, field, (ThriftInts){[3] = &rows});
    }
    if (in.failed)
        return fail(err, "its footer is corrupt near byte %zu; get the file again", (size_t)(in.at - out->bytes));
    if (check_groups(out, err) < 0)
        return -1;
    if (rows != out->rows)
        return fail(err, "its footer is corrupt: it counts %" PRId64 " rows, and its row groups %" PRId64, rows,
                    out->rows);
    return 0;
}

void parquet_close(Parquet *file)
{
    for (size_t i = 0; i < file->column_count; i++)
        free(file->columns[i].name);
    for (size_t i = 0; i < file->group_count; i++)
        free(file->groups[i].chunks);
    free(file->columns);
    free(file->groups);
    *file = (Parquet){0};
}
