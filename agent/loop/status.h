// What a run tells of itself: the heartbeat, which is also its summary (docs/formats.md), the bar, and its last words.
#pragma once

#include "agent/jobs/slots.h"
#include "records/tag_store.h"

// What the journal does not tell of a live run.
typedef struct {
    TagStore *store;
    const Slots *slots;
    const char *ending;                // why no more experiments start, or NULL
    const char *end_status;            // the status file's last word, or NULL until then
    double started_at, seconds_before; // by the wall clock; spent on the tag by earlier runs
    double opened, written;            // by clock_now
} RunStatus;

double status_seconds(const RunStatus *status);     // spent on the tag, over all its resumes
cJSON *run_status_to_json(const RunStatus *status); // which the caller releases
void status_write(RunStatus *status);
// `waited` is the seconds for which a proposal has been awaited.
void status_show_progress(const RunStatus *status, double waited);
void status_say_results(const RunStatus *status);
