// What a file's beginning says of it.
#include "prepare/readers/kind.h"

#include "base/memory.h"
#include "base/store/csv.h"
#include "base/text.h"
#include "prepare/json/json_record.h"
#include "prepare/readers/column.h"
#include "prepare/readers/leaves.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define SPACES " \t\r\n"

enum { MANY_TEXTS = 5 };

bool is_lfs_pointer(const char *start, size_t size)
{
    enum { LONGEST_POINTER = 1024 }; // by the specification
    return size < LONGEST_POINTER && text_starts_with(start, "version http") && strstr(start, "/spec/v1") &&
           strstr(start, "oid sha256:");
}

int64_t lfs_pointer_size(const char *pointer)
{
    const char *line = strstr(pointer, "\nsize ");
    int64_t size = line ? strtoll(line + strlen("\nsize "), NULL, 10) : 0;
    return size < 0 ? 0 : size > INT32_MAX ? INT32_MAX : size;
}

int content_check_readable(const Buffer *raw, Error *err)
{
#define MAGIC(bytes) bytes, sizeof(bytes) - 1
    static const struct {
        const char *bytes;
        size_t size;
        const char *what;
    } forms[] = {
        {MAGIC("\4\"M\30"), "packed with LZ4; unpack it with `lz4 -d`"},
        {MAGIC("\x5d\0\0"), "packed with LZMA; unpack it with `xz -dk`"},
        {MAGIC("\x1f\x8b"), "packed twice; unpack it once with the program that packed it last"},
        {MAGIC("7z\xbc\xaf\x27\x1c"), "a 7z archive; unpack it with `7z x`"},
        {MAGIC("Rar!\x1a\7"), "a RAR archive; unpack it with `unrar x`"},
        {MAGIC("FEA1\0"), "of Feather's first version; write it again with pyarrow or pandas"},
        {MAGIC("SQLite format 3\0"), "an SQLite database; export its text as CSV or JSON Lines"},
    };
    for (size_t i = 0; i < COUNT_OF(forms); i++)
        if (raw->size >= forms[i].size && memcmp(raw->data, forms[i].bytes, forms[i].size) == 0)
            return fail(err, "it is %s", forms[i].what);
    if (is_lfs_pointer(buffer_text(raw), raw->size))
        return fail(err, "it is a Git LFS pointer, not the file itself; install git-lfs and run `git lfs pull` in the "
                         "clone, or prepare hf:OWNER/NAME");
    if (raw->size < 1024 && text_starts_with(buffer_text(raw), "/annex/objects/"))
        return fail(err, "it is a git-annex pointer, not the file itself; run `git annex get` in the clone");
    return 0;
}

// A first page's header begins with 0x15, which no text that starts with "PAR1" goes on with.
bool content_is_parquet(const Buffer *raw)
{
    return text_starts_with(buffer_text(raw), "PAR1\x15");
}

// Text has no NUL and few other controls; a tenth of random bytes are controls.
static bool looks_binary(const Buffer *text)
{
    size_t size = text->size < 8192 ? text->size : 8192, controls = 0;
    for (size_t i = 0; i < size; i++) {
        unsigned char byte = (unsigned char)text->data[i];
        controls += byte < '\b' || (byte > '\r' && byte < ' ' && byte != '\033');
    }
    return memchr(text->data, 0, size) || (controls > 1 && controls * 40 > size) ||
           text_starts_with(text->data, "%PDF-");
}

int content_start_text(bool *is_binary, TextStream *stream, Error *err)
{
    enum { CONVINCING_BYTES = 256 };
    int status = text_stream_more(stream, err);
    *is_binary = false;
    if (status == 0 || stream->invalid)
        *is_binary =
            looks_binary(&stream->text) ||
            (status < 0 && !stream->has_mark && stream->text.size < CONVINCING_BYTES && looks_binary(&stream->raw));
    return *is_binary ? 0 : status;
}

static Content content_of_value(const JsonRecord *record, const char *column)
{
    size_t texts = 0;
    bool has_column = false;
    Buffer key = {0};
    for (size_t i = 0; i < record->member_count; i++) {
        json_unescape(&key, record->members[i].key);
        has_column |= column_names_match(key.data, column ? column : "text") || is_chat_name(key.data, key.size) ||
                      (column && text_starts_with(column, key.data) && column[key.size] == '.');
        texts += record->members[i].texts;
    }
    buffer_free(&key);
    return has_column || texts >= MANY_TEXTS ? CONTENT_JSON_DATA : CONTENT_JSON_OTHER;
}

static bool opens_object(const char *text)
{
    const char *key = *text == '{' ? text + 1 + strspn(text + 1, SPACES) : "";
    return *key == '"' || *key == '\'';
}

// Lines of dialogue are in quotes too, but have no escapes.
static bool is_quoted_lines(JsonRecord *record, const TextStream *stream, size_t at)
{
    const char *text = stream->text.data;
    size_t size = stream->text.size;
    while ((at += strspn(text + at, SPACES)) < size)
        if (text[at] != '"' || !json_record_scan(record, text, size, &at))
            break;
    return at == size && strchr(text, '\\');
}

static Content content_of_json(JsonRecord *record, const TextStream *stream, const char *column)
{
    const char *text = stream->text.data, *first = text + strspn(text, SPACES);
    size_t end = (size_t)(first - text), size = stream->text.size;
    if (*first == '"')
        return is_quoted_lines(record, stream, end) ? CONTENT_JSON_RECORDS : CONTENT_TEXT;
    if (*first != '[' && !opens_object(first))
        return CONTENT_TEXT;
    const char *second_line = first + strcspn(first, "\r\n"), *item = first + strspn(first, "[" SPACES);
    if (*first == '{' && opens_object(second_line + strspn(second_line, SPACES)))
        return CONTENT_JSON_RECORDS; // even if they are broken, which their reader then says
    bool scanned = json_record_scan(record, text, size, &end);
    char next = text[end + strspn(text + end, SPACES ",")];
    if (scanned ? next && next != *first : end < size)
        return CONTENT_TEXT;
    if (*first == '[' && *item != '{' && *item != '"' && !next && record->texts >= MANY_TEXTS)
        return CONTENT_JSON_DATA;
    if (*first == '[')
        return *item == '{' || *item == '"' ? CONTENT_JSON_RECORDS : next ? CONTENT_TEXT : CONTENT_JSON_OTHER;
    return !scanned ? CONTENT_JSON_DATA : next ? CONTENT_JSON_RECORDS : content_of_value(record, column);
}

static bool is_plain_name(const char *name)
{
    for (const char *at = name; *at; at++)
        if (!isalnum((unsigned char)*at) && *at != '_')
            return false;
    return !isdigit((unsigned char)*name);
}

static bool is_table(CsvRecord *record, const TextStream *stream, char delimiter, const char *column)
{
    enum { LEAST_RECORDS = 3, MOST_RECORDS = 20, LONGEST_HEADER = 4096 };
    const char *text = stream->text.data;
    size_t at = strspn(text, "\r\n"), size = stream->text.size, records = 0, header = strcspn(text + at, "\r\n");
    CsvDialect dialect = {delimiter, true};
    if (header > LONGEST_HEADER || !memchr(text + at, delimiter, header) ||
        csv_next(record, dialect, text, size, &at, stream->ended) != CSV_RECORD)
        return false;
    size_t width = record->count;
    for (size_t i = 0; i < width; i++) {
        const char *name = csv_field(record, i, NULL);
        if ((i > 0 && !*name) || (!is_plain_name(name) && !column_names_match(name, column ? column : "text")))
            return false;
    }
    while (records < MOST_RECORDS && csv_next(record, dialect, text, size, &at, stream->ended) == CSV_RECORD) {
        if (record->count != width && !csv_record_is_blank(record))
            return false;
        records += record->count == width;
    }
    return width > 1 && records >= LEAST_RECORDS;
}

Content content_of(const TextStream *stream, const char *column)
{
    JsonRecord json = {0};
    CsvRecord csv = {0};
    Content content = content_of_json(&json, stream, column);
    for (const char *delimiter = ",\t;|"; *delimiter && content == CONTENT_TEXT; delimiter++)
        content = is_table(&csv, stream, *delimiter, column) ? CONTENT_CSV : CONTENT_TEXT;
    free(json.members);
    csv_record_free(&csv);
    return content;
}
