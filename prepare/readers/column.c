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

int column_fail_nested(Error *err, const char *name)
{
    return fail(err,
                "'%.48s' is a nested column (a list or an object, as in chats and pandas' default JSON), and text "
                "inside those is not read; write each document as one string, as in {\"text\": \"...\"} on a line "
                "of its own, or pandas' to_json(orient=\"records\", lines=True)",
                name);
}

// The nested column that `wanted` names or leads into, as in doc.text. With NULL, the first.
static const char *find_nested(const ColumnInfo *columns, size_t count, const char *wanted)
{
    for (size_t i = 0; i < count; i++) {
        size_t length = strlen(columns[i].name);
        if (columns[i].is_nested &&
            (!wanted || column_names_match(columns[i].name, wanted) ||
             (strncasecmp(columns[i].name, wanted, length) == 0 && (wanted[length] == '.' || wanted[length] == '['))))
            return columns[i].name;
    }
    return NULL;
}

static void explain(const ColumnInfo *columns, size_t count, const char *wanted, Error *err)
{
    Buffer names = {0};
    size_t named = 0;
    for (size_t i = 0; wanted && i < count; i++)
        named += column_names_match(columns[i].name, wanted);
    size_t texts = list_names(&names, columns, count, true);
    const char *nested = wanted || !texts ? find_nested(columns, count, wanted) : NULL;
    if (nested) {
        (void)column_fail_nested(err, nested);
    } else if (texts == 0) {
        list_names(&names, columns, count, false);
        error_set(err, "no column holds text (it has %s)", count ? names.data : "none");
    } else if (!wanted) {
        error_set(err, "several columns hold text: %s; choose one with --column", names.data);
        if ((nested = find_nested(columns, count, NULL)))
            error_set(err, "%s. Text inside a nested column, such as '%.48s', is not read: write it as one string",
                      err->message, nested);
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
