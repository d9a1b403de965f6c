#include "prepare/streams/text_stream.h"

#include <string.h>

static int read_raw(TextStream *stream, size_t size, Error *err)
{
    size_t before = stream->raw.size;
    if (byte_stream_read(stream->bytes, &stream->raw, size, err) < 0)
        return -1;
    stream->raw_ended = stream->raw.size - before < size;
    return 0;
}

static void drop_front(Buffer *buffer, size_t size)
{
    if (size)
        memmove(buffer->data, buffer->data + size, buffer->size - size);
    buffer_resize(buffer, buffer->size - size);
}

size_t count_line_feeds(const char *text, size_t size)
{
    size_t lines = 0;
    for (const char *end = text + size; (text = memchr(text, '\n', (size_t)(end - text))); text++)
        lines++;
    return lines;
}

int fail_encoding(Error *err, char byte, const char *encoding)
{
    if (encoding)
        return fail(err, "0x%02x is not valid %s; is that the right --encoding?", (unsigned char)byte, encoding);
    return fail(err,
                "0x%02x is not valid UTF-8; save the file as UTF-8 or, if all the text is in one other character set, "
                "name it with --encoding NAME, such as WINDOWS-1252, GBK or SHIFT_JIS",
                (unsigned char)byte);
}

int text_stream_open(TextStream *out, const InputFile *input, const char *encoding, size_t first_bytes,
                     Progress *progress, Error *err)
{
    *out = (TextStream){.encoding = encoding};
    return byte_stream_open(&out->bytes, input, progress, err) < 0 ? -1 : read_raw(out, first_bytes, err);
}

static int start(TextStream *stream, size_t *mark_bytes, Error *err)
{
    const char *marked = charset_of_mark(mark_bytes, stream->raw.data, stream->raw.size);
    stream->started = true;
    stream->has_mark = marked != NULL;
    return charset_open(&stream->charset, marked ? marked : stream->encoding, err);
}

static int explain_fault(const TextStream *stream, size_t at, Error *err)
{
    if (stream->has_mark)
        error_set(err, "0x%02x is not valid %s, as its byte-order mark says that it is; save the file again as UTF-8",
                  (unsigned char)stream->raw.data[at], stream->charset.name);
    else
        (void)fail_encoding(err, stream->raw.data[at], stream->encoding);
    size_t line = 1 + stream->lines_dropped + count_line_feeds(stream->text.data, stream->text.size);
    return fail_within(err, "line %zu, byte %zu", line, stream->bytes_decoded + at);
}

int text_stream_more(TextStream *stream, Error *err)
{
    stream->lines_dropped += count_line_feeds(buffer_text(&stream->text), stream->at);
    drop_front(&stream->text, stream->at);
    stream->at = 0;
    size_t mark = 0, used = 0, wanted = stream->text.size > TEXT_BLOCK_BYTES ? stream->text.size : TEXT_BLOCK_BYTES;
    if ((stream->started ? read_raw(stream, wanted, err) : start(stream, &mark, err)) < 0)
        return -1;
    stream->ended = stream->raw_ended;
    if (!charset_convert(&stream->text, &used, &stream->charset, stream->raw.data + mark, stream->raw.size - mark,
                         stream->ended)) {
        stream->invalid = true;
        return explain_fault(stream, mark + used, err);
    }
    stream->bytes_decoded += mark + used;
    drop_front(&stream->raw, mark + used);
    return 0;
}

void text_stream_close(TextStream *stream)
{
    byte_stream_close(stream->bytes);
    charset_close(&stream->charset);
    buffer_free(&stream->raw);
    buffer_free(&stream->text);
}
