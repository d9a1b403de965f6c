#include "report/terminal/dashboard.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "records/diff_file.h"
#include "records/layout.h"
#include "report/night/format.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { ESCAPE = 27, LOG_MAX_BYTES = 1 << 20 };
static const double REFRESH_SECONDS = 0.5, IDLE_REFRESH_SECONDS = 1;

typedef enum { VIEW_MAIN, VIEW_DIFF, VIEW_LOG, VIEW_ACTIVITY } View;

typedef struct {
    Watch *watch;
    View view;
    int behind; // how far the selected row lies behind the newest; at 0 it follows the newest
    int page_rows;
    // Of the other views.
    Buffer title, text;
    int scroll;
} Dashboard;

static int selected_row(const Dashboard *dashboard)
{
    const Night *night = dashboard->watch->night;
    return night && night->row_count > 0 ? (int)fmax(0, night->row_count - 1 - dashboard->behind) : -1;
}

static void describe_experiment(Buffer *out, const Night *night, const Row *row)
{
    const Experiment *experiment = row->experiment;
    buffer_printf(out, "%s\n\n%s, val_bpb %s (%s)\n", row->description, row->status, format_score(row->val_bpb).text,
                  format_change(-row->gain).text);
    if (*row->notes)
        buffer_printf(out, "Notes: %s\n", row->notes);
    if (!experiment)
        return;
    if (*experiment->hypothesis)
        buffer_printf(out, "Hypothesis: %s\n", experiment->hypothesis);
    if (*experiment->wish)
        buffer_printf(out, "Wished for: %s\n", experiment->wish);
    Buffer diff = {0};
    buffer_printf(out, "Commit %.12s%s%s\n\n", experiment->commit.hex, *experiment->proposer ? ", by " : "",
                  experiment->proposer);
    buffer_puts(out,
                diff_file_read(&diff, night->dir, experiment->number) && diff.size ? diff.data : "There is no diff.");
    buffer_free(&diff);
}

static void read_log(Buffer *out, const Night *night, const Row *row)
{
    Error ignored;
    char *path = row->experiment ? experiment_path(night->dir, row->experiment->number, LOG_FILE) : NULL;
    if (!path || file_read(out, path, LOG_MAX_BYTES, &ignored) < 0) {
        buffer_resize(out, 0);
        buffer_printf(out, "No log of %s is kept here.", row->id);
    }
    free(path);
}

static void open_view(Dashboard *dashboard, View view)
{
    const Night *night = dashboard->watch->night;
    int selected = dashboard->watch->events ? -1 : selected_row(dashboard);
    if (view != VIEW_ACTIVITY && selected < 0)
        return;
    Buffer raw = {0};
    buffer_resize(&dashboard->title, 0);
    if (view == VIEW_ACTIVITY) {
        buffer_puts(&dashboard->title, "Activity");
        watch_read_activity(&raw, dashboard->watch, LOG_MAX_BYTES);
    } else {
        buffer_printf(&dashboard->title, "%s: %s", night->rows[selected].id, view == VIEW_DIFF ? "diff" : "log");
        (view == VIEW_DIFF ? describe_experiment : read_log)(&raw, night, &night->rows[selected]);
    }
    buffer_resize(&dashboard->text, 0);
    text_append_printable(&dashboard->text, buffer_text(&raw), true);
    dashboard->view = view;
    dashboard->scroll = view == VIEW_ACTIVITY ? INT32_MAX / 2 : 0;
    buffer_free(&raw);
}

static Tone line_tone(View view, const char *line)
{
    if (view != VIEW_DIFF)
        return TONE_PLAIN;
    return *line == '+' ? TONE_GOOD : *line == '-' ? TONE_BAD : *line == '@' ? TONE_ACCENT : TONE_PLAIN;
}

// Draws the wrapped lines from `scroll` on, and returns how many there are in all.
static int draw_lines(Area area, const Dashboard *dashboard, int scroll)
{
    int lines = 0;
    const char *text = buffer_text(&dashboard->text);
    for (const char *at = text, *start = text; *at; lines++) {
        size_t size = screen_wrap(at, area.columns);
        if (lines >= scroll) {
            Area line = area_take_rows(&area, 1);
            screen_print(&line, line_tone(dashboard->view, start), "%.*s", (int)size, at);
        }
        at += size;
        if (*at == '\n')
            start = ++at;
    }
    return lines;
}

static void draw_text_view(Area area, Dashboard *dashboard)
{
    Area title = area_take_rows(&area, 1);
    int lines = draw_lines(area, dashboard, INT32_MAX);
    dashboard->page_rows = area.rows;
    dashboard->scroll = (int)fmax(0, fmin(dashboard->scroll, lines - area.rows));
    draw_lines(area, dashboard, dashboard->scroll);
    screen_fill(title, TONE_BAR);
    screen_print(&title, TONE_BAR, " %s   lines %d to %d of %d", buffer_text(&dashboard->title),
                 dashboard->scroll + (lines > 0), (int)fmin(lines, dashboard->scroll + area.rows), lines);
}

static void draw_keys(Area line, const Dashboard *dashboard)
{
    const Watch *watch = dashboard->watch;
    bool in_main = dashboard->view == VIEW_MAIN, has_rows = !watch->events && selected_row(dashboard) >= 0;
    const struct {
        const char *key, *meaning;
        bool shown;
    } keys[] = {
        {"q", in_main ? "leave" : "back", true},
        {"up/down", in_main ? "select" : "scroll", has_rows || !in_main},
        {in_main ? "enter" : "d", "diff", has_rows},
        {"l", "log", has_rows},
        {"b", "best", has_rows && in_main},
        {"a", watch->events ? "output" : "activity", true},
        {"t", "tag", in_main && !watch->events && watch->nights.count > 1},
        {"c", "card", in_main && watch->hardware.device_count > 1},
    };
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (keys[i].shown && (int)(strlen(keys[i].key) + strlen(keys[i].meaning)) + 1 <= line.columns) {
            screen_print(&line, TONE_ACCENT, "%s", keys[i].key);
            screen_print(&line, TONE_FAINT, " %s", keys[i].meaning);
            area_take_columns(&line, 2);
        }
    }
}

static void draw(Dashboard *dashboard)
{
    Area keys = screen_begin(), body = area_take_rows(&keys, keys.rows - 1);
    if (dashboard->view == VIEW_MAIN)
        dashboard->page_rows = panels_draw(body, dashboard->watch, selected_row(dashboard));
    else
        draw_text_view(body, dashboard);
    draw_keys(keys, dashboard);
}

// How many lines down a key moves.
static int key_distance(int key, int page_rows)
{
    const int moves[][2] = {
        {PRESS_UP, -1},   {'k', -1}, {PRESS_PAGE_UP, -page_rows},  {PRESS_HOME, -(1 << 29)}, {'g', -(1 << 29)},
        {PRESS_DOWN, 1},  {'j', 1},  {PRESS_PAGE_DOWN, page_rows}, {PRESS_END, 1 << 29},     {'G', 1 << 29},
        {' ', page_rows},
    };
    for (size_t i = 0; i < COUNT_OF(moves); i++)
        if (moves[i][0] == key)
            return moves[i][1];
    return 0;
}

// False to leave.
static bool press(Dashboard *dashboard, int key)
{
    const Night *night = dashboard->watch->night;
    bool in_main = dashboard->view == VIEW_MAIN;
    int distance = key_distance(key, dashboard->page_rows);
    if (key == PRESS_GONE || (key == 'q' && in_main))
        return false;
    if (key == 'q' || key == ESCAPE) {
        dashboard->view = VIEW_MAIN;
    } else if (key == '\n' || key == 'd' || key == 'l' || key == 'a') {
        open_view(dashboard, key == 'l' ? VIEW_LOG : key == 'a' ? VIEW_ACTIVITY : VIEW_DIFF);
    } else if (!in_main) {
        dashboard->scroll += distance;
    } else if (key == 't') {
        watch_next_night(dashboard->watch);
        dashboard->behind = 0;
    } else if (key == 'c') {
        watch_next_card(dashboard->watch);
    } else if (key == 'b' && night && night->best) {
        dashboard->behind = night->row_count - 1 - (int)(night->best - night->rows);
    } else if (night) {
        dashboard->behind = (int)fmax(0, fmin(dashboard->behind + distance, night->row_count - 1));
    }
    return true;
}

static void refresh_watch(Dashboard *dashboard)
{
    Watch *watch = dashboard->watch;
    int before = watch->night ? watch->night->row_count : 0;
    watch_refresh(watch);
    int added = (watch->night ? watch->night->row_count : 0) - before;
    // A row that the user has picked or opened stays selected as new ones arrive.
    if (dashboard->behind > 0 || dashboard->view != VIEW_MAIN)
        dashboard->behind = (int)fmax(0, dashboard->behind + added);
}

int dashboard_run(Watch *watch, bool ascii, Error *err)
{
    if (screen_open(ascii, err) < 0)
        return -1;
    Dashboard dashboard = {.watch = watch};
    double due = 0;
    do {
        if (clock_now() >= due) {
            refresh_watch(&dashboard);
            due = clock_now() + (watch_is_training(watch) ? REFRESH_SECONDS : IDLE_REFRESH_SECONDS);
        }
        draw(&dashboard);
        // An open text does not change, so only a key or a resize draws it again.
    } while (press(&dashboard, screen_show(dashboard.view == VIEW_MAIN ? due - clock_now() : 60)));
    screen_close();
    buffer_free(&dashboard.title);
    buffer_free(&dashboard.text);
    return 0;
}
