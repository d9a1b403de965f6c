// The heartbeat, which is also the summary at the end (docs/formats.md).
#pragma once

#include "records/activity.h"
#include "records/curve_file.h"

typedef struct {
    int id, slot, experiment;
    Purpose purpose;
    int64_t seed;
    bool queued;
    double progress, tokens_per_second;
    const LossCurve *curve;
} JobStatus;

// What the journal does not tell of a live run.
typedef struct {
    const Journal *journal;
    const Tag *tag;
    const char *ending, *end_status; // or NULL
    double started_at, seconds, noise;
    const JobStatus *jobs;
    int job_count;
} RunStatus;

cJSON *run_status_to_json(const RunStatus *beat); // which the caller releases
// Releases the object. `dir` is a dataset's folder.
void status_write(const char *dir, const char *tag, cJSON *json);
// `waited` is the seconds for which a proposal has been awaited.
void status_show_progress(Activity *activity, const RunStatus *beat, double waited);
