#include "prepare/readers/column_survey.h"

#include "base/memory.h"
#include "base/text.h"
#include "prepare/readers/column.h"
#include "prepare/readers/kind.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { JUDGED_BYTES = 256, LONGEST_LABEL = 64, LABEL_SAMPLE = 4096 };

#define DIGITS "0123456789"

static bool is_made_of(const char *text, const char *characters)
{
    return text[strspn(text, characters)] == '\0';
}

// 2024-05-03T10:00:00Z, 5/3/2024, Fri, 3 May 2024 10:00 GMT, 2024年5月3日.
static bool is_date(const char *text)
{
    static const char names[] = " january february march april may june july august september october november "
                                "december monday tuesday wednesday thursday friday saturday sunday ";
    bool named = false;
    for (const char *at = text; *(at += strspn(at, DIGITS " -/:.,+"));) {
        size_t length = strcspn(at, DIGITS " -/:.,+");
        char word[16];
        snprintf(word, sizeof word, " %.*s", (int)length, at);
        bool is_name = (length >= 3 && strcasestr(names, word)) || is_listed("年 月 日 ", at, length);
        if (!is_name && !is_listed("t z am pm utc gmt st nd rd th at of ", at, length))
            return false;
        named |= is_name;
        at += length;
    }
    const char *second = text + strspn(text, DIGITS), *third = *second ? second + 1 + strspn(second + 1, DIGITS) : "";
    bool has_three_parts = second > text && *second && strchr("-/.", *second) && *third == *second;
    return has_three_parts || (named && strpbrk(text, DIGITS));
}

static bool is_path(const char *text, size_t words)
{
    const char *dot = strrchr(text, '.');
    size_t ending = dot ? strspn(dot + 1, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" DIGITS) : 0;
    bool has_ending = ending >= 1 && ending <= 7 && !dot[1 + ending] && isalpha((unsigned char)dot[1]);
    if (words == 1)
        return has_ending || (*text == '/' && strchr(text + 1, '/'));
    return has_ending && words <= 6 && (strpbrk(text, "/\\") || name_is_asset(text)) && !strstr(text, "://") &&
           !strchr(text, '\n');
}

static bool is_json(const char *text, char last)
{
    size_t opening = strspn(text, "[{ \n");
    bool has_key = opening && (text[opening] == '"' || text[opening] == '\'');
    return has_key && ((*text == '{' && last == '}') || (*text == '[' && last == ']'));
}

// A sentence has three words, or ends as one does. In scripts without spaces, it has five characters.
static bool is_prose(const char *text, size_t size, size_t words)
{
    static const char *const endings[] = {".",  "!",  "?", ".\"", "!\"", "?\"", "。",
                                          "！", "？", "…", "”",   "」",  "।",   "؟"};
    size_t unspaced = 0;
    for (size_t i = 0; i < size; i++)
        unspaced += (unsigned char)text[i] >= 0xe0;
    bool ends = false;
    for (size_t i = 0; i < COUNT_OF(endings) && words < 3; i++)
        ends |= text_ends_with(text, endings[i]);
    return words >= 3 || unspaced >= 5 || ends;
}

static CellKind cell_kind(const char *text, size_t size)
{
    for (; size && isspace((unsigned char)*text); size--)
        text++;
    while (size && isspace((unsigned char)text[size - 1]))
        size--;
    char start[JUDGED_BYTES + 1], last = size ? text[size - 1] : '\0';
    size_t length = size < JUDGED_BYTES ? size : JUDGED_BYTES, words = 1;
    memcpy(start, text, length);
    start[length] = '\0';
    for (size_t i = 1; i < length; i++)
        words += (unsigned char)start[i] <= ' ' && (unsigned char)start[i - 1] > ' ';
    if (is_lfs_pointer(start, size))
        return CELL_LFS_POINTER;
    if (is_json(start, last))
        return CELL_JSON;
    size_t scheme = strspn(start, "abcdefghijklmnopqrstuvwxyzHTPS3");
    if (words == 1 && (text_starts_with(start + scheme, "://") || text_starts_with(start, "www.") ||
                       text_starts_with(start, "<urn:") || text_starts_with(start, "data:")))
        return CELL_URL;
    if (size >= 32 && size <= 128 && is_made_of(start, DIGITS "abcdefABCDEF-") && !is_made_of(start, DIGITS "-"))
        return CELL_HASH;
    if (size <= LONGEST_LABEL && is_date(start))
        return CELL_DATE;
    if (size == length && is_path(start, words))
        return CELL_PATH;
    if (is_made_of(start, DIGITS " \t+-.,:/%[]()"))
        return CELL_NUMBER;
    return is_prose(start, length, words) ? CELL_PROSE : CELL_WORD;
}

const char *cell_kind_plural(CellKind kind)
{
    static const char *const plurals[CELL_KINDS] = {[CELL_PROSE] = "text",
                                                    [CELL_WORD] = "ids, labels or single words",
                                                    [CELL_NUMBER] = "numbers",
                                                    [CELL_URL] = "URLs",
                                                    [CELL_PATH] = "file names, paths or addresses",
                                                    [CELL_HASH] = "hashes or ids",
                                                    [CELL_DATE] = "dates",
                                                    [CELL_JSON] = "nested records written as strings",
                                                    [CELL_LFS_POINTER] = "Git LFS pointers"};
    return plurals[kind];
}

static void copy_printable(char *out, size_t room, const char *text, size_t size)
{
    char *start = xformat("%.*s", (int)(size < 2 * room ? size : 2 * room), text);
    Buffer safe = {0};
    text_append_clipped(&safe, start, room - 1);
    snprintf(out, room, "%s", buffer_text(&safe));
    buffer_free(&safe);
    free(start);
}

void survey_set_column(Survey *survey, const char *name)
{
    survey->has_column = true;
    copy_printable(survey->column, sizeof survey->column, name, strlen(name));
}

void survey_set_unread(Survey *survey, const char *keys)
{
    copy_printable(survey->unread, sizeof survey->unread, keys, strlen(keys));
}

void survey_add(Survey *survey, const char *text, size_t size)
{
    for (; size && isspace((unsigned char)*text); size--)
        text++;
    if (size == 0)
        return;
    if (survey->values++ == 0)
        copy_printable(survey->sample, sizeof survey->sample, text, size);
    survey->bytes += (int64_t)size;
    CellKind kind = cell_kind(text, size);
    survey->kinds[kind]++;
    survey->prose_bytes += kind == CELL_PROSE ? (int64_t)size : 0;
}

// The name kept is that of a column with at least as much text as all that came before it, where there is one.
void survey_add_rival(Survey *survey, const char *name, size_t name_size, int64_t bytes)
{
    if (bytes > survey->rival_bytes)
        copy_printable(survey->rival, sizeof survey->rival, name, name_size);
    survey->rival_bytes += bytes;
}

void survey_end(Survey *survey, Documents documents)
{
    size_t count = documents.count < LABEL_SAMPLE ? documents.count : LABEL_SAMPLE;
    if (!survey->has_column || count < 6 || survey->bytes > LONGEST_LABEL * survey->values)
        return;
    Documents sample = {xcalloc(count, sizeof *sample.items), count};
    for (size_t i = 0; i < count; i++)
        sample.items[i] = documents.items[i * documents.count / count];
    survey->few_distinct = documents_sort(sample) * 3 <= count;
    free(sample.items);
}

void survey_merge(Survey *survey, const Survey *other)
{
    if (survey->values == 0) {
        *survey = *other;
        return;
    }
    survey->values += other->values;
    survey->bytes += other->bytes;
    survey->prose_bytes += other->prose_bytes;
    for (int kind = 0; kind < CELL_KINDS; kind++)
        survey->kinds[kind] += other->kinds[kind];
    survey->few_distinct &= other->few_distinct;
    survey_add_rival(survey, other->rival, strlen(other->rival), other->rival_bytes);
}

static CellKind commonest_from(const Survey *survey, CellKind first)
{
    CellKind best = first;
    for (CellKind kind = first; kind < CELL_KINDS; kind++)
        best = survey->kinds[kind] > survey->kinds[best] ? kind : best;
    return best;
}

CellKind survey_plainly_other(const Survey *survey)
{
    int64_t others = 0;
    for (int kind = CELL_URL; kind < CELL_KINDS; kind++)
        others += survey->kinds[kind];
    return others && others * 10 >= survey->values * 8 ? commonest_from(survey, CELL_URL) : CELL_PROSE;
}

static bool names_metadata(const char *column)
{
    const char *last_word = column + strlen(column);
    while (last_word > column && !strchr("_- ", last_word[-1]))
        last_word--;
    return is_listed("id uid uuid guid url uri link path filename date timestamp created label labels category tag "
                     "tags hash sha checksum author license lang language split metadata meta ",
                     last_word, strlen(last_word));
}

static bool is_mostly_prose(const Survey *survey)
{
    return survey->kinds[CELL_PROSE] * 2 >= survey->values || survey->prose_bytes * 10 >= survey->bytes * 9;
}

int survey_judge_strings(Survey *survey, Error *err)
{
    enum { LEAST_VALUES = 6 };
    bool is_text = survey->values < LEAST_VALUES ? survey_plainly_other(survey) == CELL_PROSE : is_mostly_prose(survey);
    if (is_text)
        return 0;
    survey->no_column = true;
    return fail(err, "its strings are %s (\"%s\"), not text; --format jsonl reads them all the same",
                cell_kind_plural(commonest_from(survey, CELL_WORD)), survey->sample);
}

int survey_judge(const Survey *survey, Error *err)
{
    if (!survey->has_column || survey->values == 0)
        return 0;
    bool called_text = column_names_match(survey->column, "text");
    bool is_prose = is_mostly_prose(survey);
    CellKind plainly = survey_plainly_other(survey);
    const char *holds = plainly != CELL_PROSE            ? cell_kind_plural(plainly)
                        : called_text                    ? NULL
                        : !is_prose                      ? cell_kind_plural(commonest_from(survey, CELL_WORD))
                        : survey->few_distinct           ? "a few labels, repeated"
                        : names_metadata(survey->column) ? "metadata, by its name"
                                                         : NULL;
    bool outweighed = survey->rival_bytes > (holds ? 0 : survey->bytes / 2) && (holds || !(called_text && is_prose));
    if (!holds && !outweighed)
        return 0;
    if (!outweighed)
        error_set(err, "give a file that has the text itself");
    else
        error_set(err, "'%s' holds text, and --column chooses it", survey->rival);
    return fail(err, "column '%s' holds %s (\"%s\"); %s. If '%s' is the text after all, say so with --column",
                survey->column, holds ? holds : "only part of each record's text", survey->sample, err->message,
                survey->column);
}
