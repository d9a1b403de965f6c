#include "prepare/parquet/page.h"

#include "prepare/parquet/thrift.h"

#include <inttypes.h>
#include <lz4.h>
#include <snappy-c.h>
#include <zlib.h>
#include <zstd.h>

// The numbers here are those of the format's parquet.thrift.
enum { UNCOMPRESSED, SNAPPY, GZIP, LZO, BROTLI, LZ4, ZSTD, LZ4_RAW };
enum { DATA_PAGE, INDEX_PAGE, DICTIONARY_PAGE, DATA_PAGE_V2 };
enum { RLE = 3 };
enum { MOST_EXPANSION = 40000 }; // zstd's best is 4 bytes for a block of 128 KiB

typedef struct {
    int64_t type, size, packed_size, count, encoding;
    int64_t level_encoding;                     // version 1
    int64_t definition_bytes, repetition_bytes; // version 2
    bool packed, has_crc;
    int64_t crc;
} PageHeader;

// `kind` is the field of PageHeader that holds the struct: 5 for data, 7 for a dictionary, 8 for data of version 2.
static void read_details(PageHeader *header, Bytes *in, int kind)
{
    ThriftInts version_1 = {
        [1] = &header->count, [2] = &header->encoding, [3] = kind == 5 ? &header->level_encoding : NULL};
    ThriftInts version_2 = {[1] = &header->count,
                            [4] = &header->encoding,
                            [5] = &header->definition_bytes,
                            [6] = &header->repetition_bytes};
    for (ThriftField field = {0}; thrift_next(in, &field);) {
        if (kind == 8 && field.id == 7)
            header->packed = thrift_bool(in, field);
        else
            thrift_take(in, field, kind == 8 ? version_2 : version_1);
    }
}

static PageHeader read_header(Bytes *in)
{
    PageHeader header = {.type = -1, .packed = true};
    ThriftInts ints = {[1] = &header.type, [2] = &header.size, [3] = &header.packed_size, [4] = &header.crc};
    for (ThriftField field = {0}; thrift_next(in, &field);) {
        header.has_crc |= field.id == 4;
        if ((field.id == 5 || field.id == 7 || field.id == 8) && thrift_struct(in, field))
            read_details(&header, in, field.id);
        else
            thrift_take(in, field, ints);
    }
    if (header.type < 0 || header.size < 0 || header.packed_size < 0 || header.count < 0)
        bytes_fail(in);
    return header;
}

// Each of these is true if `in` unpacks to exactly `size` bytes.
static bool unpack_gzip(char *out, size_t size, Bytes in)
{
    z_stream stream = {
        .next_in = (Bytef *)in.at, .avail_in = (uInt)in.left, .next_out = (Bytef *)out, .avail_out = (uInt)size};
    if (inflateInit2(&stream, 32 + MAX_WBITS) != Z_OK)
        return false;
    int result = inflate(&stream, Z_FINISH);
    while (result == Z_STREAM_END && stream.avail_in && stream.avail_out && inflateReset(&stream) == Z_OK)
        result = inflate(&stream, Z_FINISH); // a page may hold several members
    inflateEnd(&stream);
    return result == Z_STREAM_END && stream.avail_out == 0;
}

static bool unpack_lz4(char *out, size_t size, Bytes in)
{
    return LZ4_decompress_safe((const char *)in.at, out, (int)in.left, (int)size) == (int)size;
}

// Blocks, each after its two sizes in big-endian.
static bool unpack_hadoop_lz4(char *out, size_t size, Bytes in)
{
    while (in.left) {
        size_t block_size = __builtin_bswap32((uint32_t)bytes_fixed(&in, 4));
        Bytes block = bytes_take(&in, __builtin_bswap32((uint32_t)bytes_fixed(&in, 4)));
        if (in.failed || block_size > size || !unpack_lz4(out, block_size, block))
            return false;
        out += block_size;
        size -= block_size;
    }
    return size == 0;
}

static bool unpack_with(int64_t codec, char *out, size_t size, Bytes in)
{
    size_t got = size;
    switch (codec) {
    case SNAPPY:
        return snappy_uncompress((const char *)in.at, in.left, out, &got) == SNAPPY_OK && got == size;
    case GZIP:
        return unpack_gzip(out, size, in);
    case ZSTD:
        return ZSTD_decompress(out, size, in.at, in.left) == size;
    default:
        return (codec == LZ4 && unpack_hadoop_lz4(out, size, in)) || unpack_lz4(out, size, in);
    }
}

static int unpack(Bytes *body, size_t size, int64_t codec, Buffer *room, Error *err)
{
    static const char *const names[] = {"none", "snappy", "gzip", "LZO", "Brotli", "LZ4", "zstd", "LZ4"};
    if (codec < 0 || codec > LZ4_RAW || codec == LZO || codec == BROTLI)
        return fail(err, "its codec, %s, is not supported; write the file with zstd, snappy, gzip or LZ4",
                    codec == LZO || codec == BROTLI ? names[codec] : "an unknown one");
    if (codec == UNCOMPRESSED || (size == 0 && body->left == 0))
        return 0;
    if (size / MOST_EXPANSION > body->left || !unpack_with(codec, buffer_reserve(room, size), size, *body))
        return fail(err, "it is corrupt: its %s data does not unpack to %zu bytes", names[codec], size);
    *body = (Bytes){(const unsigned char *)room->data, size, false};
    return 0;
}

static int split_body(ParquetPage *page, const PageHeader *header, int64_t codec, const ParquetColumn *column,
                      Buffer *room, Error *err)
{
    Bytes *body = &page->values;
    size_t size = (size_t)header->size;
    if (header->type == DATA_PAGE_V2) { // its levels come first, and are never packed
        page->repetitions = bytes_take(body, (uint64_t)header->repetition_bytes);
        page->levels = bytes_take(body, (uint64_t)header->definition_bytes);
        size_t level_bytes = (size_t)header->packed_size - body->left;
        if (body->failed || level_bytes > size)
            return fail(err, "it is corrupt: its levels are longer than it is");
        return header->packed ? unpack(body, size - level_bytes, codec, room, err) : 0;
    }
    if (unpack(body, size, codec, room, err) < 0)
        return -1;
    if (header->type == DATA_PAGE && column->most_definition) {
        if (header->level_encoding != RLE)
            return fail(err,
                        "its nulls have encoding %" PRId64 ", not RLE; write the file again with a current library",
                        header->level_encoding);
        if (column->most_repetition)
            page->repetitions = bytes_take(body, bytes_fixed(body, 4));
        page->levels = bytes_take(body, bytes_fixed(body, 4));
    }
    return 0;
}

int page_read(ParquetPage *out, Bytes *chunk, int64_t codec, const ParquetColumn *column, Buffer *room, Error *err)
{
    PageHeader header = read_header(chunk);
    if (chunk->failed)
        return fail(err, "its header is corrupt");
    if (header.size > PARQUET_MAX_PAGE_BYTES || header.packed_size > PARQUET_MAX_PAGE_BYTES)
        return fail(err, "it claims %" PRId64 " bytes, past the limit of %d MiB; write the file with smaller pages",
                    header.size > header.packed_size ? header.size : header.packed_size, PARQUET_MAX_PAGE_BYTES >> 20);
    Bytes body = bytes_take(chunk, (uint64_t)header.packed_size);
    if (body.failed)
        return fail(err, "it is corrupt: its %" PRId64 " bytes run past the end of the column", header.packed_size);
    if (header.has_crc && crc32(0, body.at, (uInt)body.left) != (uint32_t)header.crc)
        return fail(err, "it is corrupt: its checksum does not match");
    bool is_data = header.type == DATA_PAGE || header.type == DATA_PAGE_V2;
    *out = (ParquetPage){.kind = is_data                          ? PAGE_DATA
                                 : header.type == DICTIONARY_PAGE ? PAGE_DICTIONARY
                                                                  : PAGE_OTHER,
                         .count = header.count,
                         .encoding = header.encoding,
                         .values = body};
    return out->kind == PAGE_OTHER ? 0 : split_body(out, &header, codec, column, room, err);
}
