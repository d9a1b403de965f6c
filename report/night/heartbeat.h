// What a run last wrote to its .runner_status.json.
#pragma once

#include "report/night/night.h"

// An unknown figure is NAN and an unknown text is "". The texts point into `json`.
typedef struct {
    cJSON *json;
    const char *host, *phase, *description, *hypothesis;
    double seconds;
    double age_seconds;
    bool alive;
    // Of the first training in progress.
    const char *events; // relative to the dataset's folder
    const char *purpose;
    double experiment, progress;
    int jobs;
} Heartbeat;

// A file that is missing, broken or of a later version leaves everything unknown. Release with heartbeat_free.
Heartbeat heartbeat_read(const Night *night);
void heartbeat_free(Heartbeat *heartbeat);
