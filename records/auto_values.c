#include "records/auto_values.h"

#include "base/memory.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

#define VALUE_LINE "Auto-value: "
#define RANGE_LINE "Auto-range: "

void source_forms_free(SourceForms *forms)
{
    source_free(&forms->written);
    source_free(&forms->resolved);
}

// A source whose settings cannot be read has none.
static Settings settings_of(const Source *source)
{
    Settings settings = {0};
    Error ignored;
    return source_settings(&settings, source, &ignored) == 0 ? settings : (Settings){0};
}

// What stands between the brackets, or "". The caller frees it.
static char *range_of(const Source *source, const Setting *setting)
{
    const char *range = setting->range_at ? source->config + setting->range_at + 1 : "";
    return xformat("%.*s", (int)strcspn(range, "]"), range);
}

static bool same_range(const Source *a, const Setting *in_a, const Source *b, const Setting *in_b)
{
    char *first = range_of(a, in_a), *second = range_of(b, in_b);
    bool same = strcmp(first, second) == 0;
    free(first);
    free(second);
    return same;
}

void auto_values_restore(Source *source, const SourceForms *origin)
{
    Source given = source_copy(source);
    Settings written = settings_of(&origin->written), resolved = settings_of(&origin->resolved);
    Settings present = settings_of(&given);
    for (size_t i = 0; i < written.count; i++) {
        const Setting *first = &written.items[i], *was = settings_find(&resolved, first->name);
        const Setting *now = settings_find(&present, first->name);
        if (!was || !now)
            continue;
        Error ignored;
        if (first->kind == VALUE_AUTO && strcmp(was->value, now->value) == 0)
            source_set(source, first->name, "AUTO", &ignored);
        if (!same_range(&origin->written, first, &given, now) && same_range(&origin->resolved, was, &given, now)) {
            char *range = range_of(&origin->written, first);
            source_set_range(source, first->name, range);
            free(range);
        }
    }
    settings_free(&present);
    settings_free(&resolved);
    settings_free(&written);
    source_free(&given);
}

void auto_values_fill(Source *source, const SourceForms *origin)
{
    auto_values_restore(source, &(SourceForms){origin->resolved, origin->written}); // the ranges
    Settings written = settings_of(&origin->written), resolved = settings_of(&origin->resolved);
    Settings present = settings_of(source);
    for (size_t i = 0; i < present.count; i++) {
        const Setting *now = &present.items[i], *first = settings_find(&written, now->name);
        const Setting *value = settings_find(&resolved, now->name);
        if (now->kind == VALUE_AUTO && first && first->kind == VALUE_AUTO && value)
            source_set(source, now->name, value->value, &(Error){0});
    }
    settings_free(&present);
    settings_free(&resolved);
    settings_free(&written);
}

int auto_value_of(const SourceForms *forms, const char *name)
{
    Settings written = settings_of(&forms->written), resolved = settings_of(&forms->resolved);
    const Setting *first = settings_find(&written, name), *now = settings_find(&resolved, name);
    int value = first && now && first->kind == VALUE_AUTO && now->kind == VALUE_NUMBER ? (int)now->number : 0;
    settings_free(&resolved);
    settings_free(&written);
    return value;
}

void auto_values_describe(Buffer *out, const SourceForms *forms)
{
    Settings written = settings_of(&forms->written), resolved = settings_of(&forms->resolved);
    for (size_t i = 0; i < written.count; i++) {
        const Setting *first = &written.items[i], *now = settings_find(&resolved, first->name);
        if (now && first->kind == VALUE_AUTO)
            buffer_printf(out, VALUE_LINE "%s=%s\n", now->name, now->value);
        if (now && !same_range(&forms->written, first, &forms->resolved, now)) {
            char *range = range_of(&forms->resolved, now);
            buffer_printf(out, RANGE_LINE "%s=%s\n", now->name, range);
            free(range);
        }
    }
    settings_free(&resolved);
    settings_free(&written);
}

int auto_values_apply(Source *source, const char *message, Error *err)
{
    char *lines = xstrdup(message), *rest = lines;
    int status = 0;
    for (char *line; status == 0 && (line = strsep(&rest, "\n"));) {
        char *value = line;
        const char *name = strsep(&value, "=");
        if (value && text_starts_with(name, VALUE_LINE))
            status = source_set(source, name + strlen(VALUE_LINE), value, err);
        else if (value && text_starts_with(name, RANGE_LINE))
            source_set_range(source, name + strlen(RANGE_LINE), value);
    }
    free(lines);
    return status;
}
