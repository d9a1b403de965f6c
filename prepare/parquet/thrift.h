// Thrift's compact protocol, in which Parquet writes its footer and page headers. A field of the wrong type fails `in`.
//     for (ThriftField field = {0}; thrift_next(in, &field);)
//         thrift_take(in, field, (ThriftInts){[3] = &rows});
#pragma once

#include "prepare/parquet/bytes.h"

typedef struct {
    int id, type;
} ThriftField;

enum { THRIFT_IDS = 12 };
typedef int64_t *const ThriftInts[THRIFT_IDS];

// False at the end of the struct, or on failure.
bool thrift_next(Bytes *in, ThriftField *field);
bool thrift_bool(Bytes *in, ThriftField field);
Bytes thrift_binary(Bytes *in, ThriftField field);
// Checks the type; the struct's fields follow.
bool thrift_struct(Bytes *in, ThriftField field);
// The number of structs that follow, which is no more than the bytes left.
size_t thrift_struct_list(Bytes *in, ThriftField field);
// Reads an integer field into the place that its id has in `ints`. A field with no place is skipped.
void thrift_take(Bytes *in, ThriftField field, ThriftInts ints);
