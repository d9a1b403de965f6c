#include "prepare/readers/column.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char *trim(const char *name, size_t *length)
{
    name += strspn(name, " \t");
    for (*length = strlen(name); *length && (name[*length - 1] == ' ' || name[*length - 1] == '\t');)
        --*length;
    return name;
}

bool column_names_match(const char *a, const char *b)
{
    size_t a_length = 0, b_length = 0;
    a = trim(a, &a_length);
    b = trim(b, &b_length);
    return a_length == b_length && strncasecmp(a, b, a_length) == 0;
}

// The one column with this name (if NULL, with text), or -1 if there are none or several.
static int find_only(const ColumnInfo *columns, size_t count, const char *name, bool exactly)
{
    int found = -1, matches = 0;
    for (size_t i = 0; i < count; i++) {
        bool match = !name     ? columns[i].is_text
                     : exactly ? strcmp(columns[i].name, name) == 0
                               : column_names_match(columns[i].name, name);
        found = match ? (int)i : found;
        matches += match;
    }
    return matches == 1 ? found : -1;
}

static size_t list_names(Buffer *out, const ColumnInfo *columns, size_t count, bool only_text)
{
    enum { MOST_LISTED = 24 };
    size_t listed = 0;
    for (size_t i = 0; i < count; i++)
        if ((columns[i].is_text || !only_text) && listed++ < MOST_LISTED)
            buffer_printf(out, "%s'%.48s'", listed > 1 ? ", " : "", columns[i].name);
    if (listed > MOST_LISTED)
        buffer_printf(out, " and %zu more", listed - MOST_LISTED);
    return listed;
}

static void explain(const ColumnInfo *columns, size_t count, const char *wanted, Error *err)
{
    Buffer names = {0};
    size_t named = 0;
    for (size_t i = 0; wanted && i < count; i++)
        named += column_names_match(columns[i].name, wanted);
    size_t texts = list_names(&names, columns, count, true);
    if (texts == 0) {
        list_names(&names, columns, count, false);
        error_set(err, "no column holds text (it has %s)", count ? names.data : "none");
    } else if (!wanted) {
        error_set(err, "several columns hold text: %s; choose one with --column", names.data);
    } else {
        const char *fault = named > 1 ? "is there more than once" : named ? "does not hold text" : "is missing";
        error_set(err, "column '%s' %s; the candidates for --column are %s", wanted, fault, names.data);
    }
    buffer_free(&names);
}

int column_choose(Survey *survey, ColumnInfo *columns, size_t count, const char *wanted, Error *err)
{
    const char *name = wanted ? wanted : "text";
    int found = find_only(columns, count, name, true);
    if (found < 0)
        found = find_only(columns, count, name, false);
    if (found < 0 && !wanted)
        found = find_only(columns, count, NULL, false);
    survey->no_column = found < 0 || !columns[found].is_text;
    if (survey->no_column)
        explain(columns, count, found >= 0 ? name : wanted, err);
    else if (!survey->has_column)
        survey_set_column(survey, columns[found].name);
    for (size_t i = 0; i < count; i++)
        free(columns[i].name);
    free(columns);
    return survey->no_column ? -1 : found;
}
