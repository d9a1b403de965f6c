#include "prepare/readers/leaves.h"

#include "base/memory.h"
#include "prepare/readers/column.h"
#include "prepare/readers/kind.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SPEAKER_KEYS "role from speaker "
#define TEXT_KEYS "content value text content.text parts parts.text "

void leaves_add(Leaves *leaves, Leaf leaf)
{
    leaf.name = xstrdup(leaf.name);
    leaves->items = array_grow(leaves->items, leaves->count, sizeof leaf);
    leaves->items[leaves->count++] = leaf;
}

void leaves_free(Leaves *leaves)
{
    for (size_t i = 0; i < leaves->count; i++)
        free(leaves->items[i].name);
    free(leaves->items);
    *leaves = (Leaves){0};
}

bool is_chat_name(const char *name, size_t size)
{
    return is_listed("messages conversations conversation chat dialog dialogue turns ", name, size);
}

Part part_of(const char *column, const char *leaf, bool in_list)
{
    size_t length = strlen(column);
    if (strncmp(leaf, column, length) != 0 || (leaf[length] && leaf[length] != '.'))
        return PART_NONE;
    const char *key = leaf + length + 1;
    if (!leaf[length] || is_listed(TEXT_KEYS, key, strlen(key)))
        return PART_TEXT;
    return in_list && is_listed(SPEAKER_KEYS, key, strlen(key)) ? PART_SPEAKER : PART_NONE;
}

// The bytes of text in a column's leaves, or -1 if it has none that could hold any.
static int64_t weight_of(Leaves leaves, const char *column)
{
    int64_t weight = -1;
    for (const Leaf *leaf = leaves.items; leaf < leaves.items + leaves.count; leaf++)
        if (leaf->is_string && part_of(column, leaf->name, leaf->in_list) == PART_TEXT)
            weight = (weight < 0 ? 0 : weight) + leaf->text_bytes;
    return weight;
}

// The nested column that a leaf shows to be made for text: a chat, or a key called `text`. Else NULL.
static char *candidate_of(const Leaf *leaf, Leaves leaves)
{
    const char *name = leaf->name, *dot = strrchr(name, '.');
    if (!leaf->is_string || (!leaf->is_nested && !leaf->is_json))
        return NULL;
    if (leaf->is_json && is_chat_name(name, strlen(name)))
        return xstrdup(name);
    if (!dot || !leaf->in_list)
        return dot && strcasecmp(dot, ".text") == 0 ? xstrdup(name) : NULL;
    char *chat = xformat("%.*s", (int)(dot - name), name);
    if (part_of(chat, name, true) == PART_SPEAKER && weight_of(leaves, chat) >= 0)
        return chat;
    free(chat);
    return NULL;
}

// The only candidate with a chat's usual name; else the only one, unless a flat column has more text.
static char *choose_nested(Leaves leaves, bool *in_doubt)
{
    char *best = NULL;
    int64_t flat_bytes = 0;
    bool best_is_usual = false;
    for (const Leaf *leaf = leaves.items; leaf < leaves.items + leaves.count; leaf++) {
        char *name = candidate_of(leaf, leaves);
        if (!name && !leaf->is_nested && leaf->text_bytes > flat_bytes)
            flat_bytes = leaf->text_bytes;
        bool is_usual = name && is_chat_name(name, strlen(name));
        if (name && (!best || is_usual > best_is_usual)) {
            free(best);
            best = name;
            best_is_usual = is_usual;
            *in_doubt = false;
            continue;
        }
        *in_doubt |= name && is_usual == best_is_usual && strcmp(name, best) != 0;
        free(name);
    }
    if (best && !*in_doubt && (best_is_usual || weight_of(leaves, best) >= flat_bytes))
        return best;
    free(best);
    return NULL;
}

// The column that `wanted` names above its leaves, as the file spells it.
static char *find_above(Leaves leaves, const char *wanted)
{
    for (const Leaf *leaf = leaves.items; leaf < leaves.items + leaves.count; leaf++) {
        size_t length = strlen(leaf->name);
        if (leaf->is_json && strncmp(leaf->name, wanted, length) == 0 && wanted[length] == '.')
            return xstrdup(wanted);
        char *name = xformat("%.*s", (int)strlen(wanted), leaf->name);
        if (strlen(name) < length && !strcasecmp(name, wanted) && leaf->is_string &&
            part_of(name, leaf->name, leaf->in_list) == PART_TEXT)
            return name;
        free(name);
    }
    return NULL;
}

// Offers the flat leaves, or all of them, to column_choose.
static char *choose_leaf(Survey *survey, Leaves leaves, const char *wanted, bool all, Error *err)
{
    ColumnInfo *columns = xcalloc(leaves.count, sizeof *columns);
    size_t *places = xcalloc(leaves.count, sizeof *places), count = 0;
    for (size_t i = 0; i < leaves.count; i++) {
        if (!all && leaves.items[i].is_nested)
            continue;
        places[count] = i;
        columns[count++] = (ColumnInfo){xstrdup(leaves.items[i].name), leaves.items[i].is_string};
    }
    int chosen = column_choose(survey, columns, count, wanted, err);
    const Leaf *leaf = chosen < 0 ? NULL : &leaves.items[places[chosen]];
    free(places);
    if (leaf && leaf->in_list && !wanted) {
        survey->no_column = true;
        error_set(err, "'%.48s' is a list of strings; `--column %.48s` joins each list into a document", leaf->name,
                  leaf->name);
        return NULL;
    }
    return leaf ? xstrdup(leaf->name) : NULL;
}

int leaves_choose(char **out, Survey *survey, Leaves leaves, const char *wanted, Error *err)
{
    bool named = false, in_doubt = false;
    size_t flat_strings = 0;
    if (leaves.count == 0 || leaves.count > MAX_LEAVES) {
        survey->no_column = true;
        if (leaves.count == 0)
            return fail(err, "no column holds text (it has none)");
        return fail(err, "it has over %d columns, nested ones included, which is the limit", MAX_LEAVES);
    }
    for (const Leaf *leaf = leaves.items; leaf < leaves.items + leaves.count; leaf++) {
        named |=
            (wanted ? leaf->is_string : !leaf->is_nested) && column_names_match(leaf->name, wanted ? wanted : "text");
        flat_strings += leaf->is_string && !leaf->is_nested;
    }
    *out = named ? NULL : wanted ? find_above(leaves, wanted) : choose_nested(leaves, &in_doubt);
    if (*out && !survey->has_column)
        survey_set_column(survey, *out);
    if (!*out)
        *out = choose_leaf(survey, leaves, wanted, wanted || (!named && (flat_strings != 1 || in_doubt)), err);
    return *out ? 0 : -1;
}

int row_add(Row *row, Part part, size_t item, const char *text, size_t size, Error *err)
{
    if (row->strings.size + size + row->count * sizeof(Cell) > MAX_DOCUMENT_BYTES)
        return fail(err, "a document is past the limit of %d MiB", MAX_DOCUMENT_BYTES >> 20);
    if (row->count == row->room)
        row->cells = xrealloc(row->cells, row->room = 2 * row->room + 16, sizeof *row->cells);
    row->cells[row->count++] = (Cell){item, row->strings.size, size, part};
    buffer_append(&row->strings, text, size);
    return 0;
}

static int by_turn(const void *left, const void *right)
{
    const Cell *a = left, *b = right;
    if (a->item != b->item)
        return a->item < b->item ? -1 : 1;
    return a->part != b->part ? (int)a->part - (int)b->part : (a->start > b->start) - (a->start < b->start);
}

// ShareGPT's names become the usual ones, so that a chat is the same document in either form.
static void append_speaker(Buffer *out, const char *name, size_t size)
{
    if (is_listed("human ", name, size))
        buffer_puts(out, "user");
    else if (is_listed("gpt ", name, size))
        buffer_puts(out, "assistant");
    else
        buffer_append(out, name, size);
    buffer_puts(out, ": ");
}

const Buffer *row_take(Row *row)
{
    const Cell *speaker = NULL, *last = NULL;
    bool has_text = false;
    buffer_resize(&row->joined, 0);
    if (row->count > 1)
        qsort(row->cells, row->count, sizeof *row->cells, by_turn);
    for (size_t i = 0; i < row->count; i++) {
        const Cell *cell = &row->cells[i];
        has_text |= cell->part == PART_TEXT;
        if (cell->part == PART_SPEAKER && cell->size)
            speaker = cell;
        if (cell->part == PART_SPEAKER || !cell->size)
            continue;
        bool goes_on = last && last->item == cell->item;
        if (last)
            buffer_puts(&row->joined, goes_on ? "\n" : "\n\n");
        if (!goes_on && speaker && speaker->item == cell->item)
            append_speaker(&row->joined, row->strings.data + speaker->start, speaker->size);
        buffer_append(&row->joined, row->strings.data + cell->start, cell->size);
        last = cell;
    }
    row->count = 0;
    buffer_resize(&row->strings, 0);
    return has_text ? &row->joined : NULL;
}

void row_free(Row *row)
{
    free(row->cells);
    buffer_free(&row->strings);
    buffer_free(&row->joined);
}
