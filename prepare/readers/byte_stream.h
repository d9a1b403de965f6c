// The bytes of a file or a pipe, unpacked if it is gzip, zstd, xz or bzip2. Messages do not name the file.
#pragma once

#include "base/buffer.h"
#include "base/progress.h"

#include <stdbool.h>

typedef struct ByteStream ByteStream;

// `progress`, which may be NULL, is told of the bytes read from the file.
int byte_stream_open(ByteStream **out, const char *path, Progress *progress, Error *err);
// Appends `size` bytes, or fewer at the end.
int byte_stream_read(ByteStream *stream, Buffer *out, size_t size, Error *err);
bool byte_stream_is_packed(const ByteStream *stream);
void byte_stream_close(ByteStream *stream);
