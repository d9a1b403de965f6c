#include "train/reporter.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/json.h"
#include "base/terminal.h"

#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { EVENTS_VERSION = 1 };

double reporter_seconds(const Reporter *reporter)
{
    return clock_now() - reporter->started;
}

static void add_number(cJSON *event, const char *key, double value)
{
    char text[32];
    snprintf(text, sizeof text, "%.9g", value);
    cJSON_AddRawToObject(event, key, isfinite(value) ? text : "null");
}

static cJSON *new_event(const Reporter *reporter, const char *name)
{
    cJSON *event = cJSON_CreateObject();
    cJSON_AddStringToObject(event, "event", name);
    add_number(event, "time", round(reporter_seconds(reporter) * 1e3) / 1e3);
    return event;
}

// Releases the event. A stream that cannot be written is given up: the training is worth more.
static void send_event(Reporter *reporter, cJSON *event)
{
    Buffer line = {0};
    json_append(&line, event);
    buffer_putc(&line, '\n');
    if (reporter->events >= 0 && fd_write_all(reporter->events, line.data, line.size) < 0) {
        perror("warning: cannot write the events");
        close(reporter->events);
        reporter->events = -1;
    }
    buffer_free(&line);
    cJSON_Delete(event);
}

// True of a pipe, a terminal and a missing or empty file too.
static bool is_events_file(const char *path)
{
    static const char start[] = "{\"event\":\"start\"";
    char first[sizeof start] = "";
    struct stat info;
    if (stat(path, &info) < 0 || !S_ISREG(info.st_mode) || info.st_size == 0)
        return true;
    FILE *file = fopen(path, "re");
    bool matches = file && fgets(first, sizeof first, file) && strcmp(first, start) == 0;
    if (file)
        fclose(file);
    return matches;
}

int reporter_open(Reporter *out, FILE *lines, const char *events_path, Error *err)
{
    *out =
        (Reporter){.out = lines, .events = -1, .started = clock_now(), .is_terminal = lines && isatty(fileno(lines))};
    if (events_path && !is_events_file(events_path))
        return fail(err, "--events: %s holds something else than a training's events; name another file", events_path);
    if (events_path && (out->events = open(events_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) < 0)
        return fail_errno(err, "--events: cannot write %s", events_path);
    cJSON *event = new_event(out, "start");
    cJSON_AddNumberToObject(event, "version", EVENTS_VERSION);
    cJSON_AddNumberToObject(event, "pid", getpid());
    send_event(out, event);
    return 0;
}

static void close_bar(Reporter *reporter)
{
    if (reporter->bar_is_open)
        fputc('\n', reporter->out);
    reporter->bar_is_open = false;
}

void reporter_close(Reporter *reporter)
{
    close_bar(reporter);
    if (reporter->events >= 0)
        close(reporter->events);
    reporter->events = -1;
    curves_close(reporter->curves);
    reporter->curves = NULL;
}

void report_line(Reporter *reporter, const char *format, ...)
{
    if (!reporter->out)
        return;
    close_bar(reporter);
    va_list args;
    va_start(args, format);
    vfprintf(reporter->out, format, args);
    va_end(args);
    fputc('\n', reporter->out);
}

void report_phase(Reporter *reporter, const char *phase)
{
    cJSON *event = new_event(reporter, "phase");
    cJSON_AddStringToObject(event, "phase", phase);
    send_event(reporter, event);
}

void report_conditions(Reporter *reporter, const TrainSummary *summary)
{
    cJSON *event = new_event(reporter, "conditions");
    cJSON_AddStringToObject(event, "chip", summary->chip);
    cJSON_AddStringToObject(event, "build", summary->build);
    cJSON_AddStringToObject(event, "promotions", summary->promotions);
    send_event(reporter, event);
}

// 32,737
static void append_grouped(Buffer *out, int64_t value)
{
    if (value >= 1000) {
        append_grouped(out, value / 1000);
        buffer_printf(out, ",%03d", (int)(value % 1000));
    } else {
        buffer_printf(out, "%d", (int)value);
    }
}

static void draw_bar(Reporter *reporter, const StepReport *step, const char *rate)
{
    enum { CELLS = 16 };
    if (reporter->bar_is_open && step->seconds_left > 0 && clock_now() - reporter->drawn < 0.1)
        return;
    int width = terminal_columns(fileno(reporter->out), 80) - 1;
    double done = step->seconds_left > 0 ? step->progress : 1;
    char line[160];
    snprintf(line, sizeof line, "[%-*.*s] %3.0f%% step %" PRId64 " | loss %.4f | %s tok/s | %.0f s left", CELLS,
             (int)(done * CELLS), "################", 100 * done, step->step, step->smooth_loss, rate,
             step->seconds_left);
    fprintf(reporter->out, "\r%-*.*s", width, width, line);
    fflush(reporter->out);
    reporter->drawn = clock_now();
    reporter->bar_is_open = true;
}

void report_step(Reporter *reporter, const StepReport *step)
{
    Buffer rate = {0};
    append_grouped(&rate, (int64_t)step->tokens_per_second);
    char energy[32] = "";
    if (step->joules > 0)
        snprintf(energy, sizeof energy, " | energy: %.4gJ", step->joules);
    if (reporter->is_terminal)
        draw_bar(reporter, step, rate.data);
    else
        report_line(reporter,
                    "step %05" PRId64 " (%.1f%%) | loss: %.6f | lrm: %.2f | dt: %.0fms | tok/sec: %s | "
                    "mfu: %.1f%% | epoch: %d | remaining: %.0fs%s",
                    step->step, 100 * step->progress, step->smooth_loss, step->rate, 1e3 * step->seconds, rate.data,
                    step->mfu_percent, step->epoch, step->seconds_left, energy);
    buffer_free(&rate);
    if (reporter->curves)
        curves_add_step(reporter->curves, step);

    cJSON *event = new_event(reporter, "step");
    add_number(event, "step", (double)step->step);
    add_number(event, "progress", step->progress);
    add_number(event, "training_seconds", step->training_seconds);
    add_number(event, "loss", step->loss);
    add_number(event, "smooth_loss", step->smooth_loss);
    add_number(event, "lrm", step->rate);
    add_number(event, "tokens", step->tokens);
    add_number(event, "dt", step->seconds);
    if (step->joules > 0)
        add_number(event, "joules", step->joules);
    add_number(event, "tokens_per_second", round(step->tokens_per_second));
    add_number(event, "mfu_percent", round(step->mfu_percent * 100) / 100);
    add_number(event, "epoch", step->epoch);
    send_event(reporter, event);
}

void report_profile(Reporter *reporter, const char *text)
{
    report_line(reporter, "%s", text);
    cJSON *event = new_event(reporter, "profile");
    cJSON_AddStringToObject(event, "text", text);
    send_event(reporter, event);
}

void report_norms(Reporter *reporter, cJSON *reading)
{
    cJSON *event = new_event(reporter, "norms");
    cJSON_AddItemToObject(event, "reading", reading);
    send_event(reporter, event);
}

void report_diagnostics(Reporter *reporter, const char *text, int readings, double seconds)
{
    cJSON *event = new_event(reporter, "diagnostics");
    cJSON_AddStringToObject(event, "text", text);
    add_number(event, "readings", readings);
    add_number(event, "seconds", seconds);
    send_event(reporter, event);
}

void report_summary(Reporter *reporter, const TrainSummary *summary)
{
    close_bar(reporter);
    if (reporter->out && (summary->status == TRAIN_OK || summary->status == TRAIN_STOPPED))
        summary_print(reporter->out, summary);
    if (reporter->curves)
        curves_add_summary(reporter->curves, summary);
    cJSON *event = new_event(reporter, "summary");
    cJSON_AddItemToObject(event, "summary", summary_to_json(summary));
    send_event(reporter, event);
}
