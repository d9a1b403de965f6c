// A moving window of UTF-8 over a file in any packing and character set. Messages do not name the file.
#pragma once

#include "base/charset.h"
#include "prepare/streams/byte_stream.h"

enum { TEXT_BLOCK_BYTES = 1 << 20 };

typedef struct {
    ByteStream *bytes;
    Buffer raw; // read but not yet decoded: after text_stream_open, the file's first block
    bool raw_ended, started;
    const char *encoding;   // the user's, for a file without a byte-order mark
    bool has_mark, invalid; // invalid: it has failed at a byte that is no text
    Charset charset;
    size_t lines_dropped, bytes_decoded; // to say where a fault is
    Buffer text;
    size_t at;  // the reader moves this past what it has used
    bool ended; // `text` reaches the end of the file
} TextStream;

// Release *out with text_stream_close, also on failure. The window is empty until text_stream_more.
int text_stream_open(TextStream *out, const InputFile *input, const char *encoding, size_t first_bytes,
                     Progress *progress, Error *err);
// Drops the text before `at`, and adds a block or as much again as is left, whichever is more. At a byte that is not
// valid it fails, with the text before that byte in the window.
int text_stream_more(TextStream *stream, Error *err);
void text_stream_close(TextStream *stream);

size_t count_line_feeds(const char *text, size_t size);
// Fails with the advice that suits a byte that is not valid in `encoding`, which may be NULL.
int fail_encoding(Error *err, char byte, const char *encoding);
