// Drawing on the terminal with ncurses, with or without colour and UTF-8. Nothing is drawn outside the given area,
// and any text is made safe here. One screen is open at a time.
#pragma once

#include "report/html/chart.h"

typedef struct {
    int top, left, rows, columns;
} Area;

// Each cuts a piece off the area and returns it; the piece is smaller than asked if the area is.
Area area_take_rows(Area *area, int rows);
Area area_take_columns(Area *area, int columns);

typedef enum { TONE_PLAIN, TONE_FAINT, TONE_STRONG, TONE_GOOD, TONE_BAD, TONE_WARN, TONE_ACCENT, TONE_BAR } Tone;

// Keys that are not characters.
enum {
    PRESS_NONE = -1, // the wait is over, or the size has changed
    PRESS_GONE = -2, // the terminal closed, or a signal asks to end
    PRESS_UP = -3,
    PRESS_DOWN = -4,
    PRESS_PAGE_UP = -5,
    PRESS_PAGE_DOWN = -6,
    PRESS_HOME = -7,
    PRESS_END = -8,
};

// Fails unless standard input and output are a terminal that can move its cursor.
int screen_check(Error *err);
int screen_open(bool ascii, Error *err);
void screen_close(void);
// Starts an empty frame, and returns the whole screen.
Area screen_begin(void);
// Shows the frame, and waits up to `seconds` for a key.
int screen_show(double seconds);

// Writes at the start of the area's first row, and moves the area's left edge past it.
void screen_print(Area *line, Tone tone, const char *format, ...) PRINTF_LIKE(3);
void screen_fill(Area line, Tone tone);
// Takes the area's first row for a heading and a rule.
void screen_heading(Area *area, const char *format, ...) PRINTF_LIKE(2);
// Like screen_print: a bar of `cells` cells, of which `part` is filled.
void screen_meter(Area *line, int cells, double part, Tone tone);

typedef struct {
    const ChartPoint *points;
    size_t count;
    Tone tone;
    bool dotted, stepped;
} Trace;
// Later traces are drawn over earlier ones. The y axis is labelled on the left.
void screen_plot(Area area, ChartAxis x, ChartAxis y, const Trace *traces, size_t count);
// Like screen_print: a sample of a trace's line and its name.
void screen_key(Area *line, Trace trace, const char *name);

// How many bytes of the text's first line fit in `cells`, breaking after a space if there is one.
size_t screen_wrap(const char *text, int cells);
