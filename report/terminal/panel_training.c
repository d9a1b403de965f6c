#include "report/terminal/panels.h"

#include "base/memory.h"
#include "report/html/figures.h"
#include "report/night/format.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void print_figure(Area *line, const char *label, Figure figure)
{
    if (text_cells(label) + text_cells(figure.text) + 1 > line->columns)
        return;
    screen_print(line, TONE_FAINT, "%s ", label);
    screen_print(line, TONE_PLAIN, "%s", figure.text);
    area_take_columns(line, 2);
}

static void draw_progress(Area line, const Watch *watch)
{
    const LiveTraining *training = &watch->training;
    double progress = fmax(training->progress, 0);
    if (watch->events && training->summary) {
        const char *error = json_string(training->summary, "error", "");
        if (*error)
            screen_print(&line, TONE_BAD, "failed: %s", error);
        else
            screen_print(&line, TONE_GOOD, "finished: val_bpb %s",
                         format_score(json_number(training->summary, "val_bpb", NAN)).text);
    } else if (!watch_is_training(watch)) {
        screen_print(&line, TONE_BAD, "the trainer ended without a result");
    } else {
        screen_meter(&line, (int)fmax(6, line.columns - 23), progress, TONE_ACCENT);
        screen_print(&line, TONE_STRONG, " %3.0f%% ", 100 * progress);
        if (strcmp(training->phase, "train") != 0)
            screen_print(&line, TONE_PLAIN, "%s", *training->phase ? training->phase : "starting");
        else if (progress > 0 && training->seconds > 0)
            screen_print(&line, TONE_PLAIN, "%s left", format_duration(training->seconds * (1 / progress - 1)).text);
    }
}

static void draw_live_figures(Area *area, const Watch *watch)
{
    const LiveTraining *training = &watch->training;
    draw_progress(area_take_rows(area, 1), watch);
    Area line = area_take_rows(area, 1);
    print_figure(&line, "loss", format_fixed(training->loss, 3, ""));
    print_figure(&line, "tok/s", format_count(training->tokens_per_second));
    print_figure(&line, "MFU", format_fixed(training->mfu_percent, 1, "%"));
    print_figure(&line, "step", format_count(training->step));
}

static void draw_row_figures(Area *area, const Row *row)
{
    Area line = area_take_rows(area, 1);
    print_figure(&line, "val_bpb", format_score(row->val_bpb));
    print_figure(&line, "tok/s", format_count(row->tokens_per_second));
    print_figure(&line, "MFU", format_fixed(row->mfu_percent, 1, "%"));
    print_figure(&line, "steps", format_count(row->steps));
}

static void draw_curves(Area area, const Night *night, const LossCurve *curve, const Row *row)
{
    const char *name = row ? row->id : "now";
    const Row *best = night && night->best != row ? night->best : NULL;
    if (best && best->stretch != (row ? row : &night->rows[night->row_count - 1])->stretch)
        best = NULL;
    LossCurve best_curve = night_read_curve(night, best);
    ChartPoint points[2][LOSS_CURVE_POINTS];
    ChartAxis loss = axis_empty(NULL);
    Trace traces[] = {
        {points[0], smooth_loss_points(points[0], &best_curve), TONE_GOOD, .dotted = true},
        {points[1], smooth_loss_points(points[1], curve), TONE_ACCENT, .dotted = false},
    };
    for (size_t i = 0; i < COUNT_OF(traces); i++)
        loss_axis_include(&loss, traces[i].points, traces[i].count);
    if (area.rows < 2 || loss.low > loss.high)
        return;
    axis_pad(&loss, 0.02, 0.05);
    screen_plot(area, (ChartAxis){.low = 0, .high = 100}, loss, traces, COUNT_OF(traces));
    // The curves fall, so the top right corner is free.
    char *best_name = xformat("best (%s)", best ? best->id : "");
    int cells = (traces[1].count ? text_cells(name) + 6 : 0) + (traces[0].count ? text_cells(best_name) + 6 : 0);
    area_take_columns(&area, (int)fmax(8, area.columns - cells));
    if (traces[1].count)
        screen_key(&area, traces[1], name);
    if (traces[0].count)
        screen_key(&area, traces[0], best_name);
    free(best_name);
}

void panel_training(Area area, const Watch *watch, int selected)
{
    const Night *night = watch->night;
    char *title = NULL;
    if (watch->training.path) {
        const Heartbeat *job = &watch->heartbeat;
        const char *again = strcmp(job->purpose, "score") == 0 ? "" : " on a fresh seed";
        title = watch->events ? xstrdup("Training") : xformat("Training exp%.0f%s", job->experiment, again);
        screen_heading(&area, title);
        draw_live_figures(&area, watch);
        draw_curves(area, watch->events ? NULL : night, &watch->training.curve, NULL);
    } else if (night && selected >= 0) {
        const Row *row = &night->rows[selected];
        LossCurve curve = night_read_curve(night, row);
        title = xformat("Training of %s", row->id);
        screen_heading(&area, title);
        draw_row_figures(&area, row);
        draw_curves(area, night, &curve, row);
    } else {
        screen_heading(&area, "Training");
        screen_print(&area, TONE_FAINT, "nothing yet");
    }
    free(title);
}
