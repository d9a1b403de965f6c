// CSV and TSV. The delimiter, the header and the column are judged from the first records, which may follow a title.
#include "prepare/readers/readers.h"

#include "base/memory.h"
#include "base/store/csv.h"
#include "base/text.h"
#include "prepare/readers/column.h"

#include <string.h>

enum { SAMPLE_RECORDS = 64, MAX_TITLE_RECORDS = 20, MAX_COLUMNS = 100000, LONGEST_NAME = 48, NO_DELIMITER = '\n' };

// The first records that are not blank.
typedef struct {
    CsvRecord records[SAMPLE_RECORDS];
    size_t starts[SAMPLE_RECORDS];
    size_t count, usual_width;
    Survey *survey;
} Sample;

typedef struct {
    char delimiter;
    size_t start; // of the header, or without one of the first record
    size_t width, column;
    bool has_header;
} Layout;

// With one column, nothing but the end of a line ends a field: a byte that UTF-8 never uses stands in as the delimiter.
static CsvDialect dialect_of(char delimiter)
{
    return (CsvDialect){.delimiter = (char)(delimiter == NO_DELIMITER ? 0xff : delimiter), .quotes = true};
}

static void take_sample(Sample *sample, const TextStream *stream, char delimiter)
{
    sample->count = 0;
    for (size_t at = 0; sample->count < SAMPLE_RECORDS;) {
        CsvRecord *record = &sample->records[sample->count];
        sample->starts[sample->count] = at;
        if (csv_next(record, dialect_of(delimiter), stream->text.data, stream->text.size, &at, stream->ended) !=
            CSV_RECORD)
            break;
        sample->count += !csv_record_is_blank(record);
    }
    for (size_t i = 0, most = 0; i < sample->count; i++) {
        size_t same = 0;
        for (size_t j = 0; j < sample->count; j++)
            same += sample->records[j].count == sample->records[i].count;
        if (same > most || (same == most && sample->records[i].count > sample->usual_width)) {
            most = same;
            sample->usual_width = sample->records[i].count;
        }
    }
}

static bool is_number(const char *cell)
{
    return cell[strspn(cell, "0123456789+-.,:/%eE ")] == '\0' && strpbrk(cell, "0123456789");
}

static bool looks_like_names(const CsvRecord *record)
{
    for (size_t column = 0, size = 0; column < record->count; column++) {
        const char *cell = csv_field(record, column, &size);
        bool is_sentence = size && (cell[size - 1] == '.' || cell[size - 1] == '!') && strchr(cell, ' ');
        if (is_number(cell) || size > LONGEST_NAME || is_sentence || text_ends_with(cell, "。"))
            return false;
    }
    return true;
}

// How many records have this name in this column.
static size_t count_name(const Sample *sample, size_t column, const char *name)
{
    size_t count = 0;
    for (size_t i = 0; i < sample->count; i++)
        count += column_names_match(csv_field(&sample->records[i], column, NULL), name);
    return count;
}

// The first record of the usual width to hold the name, or -1. Below the first record, a name is only a value if its
// column repeats it or it stands beside data.
static int find_named_header(const Sample *sample, const char *name)
{
    for (size_t i = 0; i < sample->count && i <= MAX_TITLE_RECORDS; i++) {
        const CsvRecord *record = &sample->records[i];
        for (size_t column = 0; record->count == sample->usual_width && column < record->count; column++)
            if (column_names_match(csv_field(record, column, NULL), name) &&
                (i == 0 || (count_name(sample, column, name) == 1 && looks_like_names(record))))
                return (int)i;
    }
    return -1;
}

// The first record of the usual width that is not a title padded with empty cells.
static size_t find_full_record(const Sample *sample)
{
    for (size_t i = 0; i < sample->count; i++) {
        const CsvRecord *record = &sample->records[i];
        bool only_first_cell = record->count > 1 && record->text.size == record->ends[0] + record->count;
        if (record->count == sample->usual_width && !only_first_cell)
            return i;
    }
    return 0;
}

// An N/A or a unit does not make a column of numbers one of text.
static bool holds_text(const Sample *sample, size_t first, size_t column)
{
    size_t texts = 0, numbers = 0;
    for (size_t i = first; i < sample->count; i++) {
        const char *cell = csv_field(&sample->records[i], column, NULL);
        numbers += is_number(cell);
        texts += *cell && !is_number(cell);
    }
    return texts * 4 > numbers;
}

// A file without a header has columns called 1, 2 and so on.
static int choose_column(Layout *layout, const Sample *sample, size_t first, const char *wanted, Error *err)
{
    const CsvRecord *record = &sample->records[first];
    if (record->count > MAX_COLUMNS)
        return fail(err, "its %zu columns are past the limit of %d", record->count, MAX_COLUMNS);
    ColumnInfo *columns = xcalloc(record->count, sizeof *columns);
    for (size_t i = 0; i < record->count; i++) {
        char *name = layout->has_header ? xstrdup(csv_field(record, i, NULL)) : xformat("%zu", i + 1);
        bool named = column_names_match(name, wanted ? wanted : "text");
        columns[i] = (ColumnInfo){.name = name, .is_text = named || holds_text(sample, first + layout->has_header, i)};
    }
    int chosen = column_choose(sample->survey, columns, record->count, wanted, err);
    layout->start = sample->starts[first];
    layout->width = record->count;
    layout->column = (size_t)chosen;
    return chosen < 0 ? -1 : 0;
}

static int find_layout(Layout *out, Sample *sample, const TextStream *stream, char likely, const char *wanted,
                       Error *err)
{
    char guess = csv_guess_delimiter(stream->text.data, stream->text.size, likely);
    const char delimiters[] = {guess, ',', '\t', ';', '|', NO_DELIMITER};
    for (size_t i = 0; i < sizeof delimiters; i++) {
        take_sample(sample, stream, delimiters[i]);
        int header = find_named_header(sample, wanted ? wanted : "text");
        if (header >= 0) {
            *out = (Layout){.delimiter = (char)(sample->usual_width > 1 ? delimiters[i] : NO_DELIMITER),
                            .has_header = true};
            return choose_column(out, sample, (size_t)header, wanted, err);
        }
    }
    take_sample(sample, stream, guess);
    if (sample->count == 0) {
        *out = (Layout){.delimiter = guess, .width = 1};
        return 0;
    }
    size_t first = find_full_record(sample);
    *out = (Layout){.delimiter = (char)(sample->usual_width > 1 ? guess : NO_DELIMITER),
                    .has_header = looks_like_names(&sample->records[first])};
    return choose_column(out, sample, first, wanted, err);
}

static int add_record(Reading *reading, const CsvRecord *record, const Layout *layout, Error *err)
{
    bool has_extra = record->count > layout->width &&
                     record->text.size > record->ends[layout->width - 1] + 1 + (record->count - layout->width);
    if (has_extra || record->count <= layout->column)
        return fail(err,
                    "the record has %zu field%s where the first has %zu; text that holds a line break or the "
                    "delimiter must be in double quotes",
                    record->count, record->count == 1 ? "" : "s", layout->width);
    size_t size = 0;
    const char *text = csv_field(record, layout->column, &size);
    return reading_add(reading, text, size, err);
}

static bool same_record(const CsvRecord *record, const Buffer *header)
{
    return record->text.size == header->size && memcmp(record->text.data, buffer_text(header), header->size) == 0;
}

static int read_records(Reading *reading, TextStream *stream, const Layout *layout, Error *err)
{
    CsvRecord record = {0};
    Buffer header = {0}; // files that were joined repeat it
    size_t line = 1, title_bytes = layout->start;
    int status = 0;
    while (status == 0) {
        size_t start = stream->at;
        CsvStatus got = csv_next(&record, dialect_of(layout->delimiter), stream->text.data, stream->text.size,
                                 &stream->at, stream->ended);
        if (got == CSV_END && stream->ended)
            break;
        if ((got == CSV_END ? stream->text.size : stream->at) - start > MAX_RECORD_BYTES)
            status =
                fail(err, "the record is past the limit of %d MiB; is a quote not closed?", MAX_RECORD_BYTES >> 20);
        else if (got == CSV_UNCLOSED)
            status = fail(err, "a quote opens here and never closes; is the file truncated?");
        else if (got == CSV_END)
            status = text_stream_more(stream, err);
        else if (title_bytes)
            title_bytes -= stream->at - start < title_bytes ? stream->at - start : title_bytes;
        else if (layout->has_header && !header.size)
            buffer_append(&header, record.text.data, record.text.size);
        else if (!csv_record_is_blank(&record) && !(layout->width > 1 && same_record(&record, &header)))
            status = add_record(reading, &record, layout, err);
        line += status == 0 && got == CSV_RECORD ? record.lines : 0;
    }
    csv_record_free(&record);
    buffer_free(&header);
    return status < 0 && !stream->invalid ? fail_within(err, "line %zu", line) : status;
}

// Documents may be so long that the first block holds little but the header.
static int widen_window(Sample *sample, TextStream *stream, char likely_delimiter, Error *err)
{
    enum { ENOUGH_RECORDS = 4 };
    while (!stream->ended && stream->text.size < MAX_DOCUMENT_BYTES) {
        take_sample(sample, stream, likely_delimiter);
        if (sample->count >= ENOUGH_RECORDS)
            break;
        if (text_stream_more(stream, err) < 0)
            return -1;
    }
    return 0;
}

int read_csv(Reading *reading, TextStream *stream, char likely_delimiter, Error *err)
{
    Sample sample = {.survey = &reading->survey};
    Layout layout = {0};
    int status = widen_window(&sample, stream, likely_delimiter, err);
    if (status == 0)
        status = find_layout(&layout, &sample, stream, likely_delimiter, reading->options->column, err);
    for (size_t i = 0; i < SAMPLE_RECORDS; i++)
        csv_record_free(&sample.records[i]);
    return status < 0 ? -1 : read_records(reading, stream, &layout, err);
}
