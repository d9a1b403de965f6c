#include "prepare/readers/readers.h"

#include "base/memory.h"
#include "prepare/readers/column.h"
#include "prepare/readers/json_record.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    Reading *reading;
    TextStream *stream;
    char *column; // as the first record spells it
    size_t line;  // of stream->at
    bool inside_array;
    size_t arrays; // opened so far
    JsonRecord record;
    Buffer scratch;
} JsonlReader;

static const JsonMember *find_member(const JsonlReader *reader)
{
    size_t length = reader->column ? strlen(reader->column) : 0;
    for (size_t i = 0; reader->column && i < reader->record.member_count; i++) {
        const JsonMember *member = &reader->record.members[i];
        if (member->key.size == length && memcmp(member->key.start, reader->column, length) == 0)
            return member->value.kind == JSON_STRING || member->value.kind == JSON_NULL ? member : NULL;
    }
    return NULL;
}

// For the first record, and for any that spells the column's name another way or lacks it.
static const JsonMember *choose_member(JsonlReader *reader, Error *err)
{
    const JsonRecord *record = &reader->record;
    const char *wanted = reader->column ? reader->column : reader->reading->options->column;
    ColumnInfo *columns = xcalloc(record->member_count, sizeof *columns);
    for (size_t i = 0; i < record->member_count; i++) {
        json_unescape(&reader->scratch, record->members[i].key);
        JsonKind kind = record->members[i].value.kind;
        bool named = column_names_match(reader->scratch.data, wanted ? wanted : "text");
        columns[i] = (ColumnInfo){xstrdup(reader->scratch.data), kind == JSON_STRING || (kind == JSON_NULL && named),
                                  kind == JSON_NESTED};
    }
    int chosen = column_choose(&reader->reading->survey, columns, record->member_count, wanted, err);
    reader->reading->survey.no_column &= !column_names_match(reader->column ? reader->column : "", "text");
    if (chosen >= 0 && !reader->column) {
        json_unescape(&reader->scratch, record->members[chosen].key);
        reader->column = xstrdup(reader->scratch.data);
    }
    return chosen < 0 ? NULL : &record->members[chosen];
}

static void survey_others(JsonlReader *reader, const JsonMember *chosen)
{
    for (size_t i = 0; i < reader->record.member_count; i++) {
        const JsonMember *other = &reader->record.members[i];
        if (other != chosen)
            survey_add_rival(&reader->reading->survey, other->key.start, other->key.size,
                             other->value.kind == JSON_NESTED, (int64_t)other->text_bytes);
    }
}

static int add_record(JsonlReader *reader, Error *err)
{
    JsonSpan text = reader->record.value;
    if (reader->record.is_object) {
        const JsonMember *member = find_member(reader);
        if (!member && !(member = choose_member(reader, err)))
            return -1;
        text = member->value;
        survey_others(reader, member);
    }
    bool in_row = !reader->record.is_object && reader->arrays > 1; // such as ["id", "text"] on each line
    if (in_row || text.kind == JSON_OTHER || text.kind == JSON_NESTED) {
        reader->reading->survey.no_column = !reader->column;
        return fail(err, "the record is neither an object nor a string; {\"text\": \"...\"} would work");
    }
    if (text.kind == JSON_NULL) {
        reader->reading->sink.counts.empty_documents++;
        return 0;
    }
    json_unescape(&reader->scratch, text);
    return reading_add(reader->reading, reader->scratch.data, reader->scratch.size, err);
}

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
        return fail(err, "not valid JSON: expected %s before the end of the line", reader->record.expected);
    return fail(err, "not valid JSON: expected %s at '%.*s'", reader->record.expected, shown < 24 ? shown : 24, found);
}

static int read_records(JsonlReader *reader, Error *err)
{
    TextStream *stream = reader->stream;
    for (;;) {
        skip_separators(reader);
        if (stream->at == stream->text.size && stream->ended)
            return reader->inside_array ? fail(err, "the file ends before its array does, so it is truncated") : 0;
        size_t end = stream->at;
        bool scanned = json_record_scan(&reader->record, stream->text.data, stream->text.size, &end);
        if (end - stream->at > MAX_RECORD_BYTES)
            return fail(err, "the record is past the limit of %d MiB", MAX_RECORD_BYTES >> 20);
        if (scanned) {
            if (add_record(reader, err) < 0)
                return -1;
            reader->line += count_line_feeds(stream->text.data + stream->at, end - stream->at);
            stream->at = end;
        } else if (end < stream->text.size || stream->ended) {
            return explain_fault(reader, end, err);
        } else if (text_stream_more(stream, err) < 0) {
            return -1;
        }
    }
}

int read_jsonl(Reading *reading, TextStream *stream, Error *err)
{
    JsonlReader reader = {.reading = reading, .stream = stream, .line = 1};
    int status = read_records(&reader, err);
    if (status < 0 && !stream->invalid)
        error_prefix(err, "line %zu", reader.line);
    if (status == 0 && !reader.column && reading->options->format == FORMAT_AUTO)
        status = survey_judge_strings(&reading->survey, err);
    free(reader.column);
    free(reader.record.members);
    buffer_free(&reader.scratch);
    return status;
}
