#include "report/html/figures.h"

#include "base/memory.h"
#include "base/statistics.h"
#include "report/night/format.h"
#include "report/night/influence.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { PIXELS_A_LABEL = 85, MOST_TOOLTIPS = 1000, MOST_KEPT_CURVES = 12, MOST_OTHER_CURVES = 20, MOST_BARS = 12 };
enum { MOST_STRETCHES = 50 };

ChartPoint *best_so_far_points(size_t *count, const Night *night, int stretch)
{
    ChartPoint *points = xcalloc((size_t)night->row_count + 1, sizeof *points);
    *count = 0;
    for (int i = 0; i < night->row_count; i++) {
        double best = night->rows[i].stretch == stretch ? night->rows[i].best_so_far : NAN;
        bool last = i + 1 == night->row_count || night->rows[i + 1].stretch != stretch;
        if (!isnan(best) && (*count == 0 || best != points[*count - 1].y || last))
            points[(*count)++] = (ChartPoint){i, best};
    }
    return points;
}

static int compare_gains(const void *left, const void *right)
{
    const Row *a = *(const Row *const *)left, *b = *(const Row *const *)right;
    double gain_a = fmax(a->gain, -INFINITY), gain_b = fmax(b->gain, -INFINITY);
    return gain_a != gain_b ? compare_numbers(&gain_b, &gain_a) : (a > b) - (a < b);
}

const Row **keeps_by_gain(size_t *count, const Night *night)
{
    const Row **keeps = xcalloc((size_t)night->kept + 1, sizeof(const Row *));
    *count = 0;
    for (int i = 0; i < night->row_count; i++)
        if (night->rows[i].kind == ROW_KEEP)
            keeps[(*count)++] = &night->rows[i];
    qsort(keeps, *count, sizeof(const Row *), compare_gains);
    return keeps;
}

// Holds every keep and most other scores. One bad experiment would otherwise flatten the rest.
static ChartAxis score_axis(const Night *night)
{
    ChartAxis axis = axis_empty("val_bpb");
    double *scores = xcalloc((size_t)night->row_count + 1, sizeof *scores);
    size_t count = 0;
    for (const Row *row = night->rows; row < night->rows + night->row_count; row++) {
        if (row->kind == ROW_KEEP || row->kind == ROW_BASELINE)
            axis_include(&axis, row->val_bpb);
        if (!isnan(row->val_bpb))
            scores[count++] = row->val_bpb;
        axis_include(&axis, row->best_so_far);
    }
    axis_include(&axis, quantile(scores, count, 0));
    axis_include(&axis, quantile(scores, count, 0.5));
    axis_include(&axis, night->best->val_bpb - night->noise);
    axis_include(&axis, night->baseline->val_bpb + night->noise);
    double reach = 2 * axis.high - axis.low;
    for (size_t i = 0; i < count && scores[i] <= reach; i++)
        axis_include(&axis, scores[i]);
    free(scores);
    axis_pad(&axis, 0.1, 0.06);
    return axis;
}

static bool stands_out(const Night *night, const Row *row)
{
    return row->kind == ROW_KEEP || row->kind == ROW_BASELINE || row == night->best;
}

static void mark_row(Chart *chart, const Night *night, const Row *row, ChartPoint point)
{
    Buffer tooltip = {0};
    ChartMarker marker = {.colour = COLOUR_MUTED, .large = stands_out(night, row)};
    if (marker.large)
        marker.colour = row->kind == ROW_BASELINE ? COLOUR_BASELINE : COLOUR_KEEP;
    if (isnan(row->val_bpb))
        marker = (ChartMarker){.colour = row->kind == ROW_CRASH ? COLOUR_CRASH : COLOUR_MUTED, .mark = MARK_CROSS};
    if (marker.large || night->row_count <= MOST_TOOLTIPS) {
        buffer_printf(&tooltip, "%s, %s, %s\n", row->id, row->status, format_score(row->val_bpb).text);
        text_append_fitted(&tooltip, row->description, 160);
        marker.tooltip = tooltip.data;
    }
    chart_marker(chart, point, marker);
    buffer_free(&tooltip);
}

// "MATRIX_LR -> 0.06" where that says it all. The optimiser's descriptions are lists too long to cut well.
static char *keep_label(const Row *row)
{
    if (row->change_count > 2 && row->experiment && strcmp(row->experiment->proposer, "optimiser") == 0)
        return xformat("%s: %d settings, %+.4f", row->id, row->change_count, -row->gain);
    if (row->change_count == 1 && !row->changes_more && *row->changes[0].to)
        return xformat("%s \u2192 %s", row->changes[0].name, row->changes[0].to);
    return xstrdup(*row->description ? row->description : row->id);
}

static void label_keeps(Chart *chart, const Night *night, int width)
{
    size_t count = 0;
    const Row **keeps = keeps_by_gain(&count, night);
    for (size_t i = 0; i < count && i < (size_t)(width / PIXELS_A_LABEL); i++) {
        ChartPoint point = {(double)(keeps[i] - night->rows), keeps[i]->val_bpb};
        char *text = keep_label(keeps[i]);
        if (!isnan(point.y) && !chart_label(chart, point, text, 42) && !chart_label(chart, point, text, 26))
            chart_label(chart, point, keeps[i]->id, 10);
        free(text);
    }
    free(keeps);
}

// No line crosses a change of conditions.
static void draw_stretch(Chart *chart, const Night *night, int stretch)
{
    ChartPoint edges[] = {{chart->x.low, night->baseline_val_bpb}, {chart->x.high, night->baseline_val_bpb}};
    for (int i = 1; i < night->row_count; i++) {
        int before = night->rows[i - 1].stretch, after = night->rows[i].stretch;
        if (before != after && (before == stretch || after == stretch))
            edges[before == stretch].x = i - 0.5;
    }
    if (stretch > 0)
        chart_line(chart, (ChartPoint[]){{edges[0].x, chart->y.low}, {edges[0].x, chart->y.high}}, 2,
                   (Stroke){COLOUR_CRASH, 1, .dashed = true});
    size_t count = 0;
    ChartPoint *best = best_so_far_points(&count, night, stretch);
    if (!isnan(night->noise))
        chart_band(chart, best, count, night->noise, COLOUR_KEEP);
    if (stretch == night->best->stretch && !isnan(night->baseline_val_bpb))
        chart_line(chart, edges, 2, (Stroke){COLOUR_BASELINE, 1, 0.6, .dashed = true});
    chart_line(chart, best, count, (Stroke){COLOUR_KEEP, 2, .stepped = true});
    free(best);
}

void figure_progress(Buffer *out, const void *data, int width)
{
    const Night *night = data;
    if (!night->best)
        return;
    LegendEntry legend[9] = {{"baseline", COLOUR_BASELINE, MARK_DOT},
                             {night->manual ? "best" : "kept", COLOUR_KEEP, MARK_DOT},
                             {night->manual ? "others" : "not kept", COLOUR_MUTED, MARK_DOT},
                             {"best so far", COLOUR_KEEP, MARK_LINE}};
    ChartLayout layout = {.title = "The score of each experiment, and the best so far",
                          .width = width,
                          .height = width > 500 ? 400 : 320,
                          .x = {0, night->row_count - 1, "experiment", .whole = true},
                          .y = score_axis(night),
                          .legend = legend};
    size_t entries = 4;
    if (!isnan(night->noise))
        legend[entries++] = (LegendEntry){"noise between seeds", COLOUR_KEEP, MARK_AREA};
    if (night->crashes > 0)
        legend[entries++] = (LegendEntry){"crashed", COLOUR_CRASH, MARK_CROSS};
    bool unscored = false;
    for (int i = 0; i < night->row_count; i++)
        unscored |= isnan(night->rows[i].val_bpb) && night->rows[i].kind != ROW_CRASH;
    if (unscored)
        legend[entries++] = (LegendEntry){night->judged ? "stopped early" : "no score", COLOUR_MUTED, MARK_CROSS};
    int stretches = night->rows[night->row_count - 1].stretch + 1;
    if (stretches > 1)
        legend[entries++] = (LegendEntry){"scores do not compare across", COLOUR_CRASH, MARK_DASHES};
    axis_pad(&layout.x, 0.015, 0.015);
    Chart chart = chart_begin(out, &layout);

    for (int stretch = (int)fmax(0, stretches - MOST_STRETCHES); stretch < stretches; stretch++)
        draw_stretch(&chart, night, stretch);
    for (int layer = 0; layer < 2; layer++) {
        for (int i = 0; i < night->row_count; i++) {
            const Row *row = &night->rows[i];
            if (stands_out(night, row) == layer)
                mark_row(&chart, night, row, (ChartPoint){i, isnan(row->val_bpb) ? layout.y.high : row->val_bpb});
        }
    }
    label_keeps(&chart, night, width);
    chart_end(&chart);
}

size_t smooth_loss_points(ChartPoint *points, const LossCurve *curve)
{
    // Batches differ more than good runs do. The window is narrow at first, where the loss falls fast.
    for (int i = 0; i < curve->count; i++) {
        double progress = curve->points[i].progress, reach = fmin(0.04, progress / 5), sum = 0;
        int near = 0;
        for (int j = 0; j < curve->count; j++) {
            bool inside = j == i || fabs(curve->points[j].progress - progress) <= reach;
            sum += inside ? curve->points[j].loss : 0;
            near += inside;
        }
        points[i] = (ChartPoint){100 * progress, sum / near};
    }
    return (size_t)curve->count;
}

void loss_axis_include(ChartAxis *loss, const ChartPoint *points, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (points[i].x >= fmin(10, points[count - 1].x / 2))
            axis_include(loss, points[i].y);
}

static void draw_curve(Chart *chart, const LossCurve *curve, Stroke stroke)
{
    ChartPoint points[LOSS_CURVE_POINTS];
    if (curve->count > 1)
        chart_line(chart, points, smooth_loss_points(points, curve), stroke);
}

static void draw_last_curves(Chart *chart, const Night *night, bool kept)
{
    int left = kept ? MOST_KEPT_CURVES : MOST_OTHER_CURVES;
    for (int i = night->row_count - 1; i >= 0 && left > 0; i--) {
        const Row *row = &night->rows[i];
        if ((row->kind == ROW_KEEP) != kept || row->apart || row->stretch != night->best->stretch ||
            row == night->best || row == night->baseline)
            continue;
        LossCurve curve = night_read_curve(night, row);
        draw_curve(chart, &curve, (Stroke){.colour = kept ? COLOUR_KEEP : COLOUR_MUTED, .width = 1, .opacity = 0.35});
        left--;
    }
}

void figure_losses(Buffer *out, const void *data, int width)
{
    const Night *night = data;
    const Row *baseline = night->baseline && !night->baseline->apart ? night->baseline : NULL;
    LossCurve ends[] = {night_read_curve(night, baseline), night_read_curve(night, night->best)};
    if (!night->best || (ends[0].count < 2 && ends[1].count < 2))
        return;
    ChartAxis loss = axis_empty("training loss");
    ChartPoint points[LOSS_CURVE_POINTS];
    for (size_t i = 0; i < COUNT_OF(ends); i++)
        loss_axis_include(&loss, points, smooth_loss_points(points, &ends[i]));
    axis_pad(&loss, 0.05, 0.1);
    const LegendEntry legend[] = {{"baseline", COLOUR_BASELINE, MARK_LINE},
                                  {"best", COLOUR_KEEP, MARK_LINE},
                                  {"recent others", COLOUR_MUTED, MARK_LINE},
                                  {0}};
    ChartLayout layout = {.title = "Training loss over the run",
                          .width = width,
                          .height = 290,
                          .x = {0, 100, "progress", "%", false},
                          .y = loss,
                          .legend = legend};
    Chart chart = chart_begin(out, &layout);
    draw_last_curves(&chart, night, false);
    draw_last_curves(&chart, night, true);
    draw_curve(&chart, &ends[0], (Stroke){.colour = COLOUR_BASELINE, .width = 2});
    if (night->best != night->baseline)
        draw_curve(&chart, &ends[1], (Stroke){.colour = COLOUR_KEEP, .width = 2.4});
    chart_end(&chart);
}

void figure_memory(Buffer *out, const void *data, int width)
{
    const Night *night = data;
    ChartAxis memory = axis_empty("peak memory (GB)");
    for (int i = 0; i < night->row_count; i++)
        if (!isnan(night->rows[i].val_bpb))
            axis_include(&memory, night->rows[i].memory_gb);
    if (!night->best || memory.low > memory.high)
        return;
    double scale = memory.high < 1 ? 1024 : 1;
    if (scale > 1)
        memory = (ChartAxis){.low = memory.low * scale, .high = memory.high * scale, .title = "peak memory (MB)"};
    axis_pad(&memory, 0.06, 0.06);
    const LegendEntry legend[] = {{"baseline", COLOUR_BASELINE, MARK_DOT},
                                  {night->manual ? "best" : "kept", COLOUR_KEEP, MARK_DOT},
                                  {night->manual ? "others" : "not kept", COLOUR_MUTED, MARK_DOT},
                                  {0}};
    ChartLayout layout = {.title = "Score against peak memory",
                          .width = width,
                          .height = 290,
                          .x = memory,
                          .y = score_axis(night),
                          .legend = legend};
    Chart chart = chart_begin(out, &layout);
    for (int layer = 0; layer < 2; layer++)
        for (const Row *row = night->rows; row < night->rows + night->row_count; row++)
            if (stands_out(night, row) == layer && !row->apart && !isnan(row->val_bpb) && !isnan(row->memory_gb))
                mark_row(&chart, night, row, (ChartPoint){row->memory_gb * scale, row->val_bpb});
    if (!isnan(night->best->memory_gb))
        chart_label(&chart, (ChartPoint){night->best->memory_gb * scale, night->best->val_bpb}, "best", 4);
    chart_end(&chart);
}

void figure_settings(Buffer *out, const void *data, int width)
{
    const Influences *influences = data;
    size_t count = influences->effect_count < MOST_BARS ? influences->effect_count : MOST_BARS;
    if (count == 0)
        return;
    char *names[MOST_BARS];
    ChartAxis change = {.title = "change in val_bpb"};
    for (size_t i = 0; i < count; i++) {
        const SettingChange *setting = influences->effects[i].row->changes;
        names[i] = xformat("%s %s\u2192%s", setting->name, setting->from, setting->to);
        axis_include(&change, -influences->effects[i].gain);
    }
    axis_pad(&change, change.low < 0 ? 0.04 : 0, change.high > 0 ? 0.04 : 0);
    ChartLayout layout = {.title = "What each setting did when it was changed alone",
                          .width = width,
                          .height = 50 + 24 * (int)count,
                          .x = change,
                          .rows = (const char *const *)names,
                          .row_count = count};
    Chart chart = chart_begin(out, &layout);
    for (size_t i = 0; i < count; i++) {
        double gain = influences->effects[i].gain;
        chart_bar(&chart, 0, (ChartPoint){-gain, (double)i}, gain > 0 ? COLOUR_KEEP : COLOUR_CRASH);
    }
    chart_end(&chart);
    for (size_t i = 0; i < count; i++)
        free(names[i]);
}
