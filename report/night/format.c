#include "report/night/format.h"

#include "base/text.h"

#include <locale.h>
#include <math.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <wchar.h>

static Figure figure(double value, const char *format, ...) PRINTF_LIKE(2);
static Figure figure(double value, const char *format, ...)
{
    Figure out = {"-"};
    va_list args;
    va_start(args, format);
    if (isfinite(value))
        vsnprintf(out.text, sizeof out.text, format, args);
    va_end(args);
    return out;
}

Figure format_fixed(double value, int decimals, const char *unit)
{
    return figure(value, "%.*f%s", decimals, value, unit);
}

Figure format_score(double val_bpb)
{
    return format_fixed(val_bpb, 6, "");
}

Figure format_change(double difference)
{
    return figure(difference, "%+.6f", difference);
}

Figure format_count(double count)
{
    if (count >= 999.5e6)
        return format_fixed(count / 1e9, 2, "G");
    if (count >= 999.95e3)
        return format_fixed(count / 1e6, 2, "M");
    return count >= 1e4 ? format_fixed(count / 1e3, 1, "k") : format_fixed(count, 0, "");
}

Figure format_duration(double seconds)
{
    double whole = round(seconds), minutes = round(seconds / 60);
    if (whole >= 3600)
        return figure(seconds, "%.0f h %.0f min", floor(minutes / 60), fmod(minutes, 60));
    if (whole >= 60)
        return figure(seconds, "%.0f min %.0f s", floor(whole / 60), fmod(whole, 60));
    return format_fixed(seconds, seconds < 9.95 ? 1 : 0, " s");
}

Figure format_memory(double gigabytes)
{
    return gigabytes < 1 ? format_fixed(gigabytes * 1024, 0, " MB") : format_fixed(gigabytes, 1, " GB");
}

Figure format_dollars(double dollars)
{
    return figure(dollars, "$%.*f", dollars > 0 && dollars < 0.01 ? 4 : 2, dollars);
}

Figure format_time(double since_1970, const char *pattern)
{
    Figure out = {"-"};
    if (since_1970 > 0 && since_1970 < 1e11) {
        time_t seconds = (time_t)since_1970;
        struct tm local;
        strftime(out.text, sizeof out.text, pattern, localtime_r(&seconds, &local));
    }
    return out;
}

static locale_t utf8_locale;

static void load_utf8_locale(void)
{
    utf8_locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
}

// wcwidth knows only the characters of the current locale, which is "C" in most of the program.
static int character_cells(uint32_t code)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (code < 0x300)
        return 1;
    pthread_once(&once, load_utf8_locale);
    locale_t before = uselocale(utf8_locale);
    int cells = wcwidth((wchar_t)code);
    uselocale(before);
    return cells < 0 ? 1 : cells;
}

// The bytes at the start of `text` that fit in *cells, which becomes the cells that they take.
static size_t fitting_bytes(const char *text, size_t size, int *cells)
{
    size_t at = 0;
    int used = 0;
    while (at < size) {
        uint32_t code = 0;
        int length = utf8_decode(&code, text + at, size - at), wide = character_cells(code);
        if (used + wide > *cells)
            break;
        used += wide;
        at += length ? (size_t)length : 1;
    }
    *cells = used;
    return at;
}

int text_cells(const char *text)
{
    int cells = INT32_MAX - 2;
    fitting_bytes(text, strlen(text), &cells);
    return cells;
}

size_t text_bytes_fitting(const char *text, size_t size, int cells)
{
    return fitting_bytes(text, size, &cells);
}

int text_append_fitted(Buffer *out, const char *text, int cells)
{
    size_t start = out->size;
    text_append_printable(out, text, false);
    int used = cells;
    if (start + fitting_bytes(buffer_text(out) + start, out->size - start, &used) == out->size)
        return used;
    int dots = cells >= 6 ? 3 : 0;
    used = cells - dots;
    buffer_resize(out, start + fitting_bytes(out->data + start, out->size - start, &used));
    buffer_append(out, "...", (size_t)dots);
    return used + dots;
}

void markup_append(Buffer *out, const char *text)
{
    Buffer safe = {0};
    text_append_printable(&safe, text, true);
    for (const char *at = buffer_text(&safe); *at; at++) {
        size_t plain = strcspn(at, "<>&\"'\xef");
        buffer_append(out, at, plain);
        at += plain;
        if (!*at)
            break;
        if (*at != '\xef') {
            buffer_printf(out, "&#%d;", *at);
            continue;
        }
        // XML forbids U+FFFE and U+FFFF.
        bool forbidden = at[1] == '\xbf' && (unsigned char)at[2] >= 0xbe;
        buffer_append(out, forbidden ? "\xef\xbf\xbd" : at, 3);
        at += 2;
    }
    buffer_free(&safe);
}
