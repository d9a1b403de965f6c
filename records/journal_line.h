// How a record is framed in the journal's file, so that damage to one is noticed and reaches no other.
#pragma once

#include "base/json.h"

// Appends the record, with its checksum as the last key, and a newline.
void journal_line_append(Buffer *out, const cJSON *record);

// The start of a line, up to the next record on it. A sound line is one piece; one whose newline was lost has two.
typedef struct {
    cJSON *record; // NULL if it has none that is whole; the caller releases it
    size_t size;
    bool damaged; // it has bytes that are neither that record nor white space
} LinePiece;
LinePiece journal_line_take(const char *text, size_t size);
