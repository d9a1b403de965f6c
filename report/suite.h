// What a suite remembers between its runs: the base that every dataset starts from, and how far each has come.
// It lives in results/.suites/tags/TAG/suite.json (docs/reports.md).
#pragma once

#include "report/night/night.h"

// It is laid out like a dataset's folder, so a suite is claimed as a tag is. The caller frees the path.
char *suites_dir(void);

typedef enum { STAGE_WAITING, STAGE_PREPARING, STAGE_RUNNING, STAGE_DONE, STAGE_FAILED, STAGE_COUNT } SuiteStage;

typedef struct {
    char *dataset;
    char *from; // the files to prepare it from, or ""
    SuiteStage stage;
    char *note; // why it ended or failed, or ""
} SuiteEntry;

// Owns its texts. None is NULL.
typedef struct {
    char *tag;
    CommitId base;       // empty in a new suite
    Digest options_hash; // of the options for `run`, as they were last given
    SuiteEntry *entries;
    size_t count;
} Suite;

// A suite that has not been saved yet is empty. Release *out with suite_free, also on failure.
int suite_load(Suite *out, const char *tag, Error *err);
int suite_save(const Suite *suite, Error *err);
void suite_free(Suite *suite);

// Finds the dataset's entry, or adds one. Adding moves the others.
SuiteEntry *suite_entry(Suite *suite, const char *dataset);
void suite_set_stage(SuiteEntry *entry, SuiteStage stage, const char *note);
// The tag, and so the branch, of a dataset's run: TAG-DATASET. The caller frees it.
char *suite_run_tag(const Suite *suite, const SuiteEntry *entry);
// Reads the dataset's run into `nights`, which the caller releases. NULL if it has not started.
const Night *suite_night(Nights *nights, const Suite *suite, const SuiteEntry *entry);

// `live` says whether a process is working on the suite.
void suite_append_status(Buffer *out, const Suite *suite, bool live);
// The caller releases the result.
cJSON *suite_status_to_json(const Suite *suite, bool live);
