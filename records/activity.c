#include "records/activity.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/terminal.h"
#include "base/text.h"

#include <stdarg.h>
#include <stdlib.h>

enum { LOG_MAX_BYTES = 1 << 20 };

void activity_open(Activity *out, FILE *stream, char *path)
{
    *out = (Activity){.out = stream, .last_line = clock_now(), .lock = PTHREAD_MUTEX_INITIALIZER};
    out->path = path;
}

static void append_to_log(const char *path, const char *line)
{
    FILE *log = fopen(path, "ae");
    if (!log)
        return;
    fprintf(log, "%s %s\n", clock_timestamp(clock_wall()).text, line);
    bool full = ftello(log) > LOG_MAX_BYTES;
    fclose(log);
    if (full) {
        char *older = xformat("%s.1", path);
        rename(path, older);
        free(older);
    }
}

void activity_show_progress(Activity *activity, double fraction, const char *label)
{
    enum { CELLS = 20, QUIET_SECONDS = 60 };
    int columns = terminal_columns(fileno(activity->out), 0);
    pthread_mutex_lock(&activity->lock);
    if (columns > 0) {
        char line[256];
        snprintf(line, sizeof line, "[%-*.*s] %3.0f%% %s", CELLS, (int)(fraction * CELLS), "####################",
                 100 * fraction, label);
        fprintf(activity->out, "\r%.*s\033[K", columns - 1, line);
        activity->bar_is_open = true;
    } else if (clock_now() - activity->last_line > QUIET_SECONDS) {
        fprintf(activity->out, "%.0f%% %s\n", 100 * fraction, label);
        activity->last_line = clock_now();
    }
    fflush(activity->out);
    pthread_mutex_unlock(&activity->lock);
}

static void write_line(Activity *activity, const char *text, bool shown)
{
    Buffer line = {0};
    text_append_printable(&line, text, false);
    pthread_mutex_lock(&activity->lock);
    append_to_log(activity->path, buffer_text(&line));
    if (activity->bar_is_open)
        fputs("\r\033[K", activity->out);
    activity->bar_is_open = false;
    if (shown) {
        activity->last_line = clock_now();
        fprintf(activity->out, "%s\n", buffer_text(&line));
    }
    fflush(activity->out);
    pthread_mutex_unlock(&activity->lock);
    buffer_free(&line);
}

void activity_say(Activity *activity, const char *format, ...)
{
    char text[4096];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    write_line(activity, text, true);
}

void activity_log(Activity *activity, const char *text)
{
    write_line(activity, text, false);
}

void activity_close(Activity *activity)
{
    free(activity->path);
    *activity = (Activity){0};
}
