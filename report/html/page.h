// One HTML file that needs no other, and a copy of each of its charts as an SVG file beside it.
#pragma once

#include "base/buffer.h"

#include <stdbool.h>

typedef struct {
    const char *name;
    char *svg; // NULL if there was nothing to draw
} PageChart;

typedef struct {
    Buffer html;
    PageChart *charts;
    size_t chart_count;
} Page;

typedef struct {
    const char *name;    // ends its file's name; it must outlive the page
    const char *title;   // markup
    const char *caption; // markup
    bool wide;           // or half the page
    // Appends an SVG chart that is `width` pixels wide, or nothing if there is nothing to draw.
    void (*draw)(Buffer *out, const void *data, int width);
    const void *data;
} PageFigure;

Page page_begin(const char *title);
// Appends markup. The format takes only %s, whose text is escaped, and %d.
void page_add(Page *page, const char *format, ...) PRINTF_LIKE(2);
// Adds nothing if there is nothing to draw.
void page_add_figure(Page *page, PageFigure figure);
// Opens a table whose columns sort. `headings` is "a|b|c"; one that starts with '#' is a column of numbers.
void page_begin_table(Page *page, const char *id, const char *headings);
// A cell that shows `text` and sorts by `value`, which may be NAN.
void page_add_number(Page *page, double value, const char *text);
void page_end_table(Page *page);
// Writes the files, NAME.html and NAME-CHART.svg, and releases the page, also on failure. Only files that this program
// wrote are replaced.
int page_finish(Page *page, const char *path, Error *err);
