#include "report/night/table_reader.h"

#include "base/charset.h"
#include "base/memory.h"
#include "base/store/csv.h"
#include "base/text.h"
#include "report/night/description.h"
#include "report/night/format.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_HEADER = 4096 };
// A guess at random scores about 4. Far above that, a spreadsheet has taken the decimal point for a group mark.
static const double HIGHEST_SCORE = 100;

typedef enum {
    COLUMN_SCORE,
    COLUMN_STATUS,
    COLUMN_EXP,
    COLUMN_COMMIT,
    COLUMN_DESCRIPTION,
    COLUMN_NOTES,
    COLUMN_MEMORY_GB,
    COLUMN_MEMORY_MB,
    COLUMN_RATE,
    COLUMN_MFU,
    COLUMN_STEPS,
    COLUMN_CARD,
    COLUMN_DATASET,
    COLUMN_TAG,
    COLUMN_PROPOSER,
    COLUMN_COUNT,
} Column;

// In lower case, without punctuation, and each between spaces.
static const char *const column_names[COLUMN_COUNT] = {
    [COLUMN_SCORE] = " valbpb ",
    [COLUMN_STATUS] = " status ",
    [COLUMN_EXP] = " exp experiment expid id run ",
    [COLUMN_COMMIT] = " commit ",
    [COLUMN_DESCRIPTION] = " description desc ",
    [COLUMN_NOTES] = " notes ",
    [COLUMN_MEMORY_GB] = " peakmemgb memorygb memgb peakmemorygb peakvramgb vramgb ",
    [COLUMN_MEMORY_MB] = " peakvrammb memorymb ",
    [COLUMN_RATE] = " toksec tokenspersecond tokpersec ",
    [COLUMN_MFU] = " mfu mfupercent ",
    [COLUMN_STEPS] = " steps numsteps ",
    [COLUMN_CARD] = " gpuname gpu chip ",
    [COLUMN_DATASET] = " dataset ",
    [COLUMN_TAG] = " tag ",
    [COLUMN_PROPOSER] = " proposer ",
};

static const char *const status_names[] = {
    [ROW_BASELINE] = " baseline ",
    [ROW_KEEP] = " keep kept best accept accepted ",
    [ROW_DISCARD] = " discard discarded reject rejected revert reverted earlystop earlystopped stopped ",
    [ROW_CRASH] = " crash crashed timeout fail failed error oom ",
    [ROW_OTHER] = " skip skipped manual tentative ",
};

typedef struct {
    char delimiter;
    int columns[COLUMN_COUNT]; // their places in a record, or -1
    int known;                 // how many of them it has
    size_t width;
    size_t end; // in the text
} Header;

typedef struct {
    Table *table;
    const char *text;
    size_t size, at;
    Header header; // that the record is read by
    bool after_header, after_lost_keep;
    CsvRecord record;
} TableReader;

// Which of the lists holds this word, whatever its case and punctuation; -1 for none.
static int find_word(const char *text, const char *const *lists, size_t count)
{
    char word[32] = " ";
    size_t length = 1;
    for (; *text && length + 2 < sizeof word; text++)
        if (isalnum((unsigned char)*text))
            word[length++] = (char)tolower((unsigned char)*text);
    word[length] = ' ';
    for (size_t i = 0; i < count; i++)
        if (strstr(lists[i], word))
            return (int)i;
    return -1;
}

static size_t filled_fields(const CsvRecord *record)
{
    size_t count = record->count;
    while (count > 0 && !*csv_field(record, count - 1, NULL))
        count--;
    return count;
}

static bool read_record(TableReader *reader, size_t from, bool quotes)
{
    reader->at = from;
    CsvDialect dialect = {reader->header.delimiter, quotes};
    return csv_next(&reader->record, dialect, reader->text, reader->size, &reader->at, true) == CSV_RECORD;
}

static const char *cell(const TableReader *reader, Column column)
{
    return reader->header.columns[column] < 0
               ? ""
               : csv_field(&reader->record, (size_t)reader->header.columns[column], NULL);
}

// Reads a number as any locale or spreadsheet writes it, or gives NAN. In a `whole` number, a mark before three digits
// groups them; in another, the last mark is the decimal one.
static double cell_number(const TableReader *reader, Column column, bool whole)
{
    char digits[64];
    size_t length = 0;
    const char *text = cell(reader, column), *decimal = NULL;
    for (const char *at = text; (at = strpbrk(at, ".,")); at++)
        decimal = whole && strspn(at + 1, "0123456789") == 3 && !strpbrk(at, "eE") ? NULL : at;
    for (const char *at = text; *at;) {
        uint32_t code = 0;
        int bytes = utf8_decode(&code, at, strnlen(at, 4));
        bool spacing = code == 0xa0 || code == 0x202f || code == 0x2019 || code == 0x200b || code == 0xfeff;
        if (bytes == 0 || length + 1 == sizeof digits)
            return NAN;
        if (at == decimal)
            digits[length++] = '.';
        else if (!spacing && !strchr(" \t.,'\"=%", *at))
            digits[length++] = *at;
        at += bytes;
    }
    bool has_unit = column == COLUMN_MEMORY_GB && length > 2 && strncasecmp(digits + length - 2, "GB", 2) == 0;
    digits[has_unit ? length - 2 : length] = '\0';
    double number = NAN;
    return text_to_double(&number, digits) ? number : NAN;
}

// Logs write 0 for a figure that they do not have.
static double cell_figure(const TableReader *reader, Column column, bool whole)
{
    double number = cell_number(reader, column, whole);
    return number > 0 && number < 1e15 ? number : NAN;
}

static void *own(Table *table, void *memory)
{
    table->owned = array_grow(table->owned, table->owned_count, sizeof *table->owned);
    return table->owned[table->owned_count++] = memory;
}

static char *own_text(Table *table, const char *text, size_t size)
{
    char *copy = own(table, xcalloc(size + 1, 1));
    return memcpy(copy, text, size);
}

static char *cell_text(TableReader *reader, Column column)
{
    const char *text = cell(reader, column);
    text += strspn(text, " \t");
    text += text[0] == '\'' && text[1] && strchr("=+-@\"", text[1]); // which kept a spreadsheet from reading a formula
    size_t size = strlen(text);
    while (size > 0 && isspace((unsigned char)text[size - 1]))
        size--;
    return own_text(reader->table, text, size);
}

static char *own_name(Table *table, Span name)
{
    char *copy = own_text(table, name.text, name.size);
    for (char *at = copy; *at; at++)
        *at = (char)toupper((unsigned char)*at);
    return copy;
}

static void read_changes(Table *table, Row *row)
{
    Statement statement = description_read(row->description);
    SettingChange *changes = statement.count ? own(table, xcalloc((size_t)statement.count, sizeof *changes)) : NULL;
    for (int i = 0; i < statement.count; i++) {
        const StatedChange *change = &statement.changes[i];
        changes[i] =
            (SettingChange){own_name(table, change->name), own_text(table, change->from.text, change->from.size),
                            own_text(table, change->to.text, change->to.size)};
    }
    row->changes = changes;
    row->change_count = statement.count;
    row->changes_more = statement.more;
}

static bool record_is_row(const TableReader *reader)
{
    double score = cell_number(reader, COLUMN_SCORE, false);
    if (score < 0 || score > HIGHEST_SCORE)
        return false;
    bool half_written = reader->record.count < reader->header.width && !strchr("\r\n", reader->text[reader->at - 1]);
    if (half_written)
        return false;
    if (reader->header.columns[COLUMN_STATUS] < 0 || reader->header.columns[COLUMN_SCORE] < 0)
        return !isnan(score);
    const char *status = cell(reader, COLUMN_STATUS);
    int kind = find_word(status, status_names, COUNT_OF(status_names));
    if (isnan(score)) // "FAILED" or "n/a" says that there is none; "#VALUE!" or "about 1.2" hides one
        return kind >= 0 && kind != ROW_KEEP && kind != ROW_BASELINE &&
               !strpbrk(cell(reader, COLUMN_SCORE), "#0123456789");
    return kind >= 0 || (isalpha((unsigned char)status[strspn(status, " ")]) && strlen(status) < 32);
}

// In a file that never met a spreadsheet a quote is a plain character, and may pair up with one rows further down.
static bool quotes_swallowed_a_row(const TableReader *reader)
{
    size_t delimiters = 0;
    for (size_t i = 0; i < reader->record.text.size; i++)
        delimiters += reader->record.text.data[i] == reader->header.delimiter;
    return reader->record.lines > 1 && delimiters + 1 >= reader->header.width;
}

static void add_row(TableReader *reader)
{
    Table *table = reader->table;
    char *status = cell_text(reader, COLUMN_STATUS);
    for (char *at = status; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    int kind = find_word(status, status_names, COUNT_OF(status_names));
    // What a training had reached when it was cut short is no score.
    bool cut_short =
        kind == ROW_CRASH || find_word(status, (const char *[]){" earlystop earlystopped stopped "}, 1) == 0;
    Row row = {
        .description = cell_text(reader, COLUMN_DESCRIPTION),
        .status = reader->header.columns[COLUMN_STATUS] < 0 ? NULL : status,
        .notes = cell_text(reader, COLUMN_NOTES),
        .kind = kind < 0 ? ROW_OTHER : (RowKind)kind,
        .val_bpb = cut_short ? NAN : cell_figure(reader, COLUMN_SCORE, false),
        .memory_gb =
            fmax(cell_figure(reader, COLUMN_MEMORY_GB, false), cell_figure(reader, COLUMN_MEMORY_MB, true) / 1024),
        .tokens_per_second = cell_figure(reader, COLUMN_RATE, true),
        .mfu_percent = cell_figure(reader, COLUMN_MFU, false),
        .steps = cell_figure(reader, COLUMN_STEPS, true),
        .gain = NAN,
        .after_lost_keep = reader->after_lost_keep,
    };
    const char *id = cell_text(reader, reader->header.columns[COLUMN_EXP] >= 0 ? COLUMN_EXP : COLUMN_COMMIT);
    if (*id)
        snprintf(row.id, sizeof row.id, "%s", id);
    else
        snprintf(row.id, sizeof row.id, "row%zu", table->count + 1);
    read_changes(table, &row);
    table->rows = array_grow(table->rows, table->count, sizeof *table->rows);
    bool ours = reader->header.columns[COLUMN_TAG] >= 0 && reader->header.columns[COLUMN_PROPOSER] >= 0;
    table->rows[table->count++] = (TableRow){.row = row,
                                             .tag = ours ? cell_text(reader, COLUMN_TAG) : "",
                                             .card = cell_text(reader, COLUMN_CARD),
                                             .dataset = cell_text(reader, COLUMN_DATASET),
                                             .proposer = cell_text(reader, COLUMN_PROPOSER),
                                             .ours = ours,
                                             .after_header = reader->after_header};
    table->ours |= ours;
    reader->after_header = reader->after_lost_keep = false;
}

static bool read_row(TableReader *reader, size_t from)
{
    return (read_record(reader, from, true) && !quotes_swallowed_a_row(reader) && record_is_row(reader)) ||
           (read_record(reader, from, false) && record_is_row(reader));
}

// Takes the record, from its field `first` on, for a header. One with a number in it names nothing.
static Header name_columns(const TableReader *reader, size_t first, const char *first_name)
{
    Header header = {reader->header.delimiter, .width = filled_fields(&reader->record) - first, .end = reader->at};
    memset(header.columns, -1, sizeof header.columns);
    for (size_t i = 0; i < header.width; i++) {
        const char *name = i ? csv_field(&reader->record, first + i, NULL) : first_name;
        int column = find_word(name, column_names, COLUMN_COUNT);
        double number;
        if (strchr(name, '.') && text_to_double(&number, name))
            return (Header){0};
        if (column >= 0 && header.columns[column] < 0) {
            header.columns[column] = (int)i;
            header.known++;
        }
    }
    return header;
}

// Reads the line as a header, with the delimiter under which it names the most columns.
static Header header_at(TableReader *reader, size_t from)
{
    TableReader line = {.text = reader->text, .size = reader->size, .record = reader->record};
    line.size = line.size - from > LONGEST_HEADER ? from + LONGEST_HEADER : line.size;
    Header best = {0};
    for (const char *delimiter = "\t,;|"; *delimiter; delimiter++) {
        line.header.delimiter = *delimiter;
        if (!read_record(&line, from, true))
            continue;
        Header header = name_columns(&line, 0, csv_field(&line.record, 0, NULL));
        best = header.known > best.known ? header : best;
    }
    reader->record = line.record;
    return best;
}

static bool names_score(const Header *header)
{
    return header->known > 0 && header->columns[COLUMN_SCORE] >= 0;
}

// A title may hold a column's name too, but no row of its own shape follows it.
static bool heads_a_row(TableReader *reader, const Header *header)
{
    TableReader next = {.text = reader->text, .size = reader->size, .header = *header, .record = reader->record};
    bool fits = names_score(header) && read_row(&next, header->end) && filled_fields(&next.record) <= header->width;
    reader->record = next.record;
    return fits;
}

// The first header that rows follow; or else the one that names the most columns.
static int find_first_header(TableReader *reader, Error *err)
{
    for (const char *at = reader->text, *end = at + reader->size; at < end; at++) {
        size_t size = strcspn(at, "\r\n");
        bool likely = memmem(at, size, "pb", 2) || memmem(at, size, "PB", 2);
        Header header = likely ? header_at(reader, (size_t)(at - reader->text)) : (Header){0};
        bool heads = heads_a_row(reader, &header);
        if (names_score(&header) && header.known > reader->header.known)
            reader->header = header;
        if (heads && header.known > 1)
            break;
        at += size;
    }
    if (reader->header.known > 0)
        return 0;
    Buffer start = {0};
    char *line = xformat("%.*s", (int)fmin(200, (double)strcspn(reader->text, "\r\n")), reader->text);
    text_append_fitted(&start, line, 80);
    error_set(err,
              "no val_bpb column (the first line is '%s'); a results file is text with a header that names "
              "val_bpb, and tabs, commas or semicolons between its columns",
              buffer_text(&start));
    free(line);
    buffer_free(&start);
    return -1;
}

static void adopt_header(TableReader *reader, Header header)
{
    reader->header = header;
    reader->at = header.end;
    reader->after_header = true;
}

// Where a file with no last line break was joined to another, that one's header begins within the row's last cell.
static void adopt_joined_header(TableReader *reader)
{
    size_t last = reader->header.width - 1, size = 0;
    if (filled_fields(&reader->record) <= reader->header.width)
        return;
    const char *joint = csv_field(&reader->record, last, &size), *name = joint + (size > 16 ? size - 16 : 0);
    while (*name && find_word(name, column_names, COLUMN_COUNT) < 0)
        name++;
    Header header = name_columns(reader, last, name);
    if (header.known > 1 && names_score(&header))
        adopt_header(reader, header);
}

// Above every header, a line of a title must not pass for a row.
static bool is_unmistakable_row(const TableReader *reader)
{
    if (reader->header.columns[COLUMN_STATUS] >= 0)
        return find_word(cell(reader, COLUMN_STATUS), status_names, COUNT_OF(status_names)) >= 0;
    return filled_fields(&reader->record) == reader->header.width && strpbrk(cell(reader, COLUMN_SCORE), ".,");
}

// Each row is read by the last header above it, and rows above the first header by that one.
static void read_rows(TableReader *reader)
{
    for (bool headed = false; reader->at < reader->size;) {
        size_t from = reader->at;
        if (read_row(reader, from) && (headed || is_unmistakable_row(reader))) {
            add_row(reader);
            adopt_joined_header(reader);
            continue;
        }
        if (csv_record_is_blank(&reader->record))
            continue;
        int kind = find_word(cell(reader, COLUMN_STATUS), status_names, COUNT_OF(status_names));
        Header header = header_at(reader, from);
        // The rows under a header of other figures, such as val_loss, are skipped.
        bool is_header = header.known > (names_score(&header) ? 1 : 2) || header.end == reader->header.end ||
                         heads_a_row(reader, &header);
        if (is_header)
            adopt_header(reader, header);
        headed |= is_header;
        reader->after_lost_keep |= !is_header && (kind == ROW_KEEP || kind == ROW_BASELINE);
        reader->table->skipped_lines += !is_header && (headed || reader->table->count > 0);
    }
}

int table_parse(Table *out, const void *bytes, size_t size, Error *err)
{
    *out = (Table){0};
    if (size >= 4 && (memcmp(bytes, "PK\3\4", 4) == 0 || memcmp(bytes, "\xd0\xcf\x11\xe0", 4) == 0))
        return fail(err, "this is a workbook or an archive; save the sheet with the val_bpb column as CSV or TSV");
    Buffer text = {0};
    int status = charset_read(&text, bytes, size, err);
    TableReader reader = {.table = out, .text = buffer_text(&text), .size = text.size};
    status = status < 0 ? fail_within(err, "cannot look for val_bpb") : find_first_header(&reader, err);
    if (status == 0)
        read_rows(&reader);
    csv_record_free(&reader.record);
    buffer_free(&text);
    return status;
}

void table_free(Table *table)
{
    for (size_t i = 0; i < table->owned_count; i++)
        free(table->owned[i]);
    free(table->owned);
    free(table->rows);
    *table = (Table){0};
}

// A column of cards' numbers names no kind of card.
static bool cards_differ(const char *a, const char *b)
{
    bool numbers = !a[strspn(a, "0123456789gpuGPUcda: ")] || !b[strspn(b, "0123456789gpuGPUcda: ")];
    return !numbers && strcasecmp(a, b) != 0;
}

// The notes of our manual runs give their protocol, of which the seed does not count.
static bool protocols_differ(const char *a, const char *b)
{
    const char *seed_a = strstr(a, ", seed "), *seed_b = strstr(b, ", seed ");
    if (!seed_a || !seed_b)
        return false;
    return seed_a - a != seed_b - b || strncmp(a, b, (size_t)(seed_a - a)) != 0 ||
           strcmp(strchrnul(seed_a + 1, ','), strchrnul(seed_b + 1, ',')) != 0;
}

bool table_row_belongs_to(const TableRow *line, const Night *night)
{
    if (strcmp(night->tag_name, line->tag) != 0 || night->manual != (line->ours && !*line->tag))
        return false;
    if (*line->dataset && strcmp(night->dataset, line->dataset) != 0)
        return false;
    const Row *scored = night->rows;
    while (scored < night->rows + night->row_count - 1 && isnan(scored->val_bpb))
        scored++;
    bool other_protocol = night->manual && protocols_differ(scored->notes, line->row.notes);
    return isnan(line->row.val_bpb) || !(cards_differ(night->card, line->card) || other_protocol);
}

bool table_row_begins_run(const TableRow *line)
{
    return line->after_header && (line->row.kind == ROW_BASELINE || strcasecmp(line->row.id, "baseline") == 0 ||
                                  strncasecmp(line->row.description, "baseline", strlen("baseline")) == 0);
}
