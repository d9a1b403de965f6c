#include "base/charset.h"

#include "base/memory.h"
#include "base/text.h"

#include <errno.h>
#include <string.h>
#include <strings.h>

const char *charset_of_mark(size_t *mark_bytes, const void *bytes, size_t size)
{
    static const struct {
        const char *bytes;
        size_t size;
        const char *name;
    } marks[] = {{"\xef\xbb\xbf", 3, "UTF-8"},
                 {"\xff\xfe\0\0", 4, "UTF-32LE"},
                 {"\0\0\xfe\xff", 4, "UTF-32BE"},
                 {"\xff\xfe", 2, "UTF-16LE"},
                 {"\xfe\xff", 2, "UTF-16BE"}};
    *mark_bytes = 0;
    for (size_t i = 0; i < COUNT_OF(marks); i++) {
        if (size >= marks[i].size && memcmp(bytes, marks[i].bytes, marks[i].size) == 0) {
            *mark_bytes = marks[i].size;
            return marks[i].name;
        }
    }
    return NULL;
}

// From UTF-8 there is nothing to convert, and glibc's iconv would let codes past U+10FFFF through.
int charset_open(Charset *out, const char *name, Error *err)
{
    *out = (Charset){.name = name ? name : "UTF-8"};
    if (strcasecmp(out->name, "UTF-8") == 0 || strcasecmp(out->name, "UTF8") == 0)
        return 0;
    iconv_t converter = iconv_open("UTF-8", out->name);
    if ((intptr_t)converter == -1)
        return fail(err, "this machine has no character set named '%s'; `iconv -l` lists the names", out->name);
    out->converter = converter;
    return 0;
}

// How many bytes at the start are valid UTF-8.
static size_t charset_utf8_size(const char *text, size_t size)
{
    size_t at = 0;
    for (int length = 1; at < size && length; at += (size_t)length) {
        uint64_t word = 0x80;
        uint32_t code = 0;
        if (size - at >= sizeof word)
            memcpy(&word, text + at, sizeof word);
        length = word & 0x8080808080808080ULL ? utf8_decode(&code, text + at, size - at) : (int)sizeof word;
    }
    return at;
}

bool charset_convert(Buffer *out, size_t *used, Charset *charset, const void *bytes, size_t size, bool last)
{
    enum { LONGEST_CHARACTER = 4, SPARE_BYTES = 64 };
    if (!charset->converter) {
        *used = charset_utf8_size(bytes, size);
        buffer_append(out, bytes, *used);
        return *used == size || (!last && size - *used < LONGEST_CHARACTER);
    }
    char *in = (char *)bytes;
    size_t left = size;
    int fault = 0;
    do {
        size_t room = left + SPARE_BYTES;
        char *end = buffer_reserve(out, room + SPARE_BYTES);
        fault = left && iconv(charset->converter, &in, &left, &end, &room) == (size_t)-1 ? errno : 0;
        room += SPARE_BYTES;
        if (last && !fault) // some converters hold a letter back, in case an accent follows
            iconv(charset->converter, NULL, NULL, &end, &room);
        buffer_resize(out, (size_t)(end - out->data));
    } while (fault == E2BIG);
    *used = size - left;
    return !fault || (fault == EINVAL && !last);
}

void charset_close(Charset *charset)
{
    if (charset->converter)
        iconv_close(charset->converter);
    *charset = (Charset){0};
}

int charset_read(Buffer *out, const void *bytes, size_t size, Error *err)
{
    Charset charset;
    size_t mark = 0, used = 0, start = out->size, line = 1;
    if (charset_open(&charset, charset_of_mark(&mark, bytes, size), err) < 0)
        return -1;
    const char *name = charset.name, *text = size ? (const char *)bytes + mark : "";
    bool valid = charset_convert(out, &used, &charset, text, size - mark, true);
    charset_close(&charset);
    // UTF-16 without a mark may pass for UTF-8, but for its NULs.
    size_t end = start + strlen(buffer_text(out) + start);
    if (valid && end == out->size)
        return 0;
    for (size_t at = start; at < end; at++)
        line += out->data[at] == '\n';
    if (end < out->size)
        error_set(err, "line %zu: byte %zu is NUL; this is not a text file, or not UTF-8; save the file as UTF-8", line,
                  end - start);
    else
        error_set(err, "line %zu: byte 0x%02x is not valid %s; save the file as UTF-8", line, (unsigned char)text[used],
                  name);
    buffer_resize(out, start);
    return -1;
}
