// Records of delimited UTF-8 text. Lines may end in LF, CRLF or CR.
#pragma once

#include "base/buffer.h"

#include <stdbool.h>

typedef struct {
    char delimiter;
    // A field that starts with " runs to its closing quote, with "" for a quote. If more text follows that quote, the
    // quotes were part of the text and are kept. Off, quotes are always plain characters.
    bool quotes;
} CsvDialect;

// Start it as {0} and reuse it; release it with csv_record_free.
typedef struct {
    Buffer text;  // the fields, each followed by a NUL
    size_t *ends; // where each field's NUL is
    size_t count; // a blank line has one empty field
    size_t lines; // how many lines the record covers
} CsvRecord;

typedef enum {
    CSV_RECORD,
    CSV_END,      // no text is left, or, unless `last`, the record may go on past it
    CSV_UNCLOSED, // the text ends inside quotes
} CsvStatus;

// Reads the record at text[*at], and on CSV_RECORD moves *at past it. `last` says that no more text follows.
CsvStatus csv_next(CsvRecord *record, CsvDialect dialect, const char *text, size_t size, size_t *at, bool last);
// "" past the last field. `size` may be NULL.
const char *csv_field(const CsvRecord *record, size_t index, size_t *size);
bool csv_record_is_blank(const CsvRecord *record);
void csv_record_free(CsvRecord *record);

// Of tab, comma, semicolon and bar, the one that cuts the first records most evenly; `fallback` if none does.
char csv_guess_delimiter(const char *text, size_t size, char fallback);
