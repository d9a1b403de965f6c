// libarchive unpacks, but for two formats that their own libraries take before it. Its gzip reader checks no CRC and
// stops in silence at padding between members, and its zstd reader refuses the long windows that public dumps use.
#include "prepare/streams/byte_stream.h"

#include "base/memory.h"

#include <archive.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

enum { BLOCK_BYTES = 1 << 16 };

struct ByteStream {
    int fd;
    bool is_member;
    int64_t start, size; // of a member
    Progress *progress;
    struct archive *archive;
    z_stream gzip;      // next_in and avail_in are what is left of `input`, whatever the file
    ZSTD_DStream *zstd; // NULL for another format
    bool is_gzip, inside_member, file_ended, ended;
    int64_t taken, supplied; // bytes: from the file, and to libarchive
    Error fault;             // of the file or of its gzip or zstd data
    unsigned char input[BLOCK_BYTES], inflated[BLOCK_BYTES];
};

static int refill(ByteStream *stream, Error *err)
{
    size_t filled = 0;
    while (!stream->file_ended && filled < BLOCK_BYTES) {
        int64_t at = stream->taken + (int64_t)filled;
        size_t room = BLOCK_BYTES - filled;
        ssize_t got = stream->is_member ? pread(stream->fd, stream->input + filled,
                                                MIN(room, (size_t)(stream->size - at)), stream->start + at)
                                        : read(stream->fd, stream->input + filled, room);
        if (got < 0 && errno != EINTR)
            return fail_errno(err, "cannot read");
        stream->file_ended = got == 0;
        filled += got > 0 ? (size_t)got : 0;
    }
    stream->gzip.next_in = stream->input;
    stream->gzip.avail_in = (uInt)filled;
    stream->taken += (int64_t)filled;
    if (stream->progress)
        progress_add(stream->progress, (int64_t)filled);
    return 0;
}

static la_ssize_t inflate_block(ByteStream *stream, Error *err)
{
    z_stream *gzip = &stream->gzip;
    gzip->next_out = stream->inflated;
    for (gzip->avail_out = BLOCK_BYTES; gzip->avail_out > 0;) {
        if (!gzip->avail_in && refill(stream, err) < 0)
            return -1;
        if (!stream->inside_member && !gzip->avail_in)
            break;
        if (!stream->inside_member && *gzip->next_in == 0) { // padding after a member, as gzip allows
            gzip->next_in++, gzip->avail_in--;
            continue;
        }
        int result = inflate(gzip, Z_NO_FLUSH);
        int64_t place = stream->taken - gzip->avail_in;
        stream->inside_member = result != Z_STREAM_END;
        if (result == Z_STREAM_END)
            inflateReset(gzip);
        else if (result == Z_BUF_ERROR)
            return fail(err, "its gzip data is truncated at byte %" PRId64 "; get the file again", place);
        else if (result != Z_OK)
            return fail(err, "its gzip data is corrupt near byte %" PRId64 " (%s); get the file again", place,
                        gzip->msg ? gzip->msg : "zlib failed");
    }
    return BLOCK_BYTES - gzip->avail_out;
}

static la_ssize_t unzstd_block(ByteStream *stream, Error *err)
{
    ZSTD_outBuffer out = {stream->inflated, BLOCK_BYTES, 0};
    while (out.pos == 0) {
        if (!stream->gzip.avail_in && refill(stream, err) < 0)
            return -1;
        ZSTD_inBuffer in = {stream->gzip.next_in, stream->gzip.avail_in, 0};
        if (!in.size && !stream->inside_member)
            break;
        size_t left = ZSTD_decompressStream(stream->zstd, &out, &in);
        if (ZSTD_isError(left) || (!in.size && !out.pos))
            return fail(err, "its zstd data is truncated or corrupt before byte %" PRId64 " (%s); get the file again",
                        stream->taken, ZSTD_isError(left) ? ZSTD_getErrorName(left) : "it ends within a frame");
        stream->gzip.next_in += in.pos;
        stream->gzip.avail_in -= (uInt)in.pos;
        stream->inside_member = left != 0;
    }
    return (la_ssize_t)out.pos;
}

static la_ssize_t supply(struct archive *archive, void *context, const void **block)
{
    (void)archive;
    ByteStream *stream = context;
    la_ssize_t size = -1;
    if (stream->is_gzip || stream->zstd) {
        size = (stream->zstd ? unzstd_block : inflate_block)(stream, &stream->fault);
    } else if (stream->gzip.avail_in || refill(stream, &stream->fault) == 0) {
        size = stream->gzip.avail_in;
        stream->gzip.avail_in = 0;
    }
    *block = stream->is_gzip || stream->zstd ? stream->inflated : stream->input;
    stream->supplied += MAX(size, 0);
    return size;
}

static int fail_unpacking(const ByteStream *stream, Error *err)
{
    const char *why = archive_error_string(stream->archive);
    if (stream->fault.message[0])
        return fail(err, "%s", stream->fault.message);
    return fail(err, "its packed data is truncated or corrupt before byte %" PRId64 " (%s); get the file again",
                stream->taken, why ? why : "what follows a stream is no stream");
}

static int start(ByteStream *stream, Error *err)
{
    if (refill(stream, err) < 0)
        return -1;
    stream->is_gzip = stream->gzip.avail_in >= 2 && memcmp(stream->input, "\x1f\x8b", 2) == 0;
    if (stream->is_gzip && inflateInit2(&stream->gzip, 16 + MAX_WBITS) != Z_OK)
        return fail(err, "zlib cannot start");
    if (stream->gzip.avail_in >= 4 && memcmp(stream->input, "\x28\xb5\x2f\xfd", 4) == 0 &&
        (!(stream->zstd = ZSTD_createDStream()) ||
         ZSTD_isError(ZSTD_DCtx_setParameter(stream->zstd, ZSTD_d_windowLogMax, 31))))
        return fail(err, "zstd cannot start");
    struct archive *archive = stream->archive = archive_read_new();
    // Any answer but ARCHIVE_OK means that it would start an outside program.
    if (!archive || archive_read_support_filter_zstd(archive) != ARCHIVE_OK ||
        archive_read_support_filter_xz(archive) != ARCHIVE_OK ||
        archive_read_support_filter_bzip2(archive) != ARCHIVE_OK)
        return fail(err, "this machine's libarchive was built without zstd, xz or bzip2");
    archive_read_support_format_empty(archive);
    archive_read_support_format_raw(archive);
    struct archive_entry *entry = NULL;
    int result = archive_read_open(archive, stream, NULL, supply, NULL);
    if (result == ARCHIVE_OK)
        result = archive_read_next_header(archive, &entry);
    stream->ended = result == ARCHIVE_EOF;
    return result < ARCHIVE_OK ? fail_unpacking(stream, err) : 0;
}

int input_file_open(const InputFile *input, Error *err)
{
    int fd = input->is_member ? fcntl(input->fd, F_DUPFD_CLOEXEC, 0) : open(input->path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? fail_errno(err, "cannot open") : fd;
}

int byte_stream_open(ByteStream **out, const InputFile *input, Progress *progress, Error *err)
{
    int fd = input_file_open(input, err);
    if (fd < 0)
        return -1;
    ByteStream *stream = xmalloc(sizeof *stream);
    memset(stream, 0, offsetof(ByteStream, input));
    stream->fd = fd;
    stream->is_member = input->is_member;
    stream->start = input->start;
    stream->size = input->size;
    stream->progress = progress;
    if (start(stream, err) < 0) {
        byte_stream_close(stream);
        return -1;
    }
    *out = stream;
    return 0;
}

// Room is made a block at a time, as most files are far smaller than what is asked for.
int byte_stream_read(ByteStream *stream, Buffer *out, size_t size, Error *err)
{
    buffer_reserve(out, 0);
    for (size_t end = out->size + size; out->size < end && !stream->ended;) {
        size_t room = MIN(end - out->size, BLOCK_BYTES);
        la_ssize_t got = archive_read_data(stream->archive, buffer_reserve(out, room), room);
        buffer_resize(out, out->size + (size_t)MAX(got, 0));
        if (got < 0)
            return fail_unpacking(stream, err);
        stream->ended = got == 0;
    }
    // libarchive takes a damaged start of a later stream for the end.
    bool left_over = stream->ended && archive_filter_bytes(stream->archive, -1) < stream->supplied;
    return left_over || stream->fault.message[0] ? fail_unpacking(stream, err) : 0;
}

bool byte_stream_is_packed(const ByteStream *stream)
{
    return stream->is_gzip || stream->zstd || archive_filter_count(stream->archive) > 1;
}

void byte_stream_close(ByteStream *stream)
{
    if (!stream)
        return;
    archive_read_free(stream->archive);
    if (stream->is_gzip)
        inflateEnd(&stream->gzip);
    ZSTD_freeDStream(stream->zstd);
    close(stream->fd);
    free(stream);
}
