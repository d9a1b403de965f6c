// results.tsv, written from the journal (docs/formats.md).
#pragma once

#include "records/journal.h"
#include "records/layout.h"

#include <sys/stat.h>

// What to tell the user then, given the dataset's folder.
#define RESULTS_ASIDE_NOTICE \
    "%s/" RESULTS_FILE       \
    " holds rows that are not in the journal, so it is left alone; the table is in " RESULTS_ASIDE_FILE

// What this process last wrote, so that a new row costs the same however long the table is. Start as {0}.
typedef struct {
    bool aside; // results.tsv is someone else's, so the table is in RESULTS_ASIDE_FILE
    int rows;
    struct stat file;
} ResultsTable;

// Brings the table up to date. The journal must be locked.
int results_table_write(ResultsTable *table, const Journal *journal, Error *err);
