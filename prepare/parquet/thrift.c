#include "prepare/parquet/thrift.h"

enum { STOP, TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, MAP, STRUCT, UUID };
enum { MAX_DEPTH = 32 };

bool thrift_next(Bytes *in, ThriftField *field)
{
    int byte = (int)bytes_fixed(in, 1);
    if (byte == STOP)
        return false;
    field->type = byte & 15;
    field->id = (int16_t)(byte >> 4 ? field->id + (byte >> 4) : bytes_zigzag(in));
    return !in->failed;
}

static bool require(Bytes *in, bool condition)
{
    if (!condition)
        bytes_fail(in);
    return !in->failed;
}

bool thrift_bool(Bytes *in, ThriftField field)
{
    require(in, field.type == TRUE || field.type == FALSE);
    return field.type == TRUE;
}

Bytes thrift_binary(Bytes *in, ThriftField field)
{
    require(in, field.type == BINARY);
    return bytes_take(in, bytes_varint(in));
}

bool thrift_struct(Bytes *in, ThriftField field)
{
    return require(in, field.type == STRUCT);
}

static size_t list_header(Bytes *in, int *type)
{
    uint64_t byte = bytes_fixed(in, 1), count = byte >> 4 == 15 ? bytes_varint(in) : byte >> 4;
    *type = (int)(byte & 15);
    return require(in, count <= in->left) ? count : 0;
}

size_t thrift_struct_list(Bytes *in, ThriftField field)
{
    int type = 0;
    require(in, field.type == LIST);
    size_t count = list_header(in, &type);
    return require(in, type == STRUCT || count == 0) ? count : 0;
}

static void skip_value(Bytes *in, int type, int depth);

// A field's truth is in its type, but an element's takes a byte.
static void skip_element(Bytes *in, int type, int depth)
{
    skip_value(in, type == TRUE || type == FALSE ? BYTE : type, depth + 1);
}

static void skip_value(Bytes *in, int type, int depth)
{
    if (!require(in, depth < MAX_DEPTH && type > STOP && type <= UUID))
        return;
    if (type == BYTE || type == DOUBLE || type == UUID) {
        bytes_take(in, type == BYTE ? 1 : type == DOUBLE ? 8 : 16);
    } else if (type >= I16 && type <= I64) {
        bytes_varint(in);
    } else if (type == BINARY) {
        bytes_take(in, bytes_varint(in));
    } else if (type == LIST || type == SET) {
        for (size_t count = list_header(in, &type); count > 0 && !in->failed; count--)
            skip_element(in, type, depth);
    } else if (type == MAP) {
        uint64_t count = bytes_varint(in);
        for (int types = count ? (int)bytes_fixed(in, 1) : 0; count > 0 && !in->failed; count--) {
            skip_element(in, types >> 4, depth);
            skip_element(in, types & 15, depth);
        }
    } else if (type == STRUCT) {
        for (ThriftField field = {0}; thrift_next(in, &field);)
            skip_value(in, field.type, depth + 1);
    }
}

void thrift_take(Bytes *in, ThriftField field, ThriftInts ints)
{
    if (field.id < 0 || field.id >= THRIFT_IDS || !ints[field.id])
        skip_value(in, field.type, 0);
    else
        *ints[field.id] = require(in, field.type >= I16 && field.type <= I64) ? bytes_zigzag(in) : 0;
}
