// A text file is one document, or one between each two markers, with every line end read as LF. A large one is cut
// between paragraphs, and no text is lost.
#include "prepare/readers/readers.h"

#include "base/memory.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

enum {
    LARGE_FILE_BYTES = 1 << 20,
    FEW_FILES = 20,
    LARGE_AMONG_FEW_BYTES = 16 << 10,
    PART_BYTES = 4096, // about half a row of 2,048 tokens
    SMALLEST_PART_BYTES = 64,
    PARTS_OF_ONLY_FILE = 40,
};

enum { MARKER_MARGIN_BYTES = 256 }; // more than marker_find looks at on either side of where one starts

// What other programs put between documents, such as <|endoftext|>.
typedef struct {
    size_t start; // where the document before it ends
    size_t end;   // where the next begins: after the marker, and the rest of its line if that is blank
} Marker;

static size_t marker_length(const char *text, size_t size)
{
    static const char *const markers[] = {"<|endoftext|>",
                                          "<|end_of_text|>",
                                          "<|startoftext|>",
                                          "<|start_of_text|>",
                                          "<|beginoftext|>",
                                          "<|begin_of_text|>",
                                          "<|endofdocument|>",
                                          "<|end_of_document|>",
                                          "<|eos|>",
                                          "<|bos|>",
                                          "<|eod|>",
                                          "<｜end▁of▁sentence｜>",
                                          "<｜begin▁of▁sentence｜>",
                                          "<endoftext>",
                                          "<eos>",
                                          "<bos>",
                                          "<eod>",
                                          "</s>",
                                          "<s>"};
    for (size_t i = 0; i < COUNT_OF(markers) && size >= 3; i++)
        if (markers[i][1] == (char)tolower((unsigned char)text[1]) && strlen(markers[i]) <= size &&
            strncasecmp(text, markers[i], strlen(markers[i])) == 0)
            return strlen(markers[i]);
    return 0;
}

// As in eos = "<|endoftext|>", and unlike "The end."<|endoftext|>"Hello", where the first quote closes a sentence.
static bool is_quoted(const char *text, size_t size, size_t start, size_t end)
{
    if (start == 0 || end == size || !text[end] || !strchr("\"'`", text[end]) || text[start - 1] != text[end])
        return false;
    return start == 1 || text[end] == '`' || strchr(" \t\n([{=:", text[start - 2]) ||
           (end + 1 < size && strchr(",;)]}", text[end + 1]));
}

static Marker marker_at(const char *text, size_t size, size_t start, size_t end)
{
    size_t after = end;
    if (text[end - 1] == '\n')
        return (Marker){start, end};
    while (after < size && after - end < MARKER_MARGIN_BYTES / 2 && text[after] && strchr(" \t\r", text[after]))
        after++;
    return (Marker){start, after + (after < size && text[after] == '\n')};
}

// The longest of the user's markers that the text starts with, or 0.
static size_t named_length(const char *const *markers, const char *text, size_t size)
{
    size_t longest = 0;
    for (; markers && *markers; markers++) {
        size_t length = **markers == *text ? strlen(*markers) : 0;
        if (length > longest && length <= size && memcmp(text, *markers, length) == 0)
            longest = length;
    }
    return longest;
}

// The next place before `end` where a marker may start.
static const char *next_start(const Reading *reading, const char *at, const char *end)
{
    if (reading->options->markers)
        return at < end ? at : NULL;
    return reading->keeps_markers ? NULL : memchr(at, '<', (size_t)(end - at));
}

// Finds the first that starts before `limit`, in a text that starts a document. A known one in quotes is only
// mentioned, and does not count.
static bool marker_find(Marker *out, Reading *reading, const char *text, size_t size, size_t limit)
{
    bool struck_out = false; // after an <s> in mid-line, which is HTML's
    for (const char *at = text; (at = next_start(reading, at, text + limit)); at++) {
        size_t start = (size_t)(at - text), named = named_length(reading->options->markers, at, size - start);
        if (named) {
            reading->met_marker = true;
            *out = marker_at(text, size, start, start + named);
            return true;
        }
        size_t length = *at == '<' && !reading->keeps_markers ? marker_length(at, size - start) : 0,
               end = start + length;
        if (!length || is_quoted(text, size, start, end))
            continue;
        bool opens = length == strlen("<s>"), closes = length == strlen("</s>");
        if ((opens && start > 0 && at[-1] != '\n') || (closes && struck_out)) {
            struck_out = opens;
            continue;
        }
        *out = marker_at(text, size, start, end);
        return true;
    }
    return false;
}

// CR, CRLF, and the CR CR LF that a CRLF written in Windows' text mode becomes. CRs that end the window wait for what
// follows them.
static void mend_line_ends(TextStream *stream)
{
    Buffer *text = &stream->text;
    const char *first = memchr(text->data + stream->at, '\r', text->size - stream->at);
    if (!first)
        return;
    size_t kept = (size_t)(first - text->data);
    for (size_t at = kept; at < text->size; at++) {
        const char *here = text->data + at;
        if (*here != '\r' || (!stream->ended && at + 2 >= text->size))
            text->data[kept++] = *here;
        else if (here[1] != '\n' && (here[1] != '\r' || here[2] != '\n'))
            text->data[kept++] = '\n';
    }
    buffer_resize(text, kept);
}

// Reads until a large file's worth lies ahead, with room to see a marker that starts there, or the file ends.
static int look_ahead(TextStream *stream, Error *err)
{
    while (!stream->ended && stream->text.size - stream->at <= LARGE_FILE_BYTES + MARKER_MARGIN_BYTES) {
        if (text_stream_more(stream, err) < 0)
            return -1;
        mend_line_ends(stream);
    }
    return 0;
}

// After the last blank line, else the last line break, else the last space, else any whole character.
static size_t find_cut(const char *text, size_t limit)
{
    for (size_t end = limit; end > limit / 4; end--)
        if (text[end - 1] == '\n' && text[end - 2] == '\n')
            return end;
    for (const char *mark = "\n "; *mark; mark++) {
        const char *found = memrchr(text + limit / 4, *mark, limit - limit / 4);
        if (found)
            return (size_t)(found - text) + (*mark == '\n');
    }
    while ((text[limit] & 0xc0) == 0x80)
        limit--;
    return limit;
}

static size_t longest_document(size_t size, size_t file_count)
{
    size_t share = size / PARTS_OF_ONLY_FILE;
    if (file_count == 1 && share < PART_BYTES)
        return share > SMALLEST_PART_BYTES ? share : SMALLEST_PART_BYTES;
    return size > (file_count < FEW_FILES ? LARGE_AMONG_FEW_BYTES : LARGE_FILE_BYTES) ? PART_BYTES : size;
}

// The next marker in the window, or else an empty one where the text that is surely free of them ends.
static bool next_marker(Marker *out, Reading *reading, const TextStream *stream, size_t at)
{
    size_t size = stream->text.size - at, margin = stream->ended ? 0 : MARKER_MARGIN_BYTES;
    size_t limit = size > margin ? size - margin : 0;
    *out = (Marker){limit, limit};
    return marker_find(out, reading, stream->text.data + at, size, limit);
}

// Those between the window's markers count as so many files.
static size_t count_sections(Reading *reading, const TextStream *stream)
{
    size_t count = 0, at = 0;
    for (Marker marker; count < FEW_FILES; at += marker.end) {
        bool found = next_marker(&marker, reading, stream, at);
        count += strspn(stream->text.data + at, " \t\n") < marker.start;
        if (!found)
            break;
    }
    return count ? count : 1;
}

// Takes parts of up to `limit` off the next `size` bytes: all of them if `whole`, else all but the last part.
static int add_parts(Reading *reading, TextStream *stream, size_t size, size_t limit, bool whole, Error *err)
{
    while (size > (whole ? 0 : limit)) {
        const char *text = stream->text.data + stream->at;
        size_t part = size > limit ? find_cut(text, limit) : size;
        if (!reading->survey.values)
            survey_add(&reading->survey, text, part);
        if (sink_add(&reading->sink, text, part, err) < 0)
            return -1;
        stream->at += part;
        size -= part;
    }
    return 0;
}

// Reads up to the next marker, or to the end of the file.
static int read_section(Reading *reading, TextStream *stream, size_t file_count, Error *err)
{
    Marker marker;
    bool found = false, large = false;
    while (!(found = next_marker(&marker, reading, stream, stream->at)) && !stream->ended) {
        large |= marker.start > LARGE_FILE_BYTES;
        if ((large && add_parts(reading, stream, marker.start, PART_BYTES, false, err) < 0) ||
            look_ahead(stream, err) < 0)
            return -1;
    }
    size_t size = marker.start, limit = large ? PART_BYTES : longest_document(size, file_count);
    // So that a file of paragraphs gives the same documents whether or not its editor ended the last line.
    if (!found && size && (large || limit < size) && stream->text.data[stream->text.size - 1] != '\n') {
        buffer_putc(&stream->text, '\n');
        size++;
        limit = large ? limit : longest_document(size, file_count);
    }
    if (add_parts(reading, stream, size, limit, true, err) < 0)
        return -1;
    stream->at += marker.end - marker.start;
    return 0;
}

int read_text(Reading *reading, TextStream *stream, size_t file_count, Error *err)
{
    mend_line_ends(stream);
    if (look_ahead(stream, err) < 0)
        return -1;
    if (stream->text.size == 0)
        return sink_add(&reading->sink, "", 0, err);
    file_count += count_sections(reading, stream) - 1;
    while (!stream->ended || stream->at < stream->text.size)
        if (read_section(reading, stream, file_count, err) < 0)
            return -1;
    return 0;
}

static int add_document(Reading *reading, const char *text, size_t size, Error *err)
{
    if (!reading->options->published || !reading->survey.values)
        survey_add(&reading->survey, text, size);
    return sink_add(&reading->sink, text, size, err);
}

int reading_add(Reading *reading, const char *text, size_t size, Error *err)
{
    size_t at = 0;
    for (Marker marker; at < size && marker_find(&marker, reading, text + at, size - at, size - at); at += marker.end)
        if (marker.start && add_document(reading, text + at, marker.start, err) < 0)
            return -1;
    return at && at == size ? 0 : add_document(reading, text + at, size - at, err);
}
