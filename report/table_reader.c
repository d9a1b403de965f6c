#include "report/table_reader.h"

#include "base/charset.h"
#include "base/csv.h"
#include "base/memory.h"
#include "base/text.h"
#include "report/format.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HEADER_SEARCH_LINES = 200, MOST_CHANGES = 8 };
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
    [COLUMN_TAG] = " tag ",
    [COLUMN_PROPOSER] = " proposer ",
};

static const char *const status_names[] = {
    [ROW_BASELINE] = " baseline ",
    [ROW_KEEP] = " keep kept best accept accepted ",
    [ROW_DISCARD] = " discard discarded reject rejected revert reverted earlystop ",
    [ROW_CRASH] = " crash crashed timeout fail failed error oom ",
    [ROW_OTHER] = " skip skipped manual tentative ",
};

typedef struct {
    Table *table;
    const char *text;
    size_t size, at;
    char delimiter;
    int columns[COLUMN_COUNT]; // their places in a record, or -1
    size_t width;              // of the header
    CsvRecord record;
} Reader;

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

// Takes the record for the header, and returns how many columns it names; 0 if val_bpb is not among them.
static int name_columns(Reader *reader)
{
    int known = 0;
    memset(reader->columns, -1, sizeof reader->columns);
    reader->width = filled_fields(&reader->record);
    for (size_t i = 0; i < reader->width; i++) {
        int column = find_word(csv_field(&reader->record, i, NULL), column_names, COLUMN_COUNT);
        if (column >= 0 && reader->columns[column] < 0) {
            reader->columns[column] = (int)i;
            known++;
        }
    }
    return reader->columns[COLUMN_SCORE] < 0 ? 0 : known;
}

static bool read_record(Reader *reader, size_t from, bool quotes)
{
    reader->at = from;
    CsvDialect dialect = {reader->delimiter, quotes};
    return csv_next(&reader->record, dialect, reader->text, reader->size, &reader->at, true) == CSV_RECORD;
}

// The header is the line that names the most columns, so that a title above it is passed over. It sets the delimiter.
static int find_header(Reader *reader, Error *err)
{
    size_t best_at = 0, line_at = 0;
    char best_delimiter = 0;
    int best = 0;
    for (int line = 0; line < HEADER_SEARCH_LINES && line_at < reader->size; line++, line_at = reader->at) {
        for (const char *delimiter = "\t,;|"; *delimiter; delimiter++) {
            reader->delimiter = *delimiter;
            int known = read_record(reader, line_at, true) ? name_columns(reader) : 0;
            if (known > best) {
                best = known;
                best_at = line_at;
                best_delimiter = *delimiter;
            }
        }
        read_record(reader, line_at, false);
    }
    if (best == 0) {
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
    reader->delimiter = best_delimiter;
    read_record(reader, best_at, true);
    name_columns(reader);
    return 0;
}

static const char *cell(const Reader *reader, Column column)
{
    return reader->columns[column] < 0 ? "" : csv_field(&reader->record, (size_t)reader->columns[column], NULL);
}

// Reads a number as any locale or spreadsheet writes it, or gives NAN. In a `whole` number, a mark before three digits
// groups them; in another, the last mark is the decimal one.
static double cell_number(const Reader *reader, Column column, bool whole)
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
static double cell_figure(const Reader *reader, Column column, bool whole)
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

static char *cell_text(Reader *reader, Column column)
{
    const char *text = cell(reader, column);
    text += strspn(text, " \t");
    text += text[0] == '\'' && text[1] && strchr("=+-@\"", text[1]); // which kept a spreadsheet from reading a formula
    size_t size = strlen(text);
    while (size > 0 && isspace((unsigned char)text[size - 1]))
        size--;
    return own_text(reader->table, text, size);
}

// Reads the value at *at, without the punctuation after it, and moves past it.
static const char *take_value(Table *table, const char **at)
{
    const char *start = *at;
    const char *close = *start == '(' ? strchr(start, ')') : NULL;
    size_t size = close ? (size_t)(close + 1 - start) : strcspn(start, " ,;)");
    *at += size;
    return own_text(table, start, size - (size > 0 && start[size - 1] == '.'));
}

// These files hold no diffs, but descriptions often say "NAME from A to B", "NAME to B" or "NAME=B".
static void read_changes(Table *table, Row *row)
{
    static const char capitals[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
    SettingChange found[MOST_CHANGES];
    for (const char *at = row->description; *at && row->change_count < MOST_CHANGES;) {
        const char *name = at, *from = "";
        size_t length = strspn(at, capitals);
        at += length ? length : 1;
        if (length < 5 || !isupper((unsigned char)*name))
            continue;
        if (text_starts_with(at, " from ")) {
            at += strlen(" from ");
            from = take_value(table, &at);
        }
        if (*at != '=' && !text_starts_with(at, " to "))
            continue;
        at += *at == '=' ? 1 : strlen(" to ");
        if (*at == '"' || *at == '(' || isdigit((unsigned char)*at))
            found[row->change_count++] = (SettingChange){own_text(table, name, length), from, take_value(table, &at)};
    }
    size_t bytes = (size_t)row->change_count * sizeof *found;
    if (bytes)
        row->changes = memcpy(own(table, xmalloc(bytes)), found, bytes);
}

static bool record_is_row(const Reader *reader)
{
    double score = cell_number(reader, COLUMN_SCORE, false);
    if (score < 0 || score > HIGHEST_SCORE)
        return false;
    bool half_written = reader->record.count < reader->width && !strchr("\r\n", reader->text[reader->at - 1]);
    if (half_written)
        return false;
    if (reader->columns[COLUMN_STATUS] < 0)
        return !isnan(score);
    const char *status = cell(reader, COLUMN_STATUS);
    int kind = find_word(status, status_names, COUNT_OF(status_names));
    if (isnan(score)) // "FAILED" or "n/a" says that there is none; "#VALUE!" or "about 1.2" hides one
        return kind >= 0 && kind != ROW_KEEP && kind != ROW_BASELINE &&
               !strpbrk(cell(reader, COLUMN_SCORE), "#0123456789");
    return kind >= 0 || (isalpha((unsigned char)status[strspn(status, " ")]) && strlen(status) < 32);
}

// In a file that never met a spreadsheet a quote is a plain character, and may pair up with one rows further down.
static bool quotes_swallowed_a_row(const Reader *reader)
{
    size_t delimiters = 0;
    for (size_t i = 0; i < reader->record.text.size; i++)
        delimiters += reader->record.text.data[i] == reader->delimiter;
    return reader->record.lines > 1 && delimiters + 1 >= reader->width;
}

static void add_row(Reader *reader)
{
    Table *table = reader->table;
    char *status = cell_text(reader, COLUMN_STATUS);
    for (char *at = status; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    int kind = find_word(status, status_names, COUNT_OF(status_names));
    Row row = {
        .description = cell_text(reader, COLUMN_DESCRIPTION),
        .status = status,
        .notes = cell_text(reader, COLUMN_NOTES),
        .kind = kind < 0 ? ROW_OTHER : (RowKind)kind,
        .val_bpb = cell_figure(reader, COLUMN_SCORE, false),
        .memory_gb =
            fmax(cell_figure(reader, COLUMN_MEMORY_GB, false), cell_figure(reader, COLUMN_MEMORY_MB, true) / 1024),
        .tokens_per_second = cell_figure(reader, COLUMN_RATE, true),
        .mfu_percent = cell_figure(reader, COLUMN_MFU, false),
        .steps = cell_figure(reader, COLUMN_STEPS, true),
        .gain = NAN,
    };
    const char *id = cell_text(reader, reader->columns[COLUMN_EXP] >= 0 ? COLUMN_EXP : COLUMN_COMMIT);
    if (*id)
        snprintf(row.id, sizeof row.id, "%s", id);
    else
        snprintf(row.id, sizeof row.id, "row%zu", table->count + 1);
    read_changes(table, &row);
    table->rows = array_grow(table->rows, table->count, sizeof *table->rows);
    table->rows[table->count++] = (TableRow){row, table->ours ? cell_text(reader, COLUMN_TAG) : "",
                                             cell_text(reader, COLUMN_CARD), cell_text(reader, COLUMN_PROPOSER)};
}

static void read_rows(Reader *reader)
{
    while (reader->at < reader->size) {
        size_t from = reader->at;
        bool is_row = read_record(reader, from, true) && !quotes_swallowed_a_row(reader) && record_is_row(reader);
        if (is_row || (read_record(reader, from, false) && record_is_row(reader)))
            add_row(reader);
        else if (!csv_record_is_blank(&reader->record) && find_word(cell(reader, COLUMN_SCORE), column_names, 1) < 0)
            reader->table->skipped_lines++; // a header that is repeated is not broken
    }
}

// Without a status column, the original's rule decides: any lower score is kept.
static void infer_statuses(Table *table)
{
    double best = INFINITY;
    for (size_t i = 0; i < table->count; i++) {
        Row *row = &table->rows[i].row;
        row->kind = isnan(row->val_bpb) ? ROW_CRASH : row->val_bpb < best ? ROW_KEEP : ROW_DISCARD;
        row->status = row->kind == ROW_CRASH ? "crash" : row->kind == ROW_KEEP ? "keep" : "discard";
        best = fmin(best, row->val_bpb);
    }
}

int table_parse(Table *out, const void *bytes, size_t size, Error *err)
{
    *out = (Table){0};
    if (size >= 4 && (memcmp(bytes, "PK\3\4", 4) == 0 || memcmp(bytes, "\xd0\xcf\x11\xe0", 4) == 0))
        return fail(err, "this is a workbook or an archive; save the sheet with the val_bpb column as CSV or TSV");
    Buffer text = {0};
    int status = charset_read(&text, bytes, size, err);
    Reader reader = {.table = out, .text = buffer_text(&text), .size = text.size};
    if (status == 0)
        status = find_header(&reader, err);
    if (status == 0) {
        out->ours = reader.columns[COLUMN_TAG] >= 0 && reader.columns[COLUMN_PROPOSER] >= 0;
        read_rows(&reader);
        if (reader.columns[COLUMN_STATUS] < 0)
            infer_statuses(out);
    }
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
