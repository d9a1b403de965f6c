// What the dashboard shows, read from the files that a run writes. Nothing here writes, locks or signals anything.
#pragma once

#include "report/night/heartbeat.h"

// One training, as far as its event stream has come. An unknown figure is NAN.
typedef struct {
    char *path; // of the stream; NULL if there is none
    off_t read_bytes;
    pid_t pid;
    char phase[16];
    double step, progress, seconds, loss, tokens_per_second, mfu_percent;
    LossCurve curve;
    cJSON *summary; // once it has ended
} LiveTraining;

typedef struct {
    // Set by the caller, before the first refresh.
    const char *place;  // where the results are
    const char *events; // to show this one training instead of a run; or NULL
    const char *log;    // that training's output; or NULL
    Nights nights;      // with its filters set

    const Night *night; // NULL while there is none
    char *chosen;       // which night that is, so that it stays the same one
    Heartbeat heartbeat;
    LiveTraining training;
    Buffer activity; // the end of the log
    Hardware hardware;
    bool has_card; // and NVML gave its reading
    CardReading card;
    Error trouble; // why the last refresh failed, or empty
} Watch;

void watch_refresh(Watch *watch);
// Each moves on to the next, round and round.
void watch_next_night(Watch *watch);
void watch_next_card(Watch *watch);
// True if a training is under way, or the one that was asked for has not ended.
bool watch_is_training(const Watch *watch);
// Replaces `out` with at most the last `bytes` of the activity log, in whole lines.
void watch_read_activity(Buffer *out, const Watch *watch, size_t bytes);
void watch_free(Watch *watch);
