// Draws one SVG chart, which stands alone as a file and also fits inside a page. Positions are in the data's units.
// All text is escaped here.
#pragma once

#include "base/buffer.h"

#include <stdbool.h>

// Every chart's opening tag ends with this and its title, by which a file is known for one of ours.
#define CHART_MARK "role=\"img\" font-family=\"system-ui,sans-serif\" font-size=\"12\" fill=\"#4a5361\" aria-label=\""

// These read on a light and on a dark page, and with the common kinds of colour blindness.
#define COLOUR_KEEP "#0f9d76"
#define COLOUR_BASELINE "#4c7fe0"
#define COLOUR_MUTED "#9aa3b0"
#define COLOUR_CRASH "#e0603a"
const char *series_colour(size_t index);

typedef struct {
    double x, y;
} ChartPoint;

typedef struct {
    double low, high;
    const char *title, *unit; // either may be NULL
    bool whole;               // ticks only at whole numbers
} ChartAxis;

// An axis starts empty, grows to hold each value (NAN is passed over), and is then given a margin on both sides.
ChartAxis axis_empty(const char *title);
void axis_include(ChartAxis *axis, double value);
void axis_pad(ChartAxis *axis, double below, double above); // as parts of its length

typedef enum { MARK_DOT, MARK_CROSS, MARK_LINE, MARK_DASHES, MARK_AREA } Mark;

typedef struct {
    const char *label, *colour;
    Mark mark;
} LegendEntry;

typedef struct {
    const char *title; // for screen readers and file viewers
    int width, height; // in pixels; the legend's rows come on top of the height
    ChartAxis x, y;
    const LegendEntry *legend; // NULL, or ends with an entry that has no label
    // Instead of a y axis: names for the rows at y = 0, 1, ..., from the top.
    const char *const *rows;
    size_t row_count;
} ChartLayout;

typedef struct {
    double left, top, right, bottom;
} Box;

typedef struct {
    Buffer *out;
    ChartAxis x, y;
    Box plot;
    Box *taken; // by labels, bars, large dots and stepped lines
    size_t taken_count;
    bool *dotted; // cells that already hold a small dot
} Chart;

typedef struct {
    const char *colour;
    double width, opacity; // 0 opacity means opaque
    bool dashed, stepped;
} Stroke;

typedef struct {
    const char *colour, *tooltip; // the tooltip may be NULL
    Mark mark;                    // MARK_DOT or MARK_CROSS
    bool large;                   // small ones that fall on each other are drawn once
} ChartMarker;

Chart chart_begin(Buffer *out, const ChartLayout *layout);
void chart_line(Chart *chart, const ChartPoint *points, size_t count, Stroke stroke);
// Shades `reach` above and below the stepped line through the points.
void chart_band(Chart *chart, const ChartPoint *points, size_t count, double reach, const char *colour);
// A point above the chart is drawn as an arrow at the top edge.
void chart_marker(Chart *chart, ChartPoint point, ChartMarker marker);
// A bar in a named row, from x = `from` to point.x.
void chart_bar(Chart *chart, double from, ChartPoint point, const char *colour);
// Writes at most `cells` characters beside a point where they cover no other label. False if there is no such place.
bool chart_label(Chart *chart, ChartPoint point, const char *text, int cells);
void chart_end(Chart *chart);
