#include "report/compare.h"

#include "base/memory.h"
#include "report/html/figures.h"
#include "report/night/format.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static ChartAxis score_axis(const Comparison *comparison)
{
    ChartAxis axis = axis_empty(comparison->absolute ? "val_bpb" : "change from the baseline");
    axis.unit = comparison->absolute ? NULL : "%";
    return axis;
}

static void draw_convergence(Buffer *out, const void *data, int width)
{
    const Comparison *comparison = data;
    LegendEntry *legend = xcalloc(comparison->group_count + 1, sizeof *legend);
    for (size_t i = 0; i < comparison->group_count; i++)
        legend[i] = (LegendEntry){comparison->groups[i].name, series_colour(i), MARK_LINE};
    ChartLayout layout = {.title = "The best so far of each run",
                          .width = width,
                          .height = width > 500 ? 380 : 300,
                          .x = {.title = "experiment", .whole = true},
                          .y = score_axis(comparison),
                          .legend = legend};
    ChartPoint **lines = xcalloc(comparison->count + 1, sizeof(ChartPoint *));
    size_t *counts = xcalloc(comparison->count + 1, sizeof *counts);
    for (size_t i = 0; i < comparison->count; i++) {
        const Night *night = comparison->entries[i].night;
        lines[i] = best_so_far_points(&counts[i], night, night->best->stretch);
        counts[i] = comparison->absolute || !isnan(night->baseline_val_bpb) ? counts[i] : 0;
        for (ChartPoint *point = lines[i]; point < lines[i] + counts[i]; point++) {
            point->y = comparison->absolute ? point->y : 100 * (point->y / night->baseline_val_bpb - 1);
            axis_include(&layout.x, point->x);
            axis_include(&layout.y, point->y);
        }
    }
    if (layout.y.low > layout.y.high)
        axis_include(&layout.y, 0);
    axis_pad(&layout.x, 0.01, 0.02);
    axis_pad(&layout.y, 0.05, 0.05);
    Chart chart = chart_begin(out, &layout);
    for (size_t i = 0; i < comparison->count; i++) {
        const char *colour = series_colour(comparison->entries[i].group);
        ChartMarker end = {colour, comparison->entries[i].label, .large = true};
        chart_line(&chart, lines[i], counts[i], (Stroke){colour, 2, .stepped = true});
        if (counts[i] > 0)
            chart_marker(&chart, lines[i][counts[i] - 1], end);
        free(lines[i]);
    }
    chart_end(&chart);
    free(lines);
    free(counts);
    free(legend);
}

// The figure of a night's baseline or best that a chart of pairs shows.
typedef double Measure(const Comparison *comparison, const Night *night, const Row *row);

static void draw_pairs(Buffer *out, const Comparison *comparison, int width, ChartAxis axis, Measure *measure)
{
    const char **names = xcalloc(comparison->count + 1, sizeof *names);
    for (size_t i = 0; i < comparison->count; i++) {
        const Night *night = comparison->entries[i].night;
        names[i] = comparison->entries[i].label;
        axis_include(&axis, measure(comparison, night, night->baseline));
        axis_include(&axis, measure(comparison, night, night->best));
    }
    if (axis.low > axis.high) {
        free(names);
        return;
    }
    axis_pad(&axis, 0.06, 0.06);
    const LegendEntry legend[] = {{"baseline", COLOUR_BASELINE, MARK_DOT}, {"best", COLOUR_KEEP, MARK_DOT}, {0}};
    ChartLayout layout = {.title = axis.title,
                          .width = width,
                          .height = 50 + 30 * (int)comparison->count,
                          .x = axis,
                          .legend = legend,
                          .rows = names,
                          .row_count = comparison->count};
    Chart chart = chart_begin(out, &layout);
    for (size_t i = 0; i < comparison->count; i++) {
        const Night *night = comparison->entries[i].night;
        ChartPoint pair[] = {{measure(comparison, night, night->baseline), (double)i},
                             {measure(comparison, night, night->best), (double)i}};
        if (isnan(pair[0].x) || isnan(pair[1].x))
            continue;
        chart_line(&chart, pair, 2, (Stroke){.colour = COLOUR_MUTED, .width = 3, .opacity = 0.6});
        for (size_t j = 0; j < 2; j++) {
            Figure tooltip = format_fixed(pair[j].x, 4, axis.unit ? axis.unit : "");
            chart_marker(&chart, pair[j], (ChartMarker){legend[j].colour, tooltip.text, .large = true});
        }
    }
    chart_end(&chart);
    free(names);
}

static double measure_score(const Comparison *comparison, const Night *night, const Row *row)
{
    double score = row == night->best ? row->val_bpb : night->baseline_val_bpb;
    return comparison->absolute ? score : 100 * (score / night->baseline_val_bpb - 1);
}

static void draw_scores(Buffer *out, const void *data, int width)
{
    draw_pairs(out, data, width, score_axis(data), measure_score);
}

static bool is_small(const Comparison *comparison)
{
    for (size_t i = 0; i < comparison->count; i++)
        if (comparison->entries[i].night->best->memory_gb >= 1)
            return false;
    return true;
}

static double measure_memory(const Comparison *comparison, const Night *night __attribute__((unused)), const Row *row)
{
    return row->apart ? NAN : row->memory_gb * (is_small(comparison) ? 1024 : 1);
}

static void draw_memory(Buffer *out, const void *data, int width)
{
    draw_pairs(out, data, width, axis_empty(is_small(data) ? "peak memory (MB)" : "peak memory (GB)"), measure_memory);
}

static void add_runs(Page *page, const Comparison *comparison)
{
    bool used[COMPARISON_COLUMNS] = {0}, numeric[COMPARISON_COLUMNS] = {0};
    Buffer headings = {0};
    for (int column = 0; column < COMPARISON_COLUMNS; column++) {
        for (size_t i = 0; i < comparison->count; i++) {
            ComparisonCell cell = comparison_cell(comparison, &comparison->entries[i], column);
            used[column] |= strcmp(cell.text, "-") != 0;
            numeric[column] |= !isnan(cell.value);
        }
        if (used[column])
            buffer_printf(&headings, "%s%s|", numeric[column] ? "#" : "", comparison_headings[column]);
    }
    page_add(page, "<section class=\"card\">");
    page_begin_table(page, "runs", buffer_text(&headings));
    for (size_t i = 0; i < comparison->count; i++) {
        page_add(page, "<tr>");
        for (int column = 0; column < COMPARISON_COLUMNS; column++) {
            ComparisonCell cell = comparison_cell(comparison, &comparison->entries[i], column);
            if (numeric[column])
                page_add_number(page, cell.value, cell.text);
            else if (used[column])
                page_add(page, "<td>%s</td>", cell.text);
        }
        page_add(page, "</tr>\n");
    }
    page_end_table(page);
    page_add(page, "</section>\n");
    buffer_free(&headings);
}

static void add_winning_settings(Page *page, const Comparison *comparison)
{
    page_add(page,
             "<section class=\"card\"><h2>The settings that won</h2><p class=\"note\">Each was changed alone, and beat "
             "the baseline's value by more than the noise. For a results file, which holds no noise, they are "
             "what its log kept one at a time, as its descriptions tell.</p>\n"
             "<div class=\"scroll\"><table id=\"won\"><thead><tr><th>Setting</th>");
    for (size_t i = 0; i < comparison->count; i++)
        page_add(page, "<th class=\"n\">%s</th>", comparison->entries[i].label);
    page_add(page, "</tr></thead><tbody>\n");
    for (size_t row = 0; row < comparison->won_count; row++) {
        page_add(page, "<tr><td>%s</td>", comparison->won[row]);
        for (size_t i = 0; i < comparison->count; i++)
            page_add(page, "<td class=\"n\">%s</td>", entry_won(&comparison->entries[i], comparison->won[row]));
        page_add(page, "</tr>\n");
    }
    page_end_table(page);
    page_add(page, "</section>\n");
}

static void add_unmeasured_settings(Page *page, const Comparison *comparison)
{
    bool any = false;
    for (const Contender *entry = comparison->entries; entry < comparison->entries + comparison->count; entry++) {
        Buffer settings = {0};
        entry_append_unmeasured(&settings, entry);
        if (settings.size > 0 && !any)
            page_add(page, "<section class=\"card\"><h2>Also kept, with no measured effect of their own</h2>\n");
        if (settings.size > 0)
            page_add(page, "<p><b>%s</b>: %s</p>\n", entry->label, settings.data);
        any |= settings.size > 0;
        buffer_free(&settings);
    }
    if (any)
        page_add(page, "</section>\n");
}

static void add_headline(Page *page, const Comparison *comparison)
{
    const Contender *leader = &comparison->entries[0];
    bool ranked = comparison->absolute && night_gain(leader->night) > 0;
    for (size_t i = 0; i < comparison->count; i++)
        ranked &= !isnan(night_gain(comparison->entries[i].night));
    page_add(page, "<header><p class=\"context\">Runs compared: %d</p><h1>", (int)comparison->count);
    if (ranked)
        page_add(page, "%s gained most in its search: %s", leader->label,
                 format_fixed(night_gain_percent(leader->night), 2, "%").text);
    else
        page_add(page, "Each run against its own baseline");
    page_add(page, "</h1><p>%s", comparison->basis);
    for (const Contender *entry = leader; entry < leader + comparison->count; entry++)
        if (entry->night->tag && *entry->night->changed)
            page_add(page, " In %s, %s.", entry->label, entry->night->changed);
    page_add(page, "</p></header>\n");
}

int comparison_write_page(const Comparison *comparison, const char *path, Error *err)
{
    Page page = page_begin("autoresearch comparison");
    add_headline(&page, comparison);
    if (comparison->by != BY_RUN) {
        page_add(&page, "<section class=\"tiles\">\n");
        for (const Group *group = comparison->groups; group < comparison->groups + comparison->group_count; group++)
            page_add(&page, "<div class=\"card\">%s<b>%s</b>mean gain of %d run%s</div>\n", group->name,
                     format_fixed(group->mean_gain_percent, 2, "%").text, group->gains, group->gains == 1 ? "" : "s");
        page_add(&page, "</section>\n");
    }
    add_runs(&page, comparison);
    page_add_figure(&page, (PageFigure){"convergence", "Convergence", "Each run&#39;s best so far. Lower is better.",
                                        true, draw_convergence, comparison});
    page_add_figure(&page, (PageFigure){"scores", "Baseline against best", "Further left is better.", false,
                                        draw_scores, comparison});
    page_add_figure(&page, (PageFigure){"memory", "Memory", "What each winner needs, beside its baseline.", false,
                                        draw_memory, comparison});
    if (comparison->won_count > 0)
        add_winning_settings(&page, comparison);
    add_unmeasured_settings(&page, comparison);
    return page_finish(&page, path, err);
}
