// Reads a results.tsv by its headers' names: ours, other projects', and either as a spreadsheet saves it.
#pragma once

#include "report/night/night.h"

enum { TABLE_MAX_BYTES = 256 << 20 };

typedef struct {
    Row row; // its status is NULL under a header that has none
    const char *tag, *card, *dataset, *proposer;
    bool ours;         // its header has the columns that only this program writes
    bool after_header; // it is the first under a header
} TableRow;

// Owns the rows and their texts.
typedef struct {
    TableRow *rows;
    size_t count;
    int skipped_lines;
    bool ours; // some row is
    void **owned;
    size_t owned_count;
} Table;

// Fails if there is no val_bpb column. Release *out with table_free, also on failure.
int table_parse(Table *out, const void *bytes, size_t size, Error *err);
void table_free(Table *table);

// These say which rows are one run, whose scores compare.
// Where files were joined, a header and then a baseline begin another run.
bool table_row_begins_run(const TableRow *line);
// False if the row names another tag, dataset, card or protocol than the night, which has rows already.
bool table_row_belongs_to(const TableRow *line, const Night *night);
