#include "base/store/csv.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

static bool ends_field(char byte, CsvDialect dialect)
{
    return byte == dialect.delimiter || byte == '\n' || byte == '\r';
}

// The place of the quote that closes the field opened at text[at], or `size`.
static size_t closing_quote(const char *text, size_t size, size_t at)
{
    for (at++; at < size; at += 2) {
        const char *quote = memchr(text + at, '"', size - at);
        if (!quote)
            break;
        at = (size_t)(quote - text);
        if (at + 1 == size || quote[1] != '"')
            return at;
    }
    return size;
}

static void append_unquoted(CsvRecord *record, const char *text, size_t size)
{
    char *out = buffer_reserve(&record->text, size);
    size_t length = 0;
    for (size_t at = 0; at < size; at += 1 + (text[at] == '"')) {
        out[length++] = text[at];
        record->lines += text[at] == '\n';
    }
    buffer_resize(&record->text, record->text.size + length);
}

// Leaves *at on what follows the field. False if its quotes are not closed.
static bool read_field(CsvRecord *record, CsvDialect dialect, const char *text, size_t size, size_t *at)
{
    size_t start = *at, end = start;
    if (dialect.quotes && start < size && text[start] == '"') {
        size_t close = closing_quote(text, size, start), after = close + 1;
        if (close == size)
            return false;
        while (after < size && text[after] == ' ')
            after++;
        if (after == size || ends_field(text[after], dialect)) {
            append_unquoted(record, text + start + 1, close - start - 1);
            *at = after;
            return true;
        }
    }
    while (end < size && !ends_field(text[end], dialect))
        end++;
    buffer_append(&record->text, text + start, end - start);
    *at = end;
    return true;
}

CsvStatus csv_next(CsvRecord *record, CsvDialect dialect, const char *text, size_t size, size_t *at, bool last)
{
    size_t end = *at;
    if (end >= size)
        return CSV_END;
    buffer_resize(&record->text, 0);
    record->count = 0;
    record->lines = 1;
    for (;; end++) {
        if (!read_field(record, dialect, text, size, &end))
            return last ? CSV_UNCLOSED : CSV_END;
        record->ends = array_grow(record->ends, record->count, sizeof *record->ends);
        record->ends[record->count++] = record->text.size;
        buffer_putc(&record->text, '\0');
        if (end == size || text[end] != dialect.delimiter)
            break;
    }
    size_t line_end = end;
    while (end < size && text[end] == '\r')
        end++;
    if (end == size && !last)
        return CSV_END;
    // CR CR LF, which a CRLF written in Windows' text mode becomes, is one line end.
    *at = end < size && text[end] == '\n' ? end + 1 : line_end + (line_end < size);
    return CSV_RECORD;
}

const char *csv_field(const CsvRecord *record, size_t index, size_t *size)
{
    bool present = index < record->count;
    size_t start = present && index ? record->ends[index - 1] + 1 : 0;
    if (size)
        *size = present ? record->ends[index] - start : 0;
    return present ? record->text.data + start : "";
}

bool csv_record_is_blank(const CsvRecord *record)
{
    for (size_t i = 0; i < record->text.size; i++)
        if (record->text.data[i] && record->text.data[i] != ' ' && record->text.data[i] != '\t')
            return false;
    return true;
}

void csv_record_free(CsvRecord *record)
{
    buffer_free(&record->text);
    free(record->ends);
    *record = (CsvRecord){0};
}

// The share of the first records that have the commonest number of fields, counting only those with several.
static double evenness(const char *text, size_t size, char delimiter, size_t *width)
{
    enum { SAMPLE_RECORDS = 200 };
    size_t widths[SAMPLE_RECORDS], count = 0, best = 0, at = 0;
    CsvRecord record = {0};
    while (count < SAMPLE_RECORDS &&
           csv_next(&record, (CsvDialect){delimiter, true}, text, size, &at, true) == CSV_RECORD)
        if (!csv_record_is_blank(&record))
            widths[count++] = record.count;
    csv_record_free(&record);
    for (size_t i = 0; i < count; i++) {
        size_t same = 0;
        for (size_t j = 0; j < count; j++)
            same += widths[j] == widths[i];
        if (widths[i] > 1 && (same > best || (same == best && widths[i] > *width))) {
            best = same;
            *width = widths[i];
        }
    }
    return count ? (double)best / (double)count : 0;
}

char csv_guess_delimiter(const char *text, size_t size, char fallback)
{
    char best = fallback;
    double best_share = 0;
    size_t best_width = 0;
    for (const char *delimiter = "\t,;|"; *delimiter; delimiter++) {
        size_t width = 0;
        double share = evenness(text, size, *delimiter, &width);
        if (share > best_share || (share == best_share && width > best_width)) {
            best = *delimiter;
            best_share = share;
            best_width = width;
        }
    }
    return best;
}
