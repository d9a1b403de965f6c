#include "prepare/readers/json_rows.h"

#include "base/file.h"
#include "base/memory.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// A first object that is still open after this much may be the whole file.
enum { LARGE_OBJECT_BYTES = 4 << 20, LARGE_OBJECT_VALUES = 16 };

typedef struct {
    JsonRows rows;
    TextStream *stream;
    size_t line; // of stream->at
    bool inside_array;
    size_t arrays;     // opened so far
    bool may_be_table; // no record has been read
    bool place_is_told;
} JsonlReader;

// Passes what lies between records: white space, an enclosing array's punctuation, and the byte-order marks of files
// that were joined.
static void skip_separators(JsonlReader *reader)
{
    TextStream *stream = reader->stream;
    for (; stream->at < stream->text.size; stream->at++) {
        const char *at = stream->text.data + stream->at;
        reader->arrays += !reader->inside_array && *at == '[';
        if (*at == (reader->inside_array ? ']' : '['))
            reader->inside_array = !reader->inside_array;
        else if (strncmp(at, "\xef\xbb\xbf", 3) == 0)
            stream->at += 2;
        else if (!isspace((unsigned char)*at) && *at != ',')
            break;
        reader->line += *at == '\n' || (*at == '\r' && at[1] && at[1] != '\n' && at[1] != '\r');
    }
}

static int explain_fault(const JsonlReader *reader, size_t fault, Error *err)
{
    const TextStream *stream = reader->stream;
    if (fault == stream->text.size)
        return fail(err, "the file ends inside this record, so it is truncated");
    const char *found = stream->text.data + fault;
    int shown = (int)strcspn(found, "\r\n");
    if (shown == 0)
        return fail(err, "not valid JSON: expected %s before the end of the line", reader->rows.record.expected);
    return fail(err, "not valid JSON: expected %s at '%.*s'", reader->rows.record.expected, shown < 24 ? shown : 24,
                found);
}

static int read_records(JsonlReader *reader, Error *err);

// Copies the rest of the text to a file, to be passed twice. If it is no table, its records are read from there.
static int read_large_object(JsonlReader *reader, Error *err)
{
    TextStream *stream = reader->stream, copy = {0};
    const char *dir = reader->rows.reading->sink.corpus->dir;
    int fd = nameless_file(dir, err), status = fd < 0 ? -1 : 0;
    for (bool ended = false; status == 0 && !ended;) {
        if (fd_write_all(fd, stream->text.data + stream->at, stream->text.size - stream->at) < 0)
            status = fail_errno(err, "cannot write a temporary file in %s", dir);
        stream->at = stream->text.size;
        if (status == 0 && !(ended = stream->ended))
            status = text_stream_more(stream, err);
    }
    InputFile file = {.path = xformat("/proc/self/fd/%d", fd)};
    Mapping mapping = {0};
    if (status == 0 && (status = file_map(&mapping, file.path, err)) == 0)
        status =
            read_json_table(&reader->place_is_told, &reader->rows, (const char *)mapping.data, mapping.size, true, err);
    file_unmap(&mapping);
    reader->place_is_told |= status < 0;
    if (!reader->place_is_told) {
        reader->stream = &copy;
        reader->may_be_table = false;
        status =
            text_stream_open(&copy, &file, NULL, TEXT_BLOCK_BYTES, NULL, err) < 0 || text_stream_more(&copy, err) < 0
                ? -1
                : read_records(reader, err);
        text_stream_close(&copy);
        reader->stream = stream;
    }
    free(file.path);
    if (fd >= 0)
        close(fd);
    return status;
}

// Adds the value that was scanned up to `end`.
static int add_value(JsonlReader *reader, size_t end, bool may_be_table, Error *err)
{
    const TextStream *stream = reader->stream;
    JsonRows *rows = &reader->rows;
    if (may_be_table) {
        int status =
            read_json_table(&reader->place_is_told, rows, stream->text.data + stream->at, end - stream->at, false, err);
        if (status < 0 || reader->place_is_told)
            return status;
    }
    if (rows->record.value.kind != JSON_NESTED && reader->arrays > 1) // such as ["id", "text"] on each line
        return json_rows_refuse(rows, err);
    return json_rows_add(rows, (JsonSpan){0}, err);
}

static int read_records(JsonlReader *reader, Error *err)
{
    TextStream *stream = reader->stream;
    JsonRecord *record = &reader->rows.record;
    for (;;) {
        skip_separators(reader);
        if (stream->at == stream->text.size && stream->ended)
            return reader->inside_array ? fail(err, "the file ends before its array does, so it is truncated") : 0;
        size_t end = stream->at;
        bool scanned = json_record_scan(record, stream->text.data, stream->text.size, &end);
        bool is_alone = reader->may_be_table && !reader->arrays && record->is_object &&
                        end + strspn(stream->text.data + end, " \t\r\n") == stream->text.size;
        if (is_alone && !stream->ended && end - stream->at > LARGE_OBJECT_BYTES && record->values > LARGE_OBJECT_VALUES)
            return read_large_object(reader, err);
        if (end - stream->at > MAX_RECORD_BYTES)
            return fail(err, "the record is past the limit of %d MiB", MAX_RECORD_BYTES >> 20);
        // Whether an object is alone is known only once something follows it, or nothing can.
        if (scanned && (!is_alone || stream->ended || stream->text.size - end > TEXT_BLOCK_BYTES)) {
            if (add_value(reader, end, is_alone && stream->ended, err) < 0)
                return -1;
            reader->may_be_table = false;
            reader->line += count_line_feeds(stream->text.data + stream->at, end - stream->at);
            stream->at = end;
        } else if (!scanned && (end < stream->text.size || stream->ended)) {
            return explain_fault(reader, end, err);
        } else if (text_stream_more(stream, err) < 0) {
            return -1;
        }
    }
}

int read_jsonl(Reading *reading, TextStream *stream, Error *err)
{
    JsonlReader reader = {.rows = {.reading = reading, .wanted = reading->options->column},
                          .stream = stream,
                          .line = 1,
                          .may_be_table = true};
    int status = read_records(&reader, err);
    if (status < 0 && !stream->invalid && !reader.place_is_told)
        error_prefix(err, "line %zu", reader.line);
    if (status == 0 && !reader.rows.column && reading->options->format == FORMAT_AUTO)
        status = survey_judge_strings(&reading->survey, err);
    json_rows_free(&reader.rows);
    return status;
}
