#include "report/terminal/screen.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "report/night/format.h"

#include <curses.h>
#include <langinfo.h>
#include <locale.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <termcap.h>
#include <unistd.h>

static struct {
    SCREEN *terminal;
    bool unicode, colour;
} screen;

static volatile sig_atomic_t asked_to_end;

Area area_take_rows(Area *area, int rows)
{
    Area piece = *area;
    piece.rows = rows < 0 ? 0 : MIN(rows, area->rows);
    area->top += piece.rows;
    area->rows -= piece.rows;
    return piece;
}

Area area_take_columns(Area *area, int columns)
{
    Area piece = *area;
    piece.columns = columns < 0 ? 0 : MIN(columns, area->columns);
    area->left += piece.columns;
    area->columns -= piece.columns;
    return piece;
}

static void note_signal(int number)
{
    asked_to_end = number;
}

int screen_check(Error *err)
{
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return fail(err, "the dashboard needs a terminal: use `ssh -t`, or `autoresearch status --watch`");
    if (env_text("TERM") && strcmp(env_text("TERM"), "dumb") == 0)
        return fail(err, "TERM is 'dumb', which cannot move the cursor; use `autoresearch status --watch`");
    return 0;
}

int screen_open(bool ascii, Error *err)
{
    if (screen_check(err) < 0)
        return -1;
    screen.unicode = !ascii && setlocale(LC_CTYPE, "") && strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
    const int endings[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        sigaction(endings[i], &(struct sigaction){.sa_handler = note_signal}, NULL);
    // A server often has no description of the terminal at the other end of ssh.
    const char *kinds[] = {env_text("TERM"), "xterm", "vt100"};
    for (size_t i = 0; i < COUNT_OF(kinds) && !screen.terminal; i++)
        if (kinds[i] && tgetent(NULL, kinds[i]) == 1) // a newterm that fails leaks
            screen.terminal = newterm(kinds[i], stdout, stdin);
    if (!screen.terminal)
        return fail(err, "no description of this terminal, xterm or vt100 is installed; install ncurses-base");
    cbreak();
    noecho();
    curs_set(0);
    keypad(stdscr, true);
    nodelay(stdscr, true);
    set_escdelay(100);
    screen.colour = !env_text("NO_COLOR") && has_colors() && start_color() == OK && use_default_colors() == OK;
    if (screen.colour) {
        init_pair(TONE_GOOD, COLOR_GREEN, -1);
        init_pair(TONE_BAD, COLOR_RED, -1);
        init_pair(TONE_WARN, COLOR_YELLOW, -1);
        init_pair(TONE_ACCENT, COLOR_CYAN, -1);
    }
    return 0;
}

void screen_close(void)
{
    endwin();
    delscreen(screen.terminal);
    screen.terminal = NULL;
}

Area screen_begin(void)
{
    erase();
    return (Area){0, 0, LINES, COLS};
}

static int read_key(void)
{
    static const int keys[][2] = {
        {ERR, PRESS_NONE},          {KEY_RESIZE, 0},
        {KEY_UP, PRESS_UP},         {KEY_DOWN, PRESS_DOWN},
        {KEY_PPAGE, PRESS_PAGE_UP}, {KEY_NPAGE, PRESS_PAGE_DOWN},
        {KEY_HOME, PRESS_HOME},     {KEY_END, PRESS_END},
        {KEY_ENTER, '\n'},          {'\r', '\n'},
    };
    int key = getch();
    if (key == '\f')
        clearok(curscr, true);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (keys[i][0] == key)
            return keys[i][1];
    return key;
}

int screen_show(double seconds)
{
    refresh();
    int key = read_key();
    if (key == PRESS_NONE && !asked_to_end) {
        struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
        if (poll(&input, 1, (int)ceil(1000 * fmax(seconds, 0))) > 0 && input.revents & (POLLHUP | POLLERR | POLLNVAL))
            return PRESS_GONE;
        key = read_key();
    }
    return asked_to_end ? PRESS_GONE : key == 0 ? PRESS_NONE : key;
}

static void set_tone(Tone tone)
{
    static const attr_t styles[] = {[TONE_FAINT] = A_DIM, [TONE_STRONG] = A_BOLD, [TONE_BAR] = A_REVERSE};
    bool coloured = tone >= TONE_GOOD && tone <= TONE_ACCENT;
    attr_set(styles[tone], (short)(coloured && screen.colour ? tone : 0), NULL);
}

// Each character beyond ASCII becomes as many question marks as it takes cells.
static void append_ascii(Buffer *out, const char *text)
{
    while (*text) {
        uint32_t code = 0;
        char character[5] = "";
        int length = utf8_decode(&code, text, strnlen(text, 4));
        memcpy(character, text, (size_t)length);
        buffer_append(out, length == 1 ? text : "??", (size_t)text_cells(character));
        text += length;
    }
}

void screen_print(Area *line, Tone tone, const char *format, ...)
{
    if (line->rows <= 0 || line->columns <= 0)
        return;
    char text[4096];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    Buffer fitted = {0}, ascii = {0};
    Area place = area_take_columns(line, text_append_fitted(&fitted, text, line->columns));
    if (!screen.unicode)
        append_ascii(&ascii, buffer_text(&fitted));
    set_tone(tone);
    mvaddstr(place.top, place.left, buffer_text(screen.unicode ? &fitted : &ascii));
    buffer_free(&fitted);
    buffer_free(&ascii);
}

static void repeat(Area *line, int cells, Tone tone, const char *unicode, const char *ascii)
{
    Area place = area_take_columns(line, cells);
    set_tone(tone);
    for (int i = 0; place.rows > 0 && i < place.columns; i++)
        mvaddstr(place.top, place.left + i, screen.unicode ? unicode : ascii);
}

void screen_fill(Area line, Tone tone)
{
    repeat(&line, line.columns, tone, " ", " ");
}

void screen_heading(Area *area, const char *format, ...)
{
    char title[512];
    va_list args;
    va_start(args, format);
    vsnprintf(title, sizeof title, format, args);
    va_end(args);
    Area line = area_take_rows(area, 1);
    screen_print(&line, TONE_STRONG, "%s ", title);
    repeat(&line, line.columns, TONE_FAINT, "\u2500", "-");
}

void screen_meter(Area *line, int cells, double part, Tone tone)
{
    int filled = (int)lround(cells * fmin(fmax(part, 0), 1));
    repeat(line, filled, tone, "\u2588", "#");
    repeat(line, cells - filled, TONE_FAINT, "\u2591", ".");
}

// A Braille character is a block of dots, two across and four down.
enum { DOTS_ACROSS = 2, DOTS_DOWN = 4 };

typedef struct {
    unsigned char dots;
    const Trace *trace;
} PlotCell;

typedef struct {
    Area area;
    ChartAxis x, y;
    PlotCell *cells;
} Plot;

static ChartPoint to_dots(const Plot *plot, ChartPoint point)
{
    double across = (point.x - plot->x.low) / (plot->x.high - plot->x.low);
    double down = (plot->y.high - point.y) / (plot->y.high - plot->y.low);
    return (ChartPoint){fmin(fmax(across, 0), 1) * (plot->area.columns * DOTS_ACROSS - 1),
                        fmin(fmax(down, -20), 20) * (plot->area.rows * DOTS_DOWN - 1)};
}

static void set_dot(Plot *plot, const Trace *trace, int x, int y)
{
    static const unsigned char bits[DOTS_DOWN][DOTS_ACROSS] = {{1, 8}, {2, 16}, {4, 32}, {64, 128}};
    if (y < 0 || y >= plot->area.rows * DOTS_DOWN || (trace->dotted && screen.unicode && x % 2))
        return;
    PlotCell *cell = &plot->cells[y / DOTS_DOWN * plot->area.columns + x / DOTS_ACROSS];
    *cell = (PlotCell){(cell->trace == trace ? cell->dots : 0) | bits[y % DOTS_DOWN][x % DOTS_ACROSS], trace};
}

static void draw_segment(Plot *plot, const Trace *trace, ChartPoint from, ChartPoint to)
{
    int steps = (int)ceil(fmax(fmax(fabs(to.x - from.x), fabs(to.y - from.y)), 1));
    for (int i = 0; i <= steps; i++)
        set_dot(plot, trace, (int)lround(from.x + (to.x - from.x) * i / steps),
                (int)lround(from.y + (to.y - from.y) * i / steps));
}

static void draw_cell(Area place, PlotCell cell)
{
    // U+2800 plus the dots, in UTF-8.
    char braille[] = {'\xe2', (char)(0xa0 | cell.dots >> 6), (char)(0x80 | (cell.dots & 0x3f)), '\0'};
    repeat(&place, 1, cell.trace->tone, braille, cell.trace->dotted ? "." : "*");
}

static void draw_scale(Area area, ChartAxis y)
{
    int decimals = (int)fmin(5, fmax(2, 1 - floor(log10(y.high - y.low))));
    for (int row = 0; row < area.rows; row++) {
        Area line = {area.top + row, area.left, 1, area.columns};
        double value = y.high - (y.high - y.low) * (row + 0.5) / area.rows;
        bool labelled = (area.rows - 1 - row) % 3 == 0;
        screen_print(&line, TONE_FAINT, "%*.*s", area.columns - 1, area.columns - 1,
                     labelled ? format_fixed(value, decimals, "").text : "");
        repeat(&line, 1, TONE_FAINT, labelled ? "\u2524" : "\u2502", labelled ? "+" : "|");
    }
}

void screen_plot(Area area, ChartAxis x, ChartAxis y, const Trace *traces, size_t count)
{
    if (area.rows < 2 || area.columns < 16)
        return;
    draw_scale(area_take_columns(&area, y.high - y.low < 0.1 ? 7 : 6), y);
    Plot plot = {area, x, y, xcalloc((size_t)area.rows * (size_t)area.columns, sizeof(PlotCell))};
    for (const Trace *trace = traces; trace < traces + count; trace++) {
        for (size_t i = 0; i < trace->count; i++) {
            ChartPoint from = to_dots(&plot, trace->points[i ? i - 1 : 0]), to = to_dots(&plot, trace->points[i]);
            ChartPoint corner = trace->stepped ? (ChartPoint){to.x, from.y} : to;
            draw_segment(&plot, trace, from, corner);
            draw_segment(&plot, trace, corner, to);
        }
    }
    for (int i = 0; i < area.rows * area.columns; i++)
        if (plot.cells[i].trace)
            draw_cell((Area){area.top + i / area.columns, area.left + i % area.columns, 1, 1}, plot.cells[i]);
    free(plot.cells);
}

void screen_key(Area *line, Trace trace, const char *name)
{
    repeat(line, 3, trace.tone, trace.dotted ? "\u2802" : "\u2812", trace.dotted ? "." : "*");
    screen_print(line, TONE_FAINT, " %s  ", name);
}

size_t screen_wrap(const char *text, int cells)
{
    size_t line = strcspn(text, "\n"), size = text_bytes_fitting(text, line, cells);
    if (size == line)
        return size;
    for (size_t at = size; at > size / 2; at--)
        if (text[at - 1] == ' ')
            return at;
    return size ? size : 1;
}
