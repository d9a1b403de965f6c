// A zip or a tar is read as the folder that it holds. Its members are streamed into one nameless file, as a folder is
// looked over before it is read. Their names are only ever text.
#pragma once

#include "prepare/readers/files.h"

enum {
    MAX_ARCHIVE_DEPTH = 3,
    MAX_ARCHIVE_MEMBERS = 5000000,
    // An archive, with those inside it, may unpack to so many times its size, or to so many bytes if that is more.
    MAX_ARCHIVE_EXPANSION = 200,
    SMALL_ARCHIVE_BYTES = 256 << 20,
};

// Start it as {.dir = a folder for the file, .fd = -1}. The members can be read until `fd` is closed.
typedef struct {
    const char *dir;
    int fd;
    int64_t size;
    int64_t bytes_left, members_left; // of the outermost archive under way
} Unpacking;

bool content_is_archive(const Buffer *raw);
// Appends the members that the patterns allow, all with this `folder`. Messages do not name the archive.
int archive_unpack(InputFiles *out, Unpacking *unpacking, const InputFile *archive, Patterns patterns, size_t folder,
                   Error *err);
