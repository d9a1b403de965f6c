// Reads and rewrites the settings in config.h's text.
#include "plan/source.h"

#include "base/memory.h"
#include "base/text.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SETTINGS = 512 };
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

static char *trim(char *text)
{
    text += strspn(text, " \t");
    for (size_t end = strlen(text); end && isspace((unsigned char)text[end - 1]);)
        text[--end] = '\0';
    return text;
}

static bool is_written_whole(const char *number)
{
    return !strpbrk(number, ".eE");
}

// A decimal literal that C reads as people do: 010 is not one.
static bool read_number(double *out, const char *text)
{
    const char *digits = text + (*text == '-' || *text == '+');
    size_t length = strspn(text, "0123456789+-.eE");
    if (is_written_whole(text) ? text[length] || (digits[0] == '0' && digits[1])
                               : text[length] && strcmp(text + length, "f") != 0)
        return false;
    char *bare = xformat("%.*s", (int)length, text);
    bool valid = text_to_double(out, bare);
    free(bare);
    return valid;
}

// Nothing that could end a string literal, start an escape or a trigraph, or steer a terminal.
static bool is_plain_text(const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (text[i] < ' ' || text[i] > '~' || strchr("\"\\?", text[i]))
            return false;
    return true;
}

static bool read_value(ValueKind *kind, double *number, const char *text)
{
    size_t length = strlen(text);
    *kind = text[0] == '"' ? VALUE_STRING : strcmp(text, "AUTO") == 0 ? VALUE_AUTO : VALUE_NUMBER;
    if (length >= SETTING_TEXT_BYTES)
        return false;
    if (*kind == VALUE_STRING)
        return length >= 2 && text[length - 1] == '"' && is_plain_text(text + 1, length - 2);
    return *kind == VALUE_AUTO || read_number(number, text);
}

static int read_choices(Setting *setting, char *text, Error *err)
{
    setting->range = RANGE_CHOICES;
    for (char *item; (item = strsep(&text, "|"));) {
        const char *choice = trim(item);
        ValueKind kind;
        double number = 0;
        if (!read_value(&kind, &number, choice) || kind == VALUE_AUTO ||
            (kind == VALUE_STRING) != (setting->kind == VALUE_STRING))
            return fail(err, "the choice '%s' is not %s", choice,
                        setting->kind == VALUE_STRING ? "a string in double quotes" : "a number");
        if (setting->choice_count == SETTING_MAX_CHOICES)
            return fail(err, "a range has at most %d choices", SETTING_MAX_CHOICES);
        snprintf(setting->choices[setting->choice_count++], SETTING_TEXT_BYTES, "%s", choice);
    }
    return 0;
}

static int read_interval(Setting *setting, char *text, Error *err)
{
    setting->logarithmic = text_ends_with(text, " log");
    if (setting->logarithmic)
        text[strlen(text) - strlen(" log")] = '\0';
    char *dots = strstr(text, "..");
    *dots = '\0';
    const char *low = trim(text), *high = trim(dots + 2);
    if (setting->kind == VALUE_STRING || !read_number(&setting->low, low) || !read_number(&setting->high, high) ||
        setting->low >= setting->high)
        return fail(err, "[%s..%s] is not a range; write one like [4..16], [1e-3..0.1 log] or [64|128]", low, high);
    if (setting->logarithmic && setting->low <= 0)
        return fail(err, "a log range cannot start at %s; start it above 0", low);
    setting->range = is_written_whole(low) && is_written_whole(high) ? RANGE_WHOLE : RANGE_REAL;
    return 0;
}

// Brackets that end the comment are a range if they hold ".." or "|". `offset` is the comment's place in the text.
static int read_comment(Setting *setting, char *comment, size_t offset, Error *err)
{
    char *text = trim(comment), *bracket = strrchr(text, '[');
    if (bracket && text_ends_with(text, "]") && (strstr(bracket, "..") || strchr(bracket, '|'))) {
        setting->range_at = offset + (size_t)(bracket - comment);
        text[strlen(text) - 1] = '\0';
        *bracket = '\0';
        char *range = trim(bracket + 1);
        if ((strchr(range, '|') ? read_choices : read_interval)(setting, range, err) < 0)
            return -1;
    }
    Buffer printable = {0};
    char *cut = xformat("%.*s", (int)sizeof setting->comment - 8, trim(text));
    text_append_printable(&printable, cut, false);
    snprintf(setting->comment, sizeof setting->comment, "%s", buffer_text(&printable));
    buffer_free(&printable);
    free(cut);
    return 0;
}

// 1 if the line, which stands at `offset` and may be overwritten, is a setting; 0 if it is anything else.
static int read_line(Setting *setting, char *line, size_t offset, Error *err)
{
    int name_at = 0;
    if (sscanf(line, " # define%*[ \t]%n", &name_at) == EOF || !name_at)
        return 0;
    size_t name_length = strspn(line + name_at, NAME_CHARACTERS);
    char *after_name = line + name_at + name_length, *value = after_name + strspn(after_name, " \t");
    const char *closing = *value == '"' ? strchr(value + 1, '"') : NULL;
    size_t value_length = closing ? (size_t)(closing + 1 - value) : strcspn(value, " \t/");
    char *rest = value + value_length + strspn(value + value_length, " \t");
    const char *comment_end = text_starts_with(rest, "/*") ? strstr(rest + 2, "*/") : NULL;
    bool only_comment = !*rest || text_starts_with(rest, "//") || (comment_end && !*trim((char *)comment_end + 2));
    if (!name_length || name_length >= SETTING_TEXT_BYTES || value == after_name ||
        value_length >= SETTING_TEXT_BYTES || !only_comment)
        return 0;
    memcpy(setting->name, line + name_at, name_length);
    memcpy(setting->value, value, value_length);
    setting->value_at = offset + (size_t)(value - line);
    if (!read_value(&setting->kind, &setting->number, setting->value))
        return 0;
    if (*rest && !comment_end && read_comment(setting, rest + 2, offset + (size_t)(rest + 2 - line), err) < 0)
        return fail_within(err, SOURCE_CONFIG_PATH ":%d: %s", setting->line, setting->name);
    return 1;
}

// Whether a /* comment is open at the end of the line.
static bool ends_in_comment(const char *line, bool in_comment)
{
    for (const char *at = line; *at; at++) {
        if (text_starts_with(at, in_comment ? "*/" : "/*")) {
            in_comment = !in_comment;
            at++;
        } else if (!in_comment && text_starts_with(at, "//")) {
            break;
        } else if (!in_comment && *at == '"' && strchr(at + 1, '"')) {
            at = strchr(at + 1, '"');
        }
    }
    return in_comment;
}

static int add_setting(Settings *settings, const Setting *setting, Error *err)
{
    const Setting *earlier = settings_find(settings, setting->name);
    if (earlier)
        return fail(err, SOURCE_CONFIG_PATH ":%d: %s is already defined on line %d; keep one of them", setting->line,
                    setting->name, earlier->line);
    if (settings->count == MAX_SETTINGS)
        return fail(err, SOURCE_CONFIG_PATH ":%d: there may be at most %d settings", setting->line, MAX_SETTINGS);
    settings->items = array_grow(settings->items, settings->count, sizeof *settings->items);
    settings->items[settings->count++] = *setting;
    return 0;
}

int source_settings(Settings *out, const Source *source, Error *err)
{
    *out = (Settings){0};
    char *text = xstrdup(source->config), *rest = text;
    bool in_comment = false, continued = false;
    int status = 0;
    for (int number = 1; rest && status == 0; number++) {
        char *line = trim(strsep(&rest, "\n"));
        bool hidden = in_comment || continued;
        in_comment = ends_in_comment(line, in_comment);
        continued = text_ends_with(line, "\\");
        Setting setting = {.line = number};
        // To the compiler, a lone CR ends a line.
        int found =
            hidden || continued || strchr(line, '\r') ? 0 : read_line(&setting, line, (size_t)(line - text), err);
        status = found > 0 ? add_setting(out, &setting, err) : found;
    }
    free(text);
    if (status < 0)
        settings_free(out);
    return status;
}

const Setting *settings_find(const Settings *settings, const char *name)
{
    for (size_t i = 0; i < settings->count; i++)
        if (strcmp(settings->items[i].name, name) == 0)
            return &settings->items[i];
    return NULL;
}

bool settings_is_auto(const Settings *settings, const char *name)
{
    const Setting *setting = settings_find(settings, name);
    return setting && setting->kind == VALUE_AUTO;
}

void settings_free(Settings *settings)
{
    free(settings->items);
    *settings = (Settings){0};
}

static int explain_unknown(const Settings *settings, const char *name, Error *err)
{
    char *upper = xstrdup(name);
    for (char *at = upper; *at; at++)
        *at = (char)toupper((unsigned char)*at);
    Suggestion meant = {.word = upper};
    Buffer names = {0};
    for (size_t i = 0; i < settings->count; i++) {
        suggestion_offer(&meant, settings->items[i].name);
        buffer_printf(&names, "%s%s", i ? ", " : "", settings->items[i].name);
    }
    if (meant.best)
        error_set(err, SOURCE_CONFIG_PATH " has no setting %s; did you mean %s?", name, meant.best);
    else
        error_set(err, SOURCE_CONFIG_PATH " has no setting %s whose value is a plain number or string; it has %s", name,
                  buffer_text(&names));
    buffer_free(&names);
    free(upper);
    return -1;
}

static bool takes_fractions(const Setting *setting)
{
    for (int i = 0; i < setting->choice_count; i++)
        if (!is_written_whole(setting->choices[i]))
            return true;
    return setting->range == RANGE_REAL || (setting->kind == VALUE_NUMBER && !is_written_whole(setting->value));
}

// A setting keeps its C type: 1 in place of 0.5 would turn a division in model.c into a whole one.
static int spell_number(Buffer *out, const Setting *setting, const char *value, Error *err)
{
    double number = 0;
    if (strlen(value) >= SETTING_TEXT_BYTES - 2 || !read_number(&number, value))
        return fail(err, "'%s' is not a plain decimal number, such as %s", value,
                    takes_fractions(setting) ? "0.02" : "8");
    if (takes_fractions(setting))
        buffer_printf(out, "%s%s", value, is_written_whole(value) ? ".0" : "");
    else if (number == floor(number) && fabs(number) <= INT32_MAX)
        buffer_printf(out, "%d", (int)number);
    else
        return fail(err, "'%s' is not a whole number of at most %d, which this setting needs", value, INT32_MAX);
    return 0;
}

static int spell_string(Buffer *out, const char *value, Error *err)
{
    size_t length = strlen(value);
    size_t quote = length >= 2 && strchr("\"'", value[0]) && value[length - 1] == value[0];
    length -= 2 * quote;
    if (length >= SETTING_TEXT_BYTES - 2 || !is_plain_text(value + quote, length))
        return fail(err, "'%s' is not a string of at most %d ASCII characters without \", \\ or ?", value,
                    SETTING_TEXT_BYTES - 3);
    buffer_printf(out, "\"%.*s\"", (int)length, value + quote);
    return 0;
}

static int spell_value(Buffer *out, const Setting *setting, const char *value, Error *err)
{
    if (setting->kind == VALUE_STRING)
        return spell_string(out, value, err);
    if (strcasecmp(value, "AUTO") != 0)
        return spell_number(out, setting, value, err);
    buffer_puts(out, "AUTO");
    return 0;
}

static void splice(Source *source, size_t at, size_t length, const char *text)
{
    char *config = xformat("%.*s%s%s", (int)at, source->config, text, source->config + at + length);
    free(source->config);
    source->config = config;
}

// The comment stays in its column where there is room.
static void replace_value(Source *source, const Setting *setting, Buffer *value)
{
    const char *old = source->config + setting->value_at;
    size_t length = strlen(setting->value), padding = strspn(old + length, " ");
    if (padding && old[length + padding] == '/') {
        length += padding;
        do
            buffer_putc(value, ' ');
        while (value->size < length);
    }
    splice(source, setting->value_at, length, value->data);
}

int source_set(Source *source, const char *name, const char *value, Error *err)
{
    Settings settings;
    if (source_settings(&settings, source, err) < 0)
        return -1;
    const Setting *setting = settings_find(&settings, name);
    char *copy = xstrdup(value);
    Buffer spelt = {0};
    int status = 0;
    if (!setting)
        status = explain_unknown(&settings, name, err);
    else if (spell_value(&spelt, setting, trim(copy), err) < 0)
        status = fail_within(err, SOURCE_CONFIG_PATH ":%d: %s", setting->line, name);
    else
        replace_value(source, setting, &spelt);
    buffer_free(&spelt);
    free(copy);
    settings_free(&settings);
    return status;
}

void source_set_range(Source *source, const char *name, const char *range)
{
    Settings settings;
    Error ignored;
    const Setting *setting = source_settings(&settings, source, &ignored) < 0 ? NULL : settings_find(&settings, name);
    if (setting && setting->range_at)
        splice(source, setting->range_at + 1, strcspn(source->config + setting->range_at + 1, "]"), range);
    settings_free(&settings);
}
