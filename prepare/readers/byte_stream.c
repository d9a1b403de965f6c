#include "prepare/readers/byte_stream.h"

#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

typedef enum { PLAIN, GZIP, ZSTD } Packing;

struct ByteStream {
    int fd;
    Progress *progress;
    Packing packing;
    z_stream gzip;
    ZSTD_DStream *zstd;
    bool file_ended, inside_frame;
    int64_t offset; // of input[0] in the file
    size_t used, filled;
    unsigned char input[1 << 16];
};

static int refill(ByteStream *stream, Error *err)
{
    stream->offset += (int64_t)stream->filled;
    stream->used = stream->filled = 0;
    while (!stream->file_ended && stream->filled < sizeof stream->input) {
        ssize_t got = read(stream->fd, stream->input + stream->filled, sizeof stream->input - stream->filled);
        if (got < 0 && errno != EINTR)
            return fail_errno(err, "cannot read");
        stream->file_ended = got == 0;
        stream->filled += got > 0 ? (size_t)got : 0;
    }
    if (stream->progress)
        progress_add(stream->progress, (int64_t)stream->filled);
    return 0;
}

static int detect_packing(ByteStream *stream, Error *err)
{
    const unsigned char *head = stream->input;
    if (stream->filled >= 2 && head[0] == 0x1f && head[1] == 0x8b) {
        stream->packing = GZIP;
        return inflateInit2(&stream->gzip, 16 + MAX_WBITS) == Z_OK ? 0 : fail(err, "zlib cannot start");
    }
    // pzstd starts with a skippable frame.
    if (stream->filled >= 4 &&
        (memcmp(head, "\x28\xb5\x2f\xfd", 4) == 0 || (head[0] >> 4 == 5 && memcmp(head + 1, "\x2a\x4d\x18", 3) == 0))) {
        stream->packing = ZSTD;
        if (!(stream->zstd = ZSTD_createDStream()))
            return fail(err, "zstd cannot start");
        ZSTD_DCtx_setParameter(stream->zstd, ZSTD_d_windowLogMax, 31); // as `zstd --long=31` writes
    }
    return 0;
}

int byte_stream_open(ByteStream **out, const char *path, Progress *progress, Error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(err, "cannot open");
    ByteStream *stream = xmalloc(sizeof *stream);
    memset(stream, 0, offsetof(ByteStream, input));
    stream->fd = fd;
    stream->progress = progress;
    if (refill(stream, err) < 0 || detect_packing(stream, err) < 0) {
        byte_stream_close(stream);
        return -1;
    }
    *out = stream;
    return 0;
}

// Each of these moves what it can from the input to `out`. They return NULL, or what is wrong with the input.
static const char *copy_plain(ByteStream *stream, ZSTD_outBuffer *out)
{
    size_t have = stream->filled - stream->used, count = have < out->size - out->pos ? have : out->size - out->pos;
    memcpy((char *)out->dst + out->pos, stream->input + stream->used, count);
    stream->used += count;
    out->pos += count;
    return NULL;
}

static const char *unpack_gzip(ByteStream *stream, ZSTD_outBuffer *out)
{
    if (!stream->inside_frame && stream->input[stream->used] == 0) { // padding after a member, as gzip allows
        stream->used++;
        return NULL;
    }
    z_stream *gzip = &stream->gzip;
    gzip->next_in = stream->input + stream->used;
    gzip->avail_in = (uInt)(stream->filled - stream->used);
    gzip->next_out = (Bytef *)out->dst + out->pos;
    gzip->avail_out = (uInt)(out->size - out->pos);
    int result = inflate(gzip, Z_NO_FLUSH);
    stream->used = stream->filled - gzip->avail_in;
    out->pos = out->size - gzip->avail_out;
    stream->inside_frame = result != Z_STREAM_END;
    if (result == Z_STREAM_END)
        inflateReset(gzip);
    else if (result != Z_OK && result != Z_BUF_ERROR)
        return gzip->msg ? gzip->msg : "zlib failed";
    return NULL;
}

static const char *unpack_zstd(ByteStream *stream, ZSTD_outBuffer *out)
{
    ZSTD_inBuffer in = {stream->input, stream->filled, stream->used};
    size_t result = ZSTD_decompressStream(stream->zstd, out, &in);
    stream->used = in.pos;
    stream->inside_frame = result != 0;
    return ZSTD_isError(result) ? ZSTD_getErrorName(result) : NULL;
}

static int read_block(ByteStream *stream, Buffer *out, size_t size, Error *err)
{
    ZSTD_outBuffer room = {buffer_reserve(out, size), size, 0};
    const char *kind = stream->packing == GZIP ? "gzip" : "zstd";
    while (room.pos < size) {
        if (stream->used == stream->filled && refill(stream, err) < 0)
            return -1;
        if (stream->filled == 0 && !stream->inside_frame)
            break;
        size_t before = room.pos;
        const char *fault = stream->packing == GZIP   ? unpack_gzip(stream, &room)
                            : stream->packing == ZSTD ? unpack_zstd(stream, &room)
                                                      : copy_plain(stream, &room);
        int64_t place = stream->offset + (int64_t)stream->used;
        if (fault)
            return fail(err, "its %s data is corrupt near byte %" PRId64 " (%s); get the file again", kind, place,
                        fault);
        if (stream->filled == 0 && stream->inside_frame && room.pos == before)
            return fail(err, "its %s data is truncated at byte %" PRId64 "; get the file again", kind, place);
    }
    buffer_resize(out, out->size + room.pos);
    return 0;
}

// Room is made a block at a time, as most files are far smaller than what is asked for.
int byte_stream_read(ByteStream *stream, Buffer *out, size_t size, Error *err)
{
    for (size_t end = out->size + size; out->size < end;) {
        size_t before = out->size, block = end - before < sizeof stream->input ? end - before : sizeof stream->input;
        if (read_block(stream, out, block, err) < 0)
            return -1;
        if (out->size - before < block)
            break;
    }
    return 0;
}

bool byte_stream_is_packed(const ByteStream *stream)
{
    return stream->packing != PLAIN;
}

void byte_stream_close(ByteStream *stream)
{
    if (!stream)
        return;
    if (stream->packing == GZIP)
        inflateEnd(&stream->gzip);
    ZSTD_freeDStream(stream->zstd);
    close(stream->fd);
    free(stream);
}
