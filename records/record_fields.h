// Structs as JSON objects, and the keys of the journal's records: records.c writes them, and record_fold.c reads them.
#pragma once

#include "records/journal.h"

// One table for each struct drives both writing and reading.
typedef enum { FIELD_TEXT, FIELD_COMMIT, FIELD_DIGEST, FIELD_INT, FIELD_INT64, FIELD_DOUBLE, FIELD_BOOL } FieldType;
typedef struct {
    const char *key; // NULL ends a table
    FieldType type;
    size_t offset;
} Field;
// clang-format off
#define FIELD(Struct, member, type) {#member, FIELD_##type, offsetof(Struct, member)}
// clang-format on

extern const Field start_fields[], spend_fields[], experiment_fields[], size_fields[], training_fields[],
    verdict_fields[], probe_fields[], final_fields[];
extern const char *const status_names[], *const purpose_names[], *const outcome_names[]; // each ends with NULL

cJSON *record_write_fields(cJSON *record, const Field *fields, const void *from); // returns `record`

// A number that is missing or out of bounds reads as 0.
double record_read_number(const cJSON *record, const char *key, double bound);
// A NULL record gives zeros and empty texts. Only FIELD_TEXT needs the journal.
void record_read_fields(void *into, const Field *fields, const cJSON *record, Journal *journal);
// A copy that lasts until record_texts_free.
const char *record_text_keep(Journal *journal, const char *text);
void record_texts_free(Journal *journal);
