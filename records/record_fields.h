// The keys of the journal's records, shared by records.c, which writes them, and record_fold.c, which reads them.
#pragma once

#include "records/journal.h"

// One table for each struct drives both writing and reading. Zero, false and "" are not written.
typedef enum { FIELD_TEXT, FIELD_COMMIT, FIELD_DIGEST, FIELD_INT, FIELD_INT64, FIELD_DOUBLE, FIELD_BOOL } FieldType;
typedef struct {
    const char *key; // NULL ends a table
    FieldType type;
    size_t offset;
} Field;

extern const Field start_fields[], spend_fields[], experiment_fields[], size_fields[], training_fields[],
    verdict_fields[], final_fields[];
extern const char *const status_names[], *const purpose_names[], *const outcome_names[]; // each ends with NULL

void record_add_text(cJSON *record, const char *key, const char *text);
void record_add_number(cJSON *record, const char *key, double number);
void record_write_fields(cJSON *record, const Field *fields, const void *from);

// A number that is missing or out of bounds reads as 0.
double record_read_number(const cJSON *record, const char *key, double bound);
// A NULL record gives zeros and empty texts.
void record_read_fields(void *into, const Field *fields, const cJSON *record, Journal *journal);
// A copy that lasts until record_texts_free.
const char *record_text_keep(Journal *journal, const char *text);
void record_texts_free(Journal *journal);
