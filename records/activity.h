// What a run tells its user: each line goes to the terminal and to the tag's activity log.
#pragma once

#include "base/error.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>

typedef struct {
    FILE *out;
    char *path;
    bool bar_is_open;
    double last_line; // when one was last printed
    pthread_mutex_t lock;
} Activity;

// Takes over `path`.
void activity_open(Activity *out, FILE *stream, char *path);
// One line, made printable. Any thread may call it. A full disk or a closed terminal is no reason to stop, so it cannot
// fail.
void activity_say(Activity *activity, const char *format, ...) PRINTF_LIKE(2);
// A bar on a terminal, and elsewhere a plain line after a minute of silence. It is not logged.
void activity_show_progress(Activity *activity, double fraction, const char *label);
// As activity_say, for the log alone.
void activity_log(Activity *activity, const char *text);
// All zeros is fine.
void activity_close(Activity *activity);
