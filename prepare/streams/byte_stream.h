// The bytes of a file or a pipe, unpacked if it is gzip, zstd, xz or bzip2. Messages do not name the file.
#pragma once

#include "base/buffer.h"
#include "base/progress.h"

#include <stdbool.h>

typedef struct {
    char *path; // of an archive's member, only a name to show
    int64_t size;
    size_t folder;      // the same for all that were found under one folder or archive; 0 for a file that was named
    size_t root_length; // of that folder's part of the path
    bool is_member;     // its bytes are in `fd`, from `start` on
    int fd;
    int64_t start;
} InputFile;

// A descriptor for the caller to close.
int input_file_open(const InputFile *input, Error *err);

typedef struct ByteStream ByteStream;

// `progress`, which may be NULL, is told of the bytes read from the file.
int byte_stream_open(ByteStream **out, const InputFile *input, Progress *progress, Error *err);
// Appends `size` bytes, or fewer at the end.
int byte_stream_read(ByteStream *stream, Buffer *out, size_t size, Error *err);
bool byte_stream_is_packed(const ByteStream *stream);
void byte_stream_close(ByteStream *stream);
