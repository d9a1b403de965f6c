#include "prepare/readers/archive.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "prepare/readers/kind.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum { BLOCK_BYTES = 1 << 16, TAR_MAGIC_AT = 257, LONGEST_NAME = 1024 };

typedef struct {
    Unpacking *unpacking;
    const InputFile *input;
    struct archive *archive;
    ByteStream *bytes; // of a tar, or of a zip that was packed again
    int fd;            // of any other zip, which is read from its end
    int64_t at;
    Buffer block;
    Error fault;
} Source;

static bool is_zip(const Buffer *raw)
{
    return text_starts_with(buffer_text(raw), "PK\3\4") || text_starts_with(buffer_text(raw), "PK\5\6");
}

bool content_is_archive(const Buffer *raw)
{
    const char *magic = raw->size >= TAR_MAGIC_AT + sizeof "ustar  " ? raw->data + TAR_MAGIC_AT : "";
    return is_zip(raw) || strcmp(magic, "ustar") == 0 || strcmp(magic, "ustar  ") == 0;
}

static int count_bytes(Unpacking *unpacking, int64_t bytes, Error *err)
{
    if (bytes <= unpacking->bytes_left) {
        unpacking->bytes_left -= bytes;
        return 0;
    }
    return fail(err,
                "it unpacks to over %d times its size, which is the limit; unpack it yourself, and name the folder",
                MAX_ARCHIVE_EXPANSION);
}

static la_ssize_t supply(struct archive *archive, void *context, const void **block)
{
    (void)archive;
    Source *source = context;
    buffer_resize(&source->block, 0);
    char *room = buffer_reserve(&source->block, BLOCK_BYTES);
    *block = room;
    if (source->bytes) {
        // Headers and padding are not counted with the members, so the tar as a whole has the limit too.
        if (source->at > source->unpacking->size + source->unpacking->bytes_left + SMALL_ARCHIVE_BYTES)
            return count_bytes(source->unpacking, INT64_MAX, &source->fault);
        if (byte_stream_read(source->bytes, &source->block, BLOCK_BYTES, &source->fault) < 0)
            return -1;
        source->at += (int64_t)source->block.size;
        return (la_ssize_t)source->block.size;
    }
    ssize_t got = pread(source->fd, room, (size_t)MIN(BLOCK_BYTES, source->input->size - source->at),
                        source->input->start + source->at);
    source->at += MAX(got, 0);
    return got < 0 ? fail_errno(&source->fault, "cannot read") : got;
}

static la_int64_t seek(struct archive *archive, void *context, la_int64_t offset, int whence)
{
    (void)archive;
    Source *source = context;
    int64_t size = source->input->size, from = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? source->at : size;
    return source->at = offset < -from ? 0 : offset > size - from ? size : from + offset;
}

static int fail_unpacking(const Source *source, Error *err)
{
    const char *why = archive_error_string(source->archive);
    if (source->fault.message[0])
        return fail(err, "%s", source->fault.message);
    return fail(err, "it cannot be unpacked (%s); if it is truncated or corrupt, get the file again",
                why ? why : "it is damaged");
}

static int source_open(Source *source, Error *err)
{
    const InputFile *input = source->input;
    if (byte_stream_open(&source->bytes, input, NULL, err) < 0 ||
        byte_stream_read(source->bytes, &source->block, 4, err) < 0)
        return -1;
    bool zip = is_zip(&source->block), seeks = zip && !byte_stream_is_packed(source->bytes);
    byte_stream_close(source->bytes);
    source->bytes = NULL;
    if (!(source->archive = archive_read_new()))
        return fail(err, "libarchive cannot start");
    if (seeks) {
        if ((source->fd = input_file_open(input, err)) < 0)
            return -1;
        archive_read_support_format_zip_seekable(source->archive);
        archive_read_set_seek_callback(source->archive, seek);
    } else {
        if (byte_stream_open(&source->bytes, input, NULL, err) < 0)
            return -1;
        (zip ? archive_read_support_format_zip_streamable : archive_read_support_format_tar)(source->archive);
        if (!zip)
            archive_read_set_format_option(source->archive, "tar", "read_concatenated_archives", "1");
    }
    return archive_read_open(source->archive, source, NULL, supply, NULL) < ARCHIVE_OK ? fail_unpacking(source, err)
                                                                                       : 0;
}

// Keeps the member's first `kept` bytes. The rest is read too, for its checksum and for the limit.
static int copy_member(Source *source, int64_t kept, Error *err)
{
    Unpacking *unpacking = source->unpacking;
    char block[BLOCK_BYTES];
    for (la_ssize_t got = 0; (got = archive_read_data(source->archive, block, sizeof block)) != 0;) {
        if (got < 0)
            return fail_unpacking(source, err);
        int64_t size = MIN(got, kept);
        if (count_bytes(unpacking, got, err) < 0)
            return -1;
        if (fd_write_all(unpacking->fd, block, (size_t)size) < 0)
            return fail_errno(err, "cannot write a temporary file in %s", unpacking->dir);
        unpacking->size += size;
        kept -= size;
    }
    return 0;
}

// As in a folder, names that start with a dot are left out. So are the resource forks that a Mac adds.
static bool is_hidden(const char *name)
{
    for (const char *at = name; at; at = strchr(at, '/') ? strchr(at, '/') + 1 : NULL)
        if ((*at == '.' && !text_starts_with(at, "./") && !text_starts_with(at, "../")) ||
            text_starts_with(at, "__MACOSX/"))
            return true;
    return false;
}

static int add_member(InputFiles *out, Source *source, struct archive_entry *entry, const char *name, Patterns patterns,
                      size_t folder, Error *err)
{
    Unpacking *unpacking = source->unpacking;
    if (--unpacking->members_left < 0)
        return fail(err, "it has over %d members, which is the limit", MAX_ARCHIVE_MEMBERS);
    if (!strcmp(name, "[Content_Types].xml") || !strcmp(name, "mimetype"))
        return fail(err, "it is an office document or an e-book; export it as text or CSV");
    bool wanted = archive_entry_filetype(entry) == AE_IFREG && !archive_entry_hardlink(entry) && !is_hidden(name) &&
                  patterns_allow(patterns, name);
    if (wanted && archive_entry_is_encrypted(entry))
        return fail(err, "it is encrypted; unpack it yourself, and name the folder");
    if (archive_entry_size(entry) > unpacking->bytes_left)
        return count_bytes(unpacking, archive_entry_size(entry), err);
    if (!wanted && !source->bytes)
        return 0;
    int64_t start = unpacking->size;
    if (copy_member(source, !wanted ? 0 : name_is_asset(name) ? BLOCK_BYTES : INT64_MAX, err) < 0)
        return fail_within(err, "%s", name);
    if (!wanted)
        return 0;
    out->items = array_grow(out->items, out->count, sizeof *out->items);
    out->items[out->count++] = (InputFile){.path = xformat("%s/%s", source->input->path, name),
                                           .size = unpacking->size - start,
                                           .folder = folder,
                                           .root_length = strlen(source->input->path),
                                           .is_member = true,
                                           .fd = unpacking->fd,
                                           .start = start};
    return 0;
}

static int add_members(InputFiles *out, Source *source, Patterns patterns, size_t folder, Error *err)
{
    Buffer name = {0};
    struct archive_entry *entry = NULL;
    int status = 0, result = ARCHIVE_OK;
    // A warning here is about a name's character set.
    while (status == 0 &&
           ((result = archive_read_next_header(source->archive, &entry)) == ARCHIVE_OK || result == ARCHIVE_WARN)) {
        const char *stored = archive_entry_pathname(entry) ? archive_entry_pathname(entry) : "unnamed";
        buffer_resize(&name, 0);
        text_append_clipped(&name, stored + (text_starts_with(stored, "./") ? 2 : 0), LONGEST_NAME);
        status = add_member(out, source, entry, buffer_text(&name), patterns, folder, err);
    }
    buffer_free(&name);
    return status == 0 && (result != ARCHIVE_EOF || source->fault.message[0]) ? fail_unpacking(source, err) : status;
}

int archive_unpack(InputFiles *out, Unpacking *unpacking, const InputFile *archive, Patterns patterns, size_t folder,
                   Error *err)
{
    if (unpacking->fd < 0 && (unpacking->fd = nameless_file(unpacking->dir, err)) < 0)
        return -1;
    if (!archive->is_member) {
        unpacking->bytes_left = MAX(SMALL_ARCHIVE_BYTES, MAX_ARCHIVE_EXPANSION * archive->size);
        unpacking->members_left = MAX_ARCHIVE_MEMBERS;
    }
    // libarchive gives names in the character set of the thread's locale.
    locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL), before = uselocale(utf8);
    Source source = {.unpacking = unpacking, .input = archive, .fd = -1};
    int status = source_open(&source, err) < 0 ? -1 : add_members(out, &source, patterns, folder, err);
    archive_read_free(source.archive);
    uselocale(before);
    if (utf8)
        freelocale(utf8);
    byte_stream_close(source.bytes);
    buffer_free(&source.block);
    if (source.fd >= 0)
        close(source.fd);
    return status;
}
