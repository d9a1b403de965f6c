#include "report/html/page.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/progress.h"
#include "base/text.h"
#include "report/html/chart.h"
#include "report/night/format.h"

#include <assert.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define GENERATOR "<meta name=\"generator\" content=\"autoresearch "

extern const char page_style[], page_script[]; // page.css and page.js

// A chart's text would be too small if it were scaled to a phone, so each is drawn again at that width.
enum { WIDE_PIXELS = 1040, HALF_PIXELS = 490, TABLET_PIXELS = 660, PHONE_PIXELS = 350 };

Page page_begin(const char *title)
{
    Page page = {0};
    page_add(&page,
             "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n" GENERATOR AUTORESEARCH_VERSION
             "\">\n<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
             "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'; "
             "script-src 'unsafe-inline'\">\n<title>%s</title>\n",
             title);
    buffer_printf(&page.html, "<style>\n%s</style>\n</head>\n<body>\n<main>\n", page_style);
    return page;
}

void page_add(Page *page, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    for (const char *mark; (mark = strchr(format, '%')); format = mark + 2) {
        buffer_append(&page->html, format, (size_t)(mark - format));
        assert(mark[1] && strchr("sd%", mark[1]));
        if (mark[1] == 's')
            markup_append(&page->html, va_arg(args, const char *));
        else if (mark[1] == 'd')
            buffer_printf(&page->html, "%d", va_arg(args, int));
        else
            buffer_putc(&page->html, '%');
    }
    va_end(args);
    buffer_puts(&page->html, format);
}

static void add_drawing(Page *page, const PageFigure *figure, const char *screens, int width)
{
    page_add(page, "<div class=\"%s\">", screens);
    figure->draw(&page->html, figure->data, width);
    page_add(page, "</div>");
}

void page_add_figure(Page *page, PageFigure figure)
{
    Buffer svg = {0};
    figure.draw(&svg, figure.data, figure.wide ? WIDE_PIXELS : HALF_PIXELS);
    page->charts = array_grow(page->charts, page->chart_count, sizeof *page->charts);
    page->charts[page->chart_count++] = (PageChart){figure.name, svg.data};
    if (!svg.data)
        return;
    buffer_printf(&page->html,
                  "<figure id=\"%s\" class=\"card %s\"><h2>%s</h2><figcaption>%s</figcaption>\n"
                  "<div class=\"desktop\">%s</div>",
                  figure.name, figure.wide ? "wide" : "half", figure.title, figure.caption, svg.data);
    add_drawing(page, &figure, "tablet", TABLET_PIXELS);
    add_drawing(page, &figure, "phone", PHONE_PIXELS);
    page_add(page, "</figure>\n");
}

void page_begin_table(Page *page, const char *id, const char *headings)
{
    page_add(page, "<div class=\"scroll\"><table id=\"%s\" class=\"sortable\"><thead><tr>", id);
    while (*headings) {
        bool numeric = *headings == '#';
        char *heading = xformat("%.*s", (int)strcspn(headings, "|") - numeric, headings + numeric);
        page_add(page, numeric ? "<th class=\"n\"><button>%s</button></th>" : "<th><button>%s</button></th>", heading);
        free(heading);
        headings += strcspn(headings, "|");
        headings += *headings == '|';
    }
    page_add(page, "</tr></thead><tbody>\n");
}

void page_add_number(Page *page, double value, const char *text)
{
    if (isfinite(value))
        buffer_printf(&page->html, "<td class=\"n\" data-v=\"%.9g\">", value);
    else
        page_add(page, "<td class=\"n\" data-v=\"\">");
    page_add(page, "%s</td>", text);
}

void page_end_table(Page *page)
{
    page_add(page, "</tbody></table></div>\n");
}

// True if nothing would be lost: there is no such file, or it is empty, or it begins as ours do.
static bool is_replaceable(const char *path, const char *mark)
{
    enum { MARK_WITHIN = 300 };
    struct stat info;
    Mapping old = {0};
    Error ignored;
    if (lstat(path, &info) < 0)
        return true;
    if (!S_ISREG(info.st_mode) || file_map(&old, path, &ignored) < 0)
        return false;
    bool ours = old.size == 0 || memmem(old.data, old.size < MARK_WITHIN ? old.size : MARK_WITHIN, mark, strlen(mark));
    file_unmap(&old);
    return ours;
}

// A chart that is no longer drawn goes, so that no earlier one passes for this page's.
static int write_chart(const PageChart *chart, const char *path, Error *err)
{
    if (is_replaceable(path, CHART_MARK))
        return chart->svg ? file_replace(path, chart->svg, strlen(chart->svg), 0644, err) : path_remove(path, err);
    if (chart->svg)
        progress_note("%s is not one of this program's charts, so it was left alone", path);
    return 0;
}

static int write_files(const Page *page, const char *path, Error *err)
{
    if (!is_replaceable(path, GENERATOR))
        return fail(err, "%s is not a report, so it was left alone; give --output another name", path);
    char *dir = path_parent(path);
    int stem = (int)(strlen(path) - (text_ends_with(path, ".html") ? strlen(".html") : 0));
    int status = dir_make(dir, err) < 0 ? -1 : file_replace(path, page->html.data, page->html.size, 0644, err);
    for (size_t i = 0; status == 0 && i < page->chart_count; i++) {
        char *chart_path = xformat("%.*s-%s.svg", stem, path, page->charts[i].name);
        status = write_chart(&page->charts[i], chart_path, err);
        free(chart_path);
    }
    free(dir);
    return status;
}

int page_finish(Page *page, const char *path, Error *err)
{
    page_add(page,
             "<footer>Written by autoresearch " AUTORESEARCH_VERSION " on %s. val_bpb is the validation loss in bits "
             "per byte; lower is better.</footer>\n</main>\n",
             format_time(clock_wall(), "%Y-%m-%d at %H:%M %Z").text);
    buffer_printf(&page->html, "<script>\n%s</script>\n</body>\n</html>\n", page_script);
    int status = write_files(page, path, err);
    for (size_t i = 0; i < page->chart_count; i++)
        free(page->charts[i].svg);
    free(page->charts);
    buffer_free(&page->html);
    *page = (Page){0};
    return status;
}
