#include "report/html/chart.h"

#include "base/memory.h"
#include "report/night/format.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// In pixels, for 12-pixel text.
enum { LINE_HEIGHT = 18, DOT_CELL = 3 };
static const double WIDE_CELL = 8.6;

// Generous, since the reader's font is not known.
static double text_width(const char *text)
{
    double width = 7.0 * text_cells(text);
    for (; *text; text++)
        width += isupper((unsigned char)*text) || *text == 'm' ? WIDE_CELL - 7
                 : strchr(" .,:;()ijlrtf", *text)              ? -2.6
                                                               : 0;
    return width;
}

const char *series_colour(size_t index)
{
    static const char *const colours[] = {COLOUR_BASELINE, "#e69f00", COLOUR_KEEP, "#cc79a7", COLOUR_CRASH,
                                          "#56b4e9",       "#8e6bd9", "#a3a829",   "#8a939f"};
    return colours[index % COUNT_OF(colours)];
}

ChartAxis axis_empty(const char *title)
{
    return (ChartAxis){.low = INFINITY, .high = -INFINITY, .title = title};
}

void axis_include(ChartAxis *axis, double value)
{
    if (isfinite(value)) {
        axis->low = fmin(axis->low, value);
        axis->high = fmax(axis->high, value);
    }
}

void axis_pad(ChartAxis *axis, double below, double above)
{
    if (axis->low > axis->high)
        axis->low = axis->high = 0;
    if (axis->high - axis->low <= 1e-9 * fabs(axis->high) + 1e-12) {
        double reach = axis->whole || axis->high == 0 ? 1 : fabs(axis->high) * 0.01;
        axis->low -= reach;
        axis->high += reach;
    }
    double length = axis->high - axis->low;
    axis->low -= below * length;
    axis->high += above * length;
}

static ChartPoint to_pixels(const Chart *chart, ChartPoint point)
{
    const Box *plot = &chart->plot;
    double across = (point.x - chart->x.low) / (chart->x.high - chart->x.low);
    double up = (point.y - chart->y.low) / (chart->y.high - chart->y.low);
    return (ChartPoint){plot->left + fmax(-10, fmin(across, 10)) * (plot->right - plot->left),
                        plot->bottom - fmax(-10, fmin(up, 10)) * (plot->bottom - plot->top)};
}

static void draw_text(Buffer *out, ChartPoint at, const char *anchor, const char *kind, const char *text)
{
    buffer_printf(out, "<text x=\"%.1f\" y=\"%.1f\" text-anchor=\"%s\" class=\"%s\">", at.x, at.y, anchor, kind);
    markup_append(out, text);
    buffer_puts(out, "</text>\n");
}

static void draw_rule(Buffer *out, ChartPoint from, ChartPoint to, double opacity)
{
    buffer_printf(out, "<path d=\"M%.1f %.1fL%.1f %.1f\" stroke=\"#8a939f\" opacity=\"%g\"/>\n", from.x, from.y, to.x,
                  to.y, opacity);
}

// 1, 2 or 5 times a power of ten, giving no more than `most` intervals.
static double tick_step(const ChartAxis *axis, double most)
{
    double rough = (axis->high - axis->low) / fmax(most, 2), power = pow(10, floor(log10(rough)));
    double step = power * (rough <= power ? 1 : rough <= 2 * power ? 2 : rough <= 5 * power ? 5 : 10);
    return axis->whole ? fmax(step, 1) : step;
}

static void draw_ticks(Chart *chart, bool vertical)
{
    const Box *plot = &chart->plot;
    const ChartAxis *axis = vertical ? &chart->y : &chart->x;
    double step = tick_step(axis, vertical ? (plot->bottom - plot->top) / 32 : (plot->right - plot->left) / 55);
    int decimals = (int)fmax(0, -floor(log10(step) + 1e-9));
    double first = ceil(axis->low / step);
    for (int i = 0; i < 50 && (first + i) * step <= axis->high; i++) {
        double value = (first + i) * step;
        ChartPoint at = to_pixels(chart, (ChartPoint){value, value});
        Figure label = format_fixed(value, decimals, axis->unit ? axis->unit : "");
        if (vertical) {
            draw_rule(chart->out, (ChartPoint){plot->left, at.y}, (ChartPoint){plot->right, at.y}, 0.2);
            draw_text(chart->out, (ChartPoint){plot->left - 8, at.y + 4}, "end", "tick", label.text);
        } else {
            draw_rule(chart->out, (ChartPoint){at.x, plot->bottom}, (ChartPoint){at.x, plot->bottom + 4}, 0.7);
            draw_text(chart->out, (ChartPoint){at.x, plot->bottom + 17}, "middle", "tick", label.text);
        }
    }
}

static void draw_mark(Buffer *out, ChartPoint at, Mark mark, const char *colour)
{
    if (mark == MARK_DOT)
        buffer_printf(out, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"4\" fill=\"%s\"/>", at.x, at.y, colour);
    else if (mark == MARK_CROSS)
        buffer_printf(out, "<path d=\"M%.1f %.1fl6 6m0-6l-6 6\" stroke=\"%s\" stroke-width=\"1.5\"/>", at.x - 3,
                      at.y - 3, colour);
    else
        buffer_printf(out, "<path d=\"M%.1f %.1fh16\" stroke=\"%s\" %s/>", at.x - 8, at.y, colour,
                      mark == MARK_AREA     ? "stroke-width=\"10\" opacity=\".25\""
                      : mark == MARK_DASHES ? "stroke-width=\"1.5\" stroke-dasharray=\"4 3\""
                                            : "stroke-width=\"2.5\"");
}

// Returns its height.
static double draw_legend(Buffer *out, const ChartLayout *layout)
{
    ChartPoint at = {0, LINE_HEIGHT / 2.0};
    for (size_t i = 0; layout->legend && layout->legend[i].label; i++) {
        Buffer label = {0};
        text_append_fitted(&label, layout->legend[i].label, (int)((layout->width - 30) / WIDE_CELL));
        double width = 36 + text_width(buffer_text(&label));
        if (at.x > 0 && at.x + width > layout->width + 8)
            at = (ChartPoint){0, at.y + LINE_HEIGHT};
        draw_mark(out, (ChartPoint){at.x + 10, at.y}, layout->legend[i].mark, layout->legend[i].colour);
        draw_text(out, (ChartPoint){at.x + 22, at.y + 4}, "start", "key", buffer_text(&label));
        at.x += width;
        buffer_free(&label);
    }
    return at.x > 0 ? at.y + LINE_HEIGHT / 2.0 + 6 : 0;
}

// Returns the width that the name takes.
static double append_row_name(Buffer *out, const ChartLayout *layout, size_t row)
{
    text_append_fitted(out, layout->rows[row], (int)(layout->width * 0.5 / WIDE_CELL));
    return text_width(buffer_text(out));
}

static double left_margin(const ChartLayout *layout)
{
    double margin = 56;
    for (size_t i = 0; i < layout->row_count; i++) {
        Buffer name = {0};
        margin = fmax(margin, 12 + append_row_name(&name, layout, i));
        buffer_free(&name);
    }
    return margin;
}

static void draw_frame(Chart *chart, const ChartLayout *layout)
{
    const Box *plot = &chart->plot;
    for (size_t i = 0; i < layout->row_count; i++) {
        Buffer name = {0};
        append_row_name(&name, layout, i);
        double y = to_pixels(chart, (ChartPoint){0, (double)i}).y;
        draw_text(chart->out, (ChartPoint){plot->left - 8, y + 4}, "end", "key", buffer_text(&name));
        buffer_free(&name);
    }
    if (layout->row_count == 0)
        draw_ticks(chart, true);
    draw_ticks(chart, false);
    draw_rule(chart->out, (ChartPoint){plot->left, plot->bottom}, (ChartPoint){plot->right, plot->bottom}, 0.7);
    if (chart->y.title)
        draw_text(chart->out, (ChartPoint){2, plot->top - 11}, "start", "tick", chart->y.title);
    if (chart->x.title)
        draw_text(chart->out, (ChartPoint){(plot->left + plot->right) / 2, plot->bottom + 34}, "middle", "tick",
                  chart->x.title);
}

Chart chart_begin(Buffer *out, const ChartLayout *layout)
{
    Buffer legend = {0};
    double top = draw_legend(&legend, layout), height = layout->height + top;
    buffer_printf(
        out,
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%.0f\" viewBox=\"0 0 %d %.0f\" " CHART_MARK,
        layout->width, height, layout->width, height);
    markup_append(out, layout->title);
    buffer_printf(out, "\">\n<rect class=\"paper\" width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n%s",
                  buffer_text(&legend));
    buffer_free(&legend);

    Chart chart = {.out = out, .x = layout->x, .y = layout->y};
    if (layout->row_count > 0)
        chart.y = (ChartAxis){.low = (double)layout->row_count - 0.5, .high = -0.5};
    chart.plot = (Box){.left = left_margin(layout),
                       .top = top + (chart.y.title ? 24 : 6),
                       .right = layout->width - 22,
                       .bottom = height - 40};
    chart.dotted = xcalloc((size_t)(chart.plot.right / DOT_CELL + 1) * (size_t)(height / DOT_CELL + 1), sizeof(bool));
    draw_frame(&chart, layout);
    return chart;
}

static void take(Chart *chart, Box box)
{
    chart->taken = array_grow(chart->taken, chart->taken_count, sizeof *chart->taken);
    chart->taken[chart->taken_count++] = box;
}

// An inner <svg> clips to the plot, and unlike a clip path needs no id that is unique in the page.
static void begin_clipped_path(const Chart *chart)
{
    const Box *plot = &chart->plot;
    double width = plot->right - plot->left, height = plot->bottom - plot->top;
    buffer_printf(chart->out, "<svg x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\" ", plot->left, plot->top,
                  width, height);
    buffer_printf(chart->out, "viewBox=\"%.1f %.1f %.1f %.1f\"><path d=\"", plot->left, plot->top, width, height);
}

void chart_line(Chart *chart, const ChartPoint *points, size_t count, Stroke stroke)
{
    begin_clipped_path(chart);
    for (size_t i = 0; i < count; i++) {
        ChartPoint at = to_pixels(chart, points[i]);
        if (i == 0 || !stroke.stepped) {
            buffer_printf(chart->out, "%c%.1f %.1f", i ? 'L' : 'M', at.x, at.y);
            continue;
        }
        ChartPoint from = to_pixels(chart, points[i - 1]);
        buffer_printf(chart->out, "H%.1fV%.1f", at.x, at.y);
        take(chart, (Box){from.x, from.y - 1, at.x, from.y + 1});
        take(chart, (Box){at.x - 1, fmin(from.y, at.y), at.x + 1, fmax(from.y, at.y)});
    }
    buffer_printf(chart->out,
                  "\" fill=\"none\" stroke=\"%s\" stroke-width=\"%g\" stroke-linejoin=\"round\" "
                  "opacity=\"%g\"%s/></svg>\n",
                  stroke.colour, stroke.width, stroke.opacity > 0 ? stroke.opacity : 1,
                  stroke.dashed ? " stroke-dasharray=\"4 3\"" : "");
}

void chart_band(Chart *chart, const ChartPoint *points, size_t count, double reach, const char *colour)
{
    begin_clipped_path(chart);
    for (size_t i = 0; i + 1 < count; i++) {
        ChartPoint from = to_pixels(chart, (ChartPoint){points[i].x, points[i].y + reach});
        ChartPoint to = to_pixels(chart, (ChartPoint){points[i + 1].x, points[i].y - reach});
        buffer_printf(chart->out, "M%.1f %.1fH%.1fV%.1fH%.1fz", from.x, from.y, to.x, to.y, from.x);
    }
    buffer_printf(chart->out, "\" class=\"band\" fill=\"%s\" opacity=\".16\"/></svg>\n", colour);
}

// `at` lies within the plot.
static bool *dot_cell(const Chart *chart, ChartPoint at)
{
    size_t columns = (size_t)(chart->plot.right / DOT_CELL + 1);
    return &chart->dotted[(size_t)(at.y / DOT_CELL) * columns + (size_t)(at.x / DOT_CELL)];
}

void chart_marker(Chart *chart, ChartPoint point, ChartMarker marker)
{
    Buffer *out = chart->out;
    ChartPoint at = to_pixels(chart, point);
    bool above = at.y < chart->plot.top - 0.5;
    at = (ChartPoint){fmax(chart->plot.left, fmin(at.x, chart->plot.right)),
                      fmax(chart->plot.top, fmin(at.y, chart->plot.bottom))};
    if (marker.large)
        take(chart, (Box){at.x - 4, at.y - 4, at.x + 4, at.y + 4});
    else if (*dot_cell(chart, at))
        return;
    else
        *dot_cell(chart, at) = true;
    buffer_puts(out, "<g>");
    if (marker.tooltip) {
        buffer_puts(out, "<title>");
        markup_append(out, marker.tooltip);
        buffer_puts(out, "</title>");
    }
    if (above)
        buffer_printf(out, "<path d=\"M%.1f %.1fl4 7h-8z\" fill=\"%s\"/>", at.x, at.y - 4, marker.colour);
    else if (marker.large || marker.mark == MARK_CROSS)
        draw_mark(out, at, marker.mark, marker.colour);
    else
        buffer_printf(out, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"2.8\" fill=\"%s\" opacity=\".7\"/>", at.x, at.y,
                      marker.colour);
    buffer_puts(out, "</g>\n");
}

void chart_bar(Chart *chart, double from, ChartPoint point, const char *colour)
{
    ChartPoint start = to_pixels(chart, (ChartPoint){from, point.y}), end = to_pixels(chart, point);
    Box box = {fmin(start.x, end.x), end.y - 7, fmax(start.x, end.x) + 1, end.y + 7};
    buffer_printf(chart->out, "<rect x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"14\" rx=\"2\" fill=\"%s\"/>\n",
                  box.left, box.top, box.right - box.left, colour);
    take(chart, box);
}

static bool is_free(const Chart *chart, Box box)
{
    const Box *plot = &chart->plot;
    if (box.left < plot->left || box.right > plot->right + 14 || box.top < plot->top || box.bottom > plot->bottom)
        return false;
    for (const Box *other = chart->taken; other < chart->taken + chart->taken_count; other++)
        if (box.left < other->right && other->left < box.right && box.top < other->bottom && other->top < box.bottom)
            return false;
    return true;
}

static bool covers_dots(const Chart *chart, Box box)
{
    for (int y = (int)box.top; y <= box.bottom; y += DOT_CELL)
        for (int x = (int)box.left; x <= fmin(box.right, chart->plot.right); x += DOT_CELL)
            if (*dot_cell(chart, (ChartPoint){x, y}))
                return true;
    return false;
}

static void draw_label(Chart *chart, ChartPoint at, Box box, const char *text)
{
    bool leftwards = box.left < at.x;
    ChartPoint edge = {leftwards ? box.right : box.left, (box.top + box.bottom) / 2};
    if (fabs(edge.y - at.y) > 1) {
        buffer_printf(chart->out, "<path d=\"M%.1f %.1fV%.1fH%.1f\" fill=\"none\" stroke=\"#8a939f\"/>", at.x,
                      at.y + copysign(5, edge.y - at.y), edge.y, edge.x + (leftwards ? 2 : -2));
        take(chart, (Box){at.x - 1, fmin(at.y, edge.y), at.x + 1, fmax(at.y, edge.y)});
    }
    draw_text(chart->out, (ChartPoint){edge.x, edge.y + 4}, leftwards ? "end" : "start", "label", text);
    take(chart, box);
}

bool chart_label(Chart *chart, ChartPoint point, const char *text, int cells)
{
    // Nothing lies under and to the left of a best-so-far line, so those places come first.
    static const ChartPoint places[] = {{-1, 0}, {-1, 16}, {-1, 32}, {1, -16}, {-1, 48}, {1, -32},
                                        {1, 0},  {-1, 64}, {1, 16},  {1, -48}, {1, 32},  {-1, -16}};
    Buffer fitted = {0};
    text_append_fitted(&fitted, text, cells);
    double width = text_width(buffer_text(&fitted));
    ChartPoint at = to_pixels(chart, point);
    bool placed = false;
    // Small dots are spared in the first round.
    for (size_t turn = 0; turn < 2 * COUNT_OF(places) && !placed; turn++) {
        size_t i = turn % COUNT_OF(places);
        double left = places[i].x < 0 ? at.x - 9 - width : at.x + 9, middle = at.y + places[i].y;
        Box box = {left, middle - 7, left + width, middle + 7};
        Box leader = {at.x - 1, fmin(at.y + 10, middle), at.x + 1, fmax(at.y - 10, middle)};
        // A label just above a keep is beside the line's own drop, and its leader runs along that.
        placed = is_free(chart, box) && (fabs(places[i].y) <= 16 || is_free(chart, leader)) &&
                 (turn != i || !covers_dots(chart, box));
        if (placed)
            draw_label(chart, at, box, buffer_text(&fitted));
    }
    buffer_free(&fitted);
    return placed;
}

void chart_end(Chart *chart)
{
    buffer_puts(chart->out, "</svg>\n");
    free(chart->taken);
    free(chart->dotted);
    *chart = (Chart){0};
}
