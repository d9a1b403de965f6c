#include "report/night/heartbeat.h"

#include "base/clock.h"
#include "records/layout.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

enum { HEARTBEAT_VERSION = 1, HEARTBEAT_MAX_BYTES = 1 << 20 };

static double age_of(const char *utc_time)
{
    struct tm parts = {0};
    return strptime(utc_time, "%Y-%m-%dT%H:%M:%S", &parts) ? clock_wall() - (double)timegm(&parts) : NAN;
}

Heartbeat heartbeat_read(const Night *night)
{
    cJSON *json = NULL;
    Error ignored;
    if (tag_check_name(night->tag_name, &ignored) == 0) {
        char *path = tag_path(night->dir, night->tag_name, STATUS_FILE);
        if (json_load(&json, path, HEARTBEAT_MAX_BYTES, &ignored) == 0 &&
            json_number(json, "version", 0) != HEARTBEAT_VERSION) {
            cJSON_Delete(json);
            json = NULL;
        }
        free(path);
    }
    const cJSON *jobs = json_get(json, "jobs"), *job = cJSON_GetArrayItem(jobs, 0);
    return (Heartbeat){
        .json = json,
        .host = json_string(json, "host", ""),
        .phase = json_string(json, "status", ""),
        .description = json_string(json, "description", ""),
        .hypothesis = json_string(json, "hypothesis", ""),
        .seconds = json_number(json, "seconds", NAN),
        .age_seconds = age_of(json_string(json, "last_updated", "")),
        .alive = json_bool(json, "alive", false),
        .events = json_string(job, "events", ""),
        .purpose = json_string(job, "purpose", ""),
        .experiment = json_number(job, "experiment", NAN),
        .progress = json_number(job, "progress", NAN),
        .jobs = cJSON_GetArraySize(jobs),
    };
}

void heartbeat_free(Heartbeat *heartbeat)
{
    cJSON_Delete(heartbeat->json);
    *heartbeat = (Heartbeat){0};
}
