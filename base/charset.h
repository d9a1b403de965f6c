// Turns bytes into UTF-8 with iconv(3). Nothing is guessed: text is in the character set of its byte-order mark, else
// in the one that the caller names, else UTF-8.
#pragma once

#include "base/buffer.h"

#include <iconv.h>
#include <stdbool.h>

// Start it as {0}, which is UTF-8, and release it with charset_close.
typedef struct {
    const char *name;
    iconv_t converter; // NULL for UTF-8, which is only checked
} Charset;

// The character set that a mark at the start of the bytes stands for, or NULL.
const char *charset_of_mark(size_t *mark_bytes, const void *bytes, size_t size);
// `name` is one that `iconv -l` lists, or NULL for UTF-8. It must outlive *out.
int charset_open(Charset *out, const char *name, Error *err);
// Appends UTF-8, and sets *used to the bytes that it took: all but, unless `last`, an unfinished character. False if it
// stopped at a byte that is not valid.
bool charset_convert(Buffer *out, size_t *used, Charset *charset, const void *bytes, size_t size, bool last);
void charset_close(Charset *charset);

// Appends a whole file that is UTF-8 or has a mark. The message for any other gives the line, and not the file.
int charset_read(Buffer *out, const void *bytes, size_t size, Error *err);
