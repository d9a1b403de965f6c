// One JSON object that holds a whole table. The text is passed twice, an item at a time: for its shape, and to read it.
#include "prepare/readers/json_rows.h"

#include "base/memory.h"
#include "prepare/readers/column.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>

enum { MOST_KEYS = 1000, MANY_KEYS = 25, RELEASE_BYTES = 8 << 20 };

// A key of the object, and what is under it.
typedef struct {
    JsonSpan key, value, first_key;
    size_t items, text_bytes;
    bool has_column; // it is an object with a string under the column's name
} Entry;

typedef struct {
    JsonRows *rows;
    const char *text, *end, *released;
    bool mapped;
    JsonRecord record;
    Entry entries[MOST_KEYS];
    size_t count, keys, objects, strings; // `keys` also counts those past MOST_KEYS
} JsonTable;

static bool is_called(JsonTable *table, JsonSpan key, const char *name)
{
    json_unescape(&table->rows->scratch, key);
    return column_names_match(buffer_text(&table->rows->scratch), name);
}

static const char *column_name(const JsonTable *table)
{
    return table->rows->wanted ? table->rows->wanted : "text";
}

static bool opens(JsonSpan value, char bracket)
{
    return value.kind == JSON_NESTED && *value.start == bracket;
}

static void release(JsonTable *table, const char *at)
{
    if (table->mapped && (at < table->released || at - table->released > RELEASE_BYTES)) {
        madvise((void *)table->text, (size_t)(table->end - table->text), MADV_DONTNEED);
        table->released = at;
    }
}

static int fail_at(const JsonTable *table, const char *at, Error *err)
{
    return fail_within(err, "byte %zu", (size_t)(at - table->text));
}

static int check_ending(const JsonTable *table, const JsonItems *items, Error *err)
{
    if (!items->expected)
        return 0;
    if (items->at == table->end)
        return fail(err, "the file ends inside its object, so it is truncated");
    error_set(err, "not valid JSON: expected %s", items->expected);
    return fail_at(table, items->at, err);
}

// Moves `top` past the value that it stands before.
static int measure(Entry *entry, JsonTable *table, JsonItems *top, Error *err)
{
    if (top->at == table->end || (*top->at != '{' && *top->at != '[')) {
        json_items_value(top, &table->record);
        entry->value = table->record.value;
        entry->text_bytes = table->record.text_bytes;
        return check_ending(table, top, err);
    }
    JsonItems items = json_items(top->at, table->end);
    for (JsonSpan key; json_items_next(&items, &key) && json_items_value(&items, &table->record);) {
        if (entry->items++ == 0)
            entry->first_key = key;
        entry->text_bytes += table->record.text_bytes;
        entry->has_column |=
            key.start && table->record.value.kind == JSON_STRING && is_called(table, key, column_name(table));
        release(table, items.at);
    }
    entry->value = (JsonSpan){JSON_NESTED, top->at, (size_t)(items.at - top->at)};
    top->at = items.at;
    return check_ending(table, &items, err);
}

static int take_shape(bool *is_whole_text, JsonTable *table, Error *err)
{
    JsonItems top = json_items(table->text, table->end);
    for (Entry entry = {0}; json_items_next(&top, &entry.key); entry = (Entry){0}) {
        if (measure(&entry, table, &top, err) < 0)
            return -1;
        table->keys++;
        table->objects += opens(entry.value, '{');
        table->strings += entry.value.kind == JSON_STRING || entry.value.kind == JSON_NULL;
        if (table->count < MOST_KEYS)
            table->entries[table->count++] = entry;
        release(table, top.at);
    }
    while (!top.expected && top.at < table->end && isspace((unsigned char)*top.at))
        top.at++;
    *is_whole_text = top.at == table->end;
    return check_ending(table, &top, err);
}

static const Entry *find_entry(JsonTable *table, const char *name)
{
    for (size_t i = 0; i < table->count; i++)
        if (is_called(table, table->entries[i].key, name))
            return &table->entries[i];
    return NULL;
}

static bool is_number(JsonSpan key)
{
    return key.size && isdigit((unsigned char)*key.start);
}

// Each key is a row's name, over its record or its text: pandas' orient="index", and a Series.
static bool is_by_row(JsonTable *table)
{
    const Entry *first = &table->entries[0], *second = first + 1;
    if (table->keys < 2 || find_entry(table, column_name(table)))
        return false;
    if (table->strings == table->keys)
        return !table->rows->wanted && (is_number(first->key) || table->keys >= MANY_KEYS);
    if (table->objects < table->keys || (first->has_column != second->has_column))
        return false;
    if (first->has_column || (is_number(first->key) && !is_number(first->first_key)))
        return true;
    return table->keys > first->items && (is_number(first->key) || !is_number(first->first_key)) &&
           first->first_key.size == second->first_key.size && first->items && second->items &&
           memcmp(first->first_key.start, second->first_key.start, first->first_key.size) == 0;
}

// The key that --column names or leads into, which leaves *rest for the records under it; else the likeliest.
static const Entry *choose_entry(const char **rest, JsonTable *table)
{
    const char *wanted = *rest = table->rows->wanted;
    const Entry *entry = find_entry(table, column_name(table));
    if (entry) {
        *rest = NULL;
        return entry;
    }
    if (wanted && strchr(wanted, '.')) {
        char *key = xformat("%.*s", (int)strcspn(wanted, "."), wanted);
        entry = find_entry(table, key);
        *rest = entry ? wanted + strlen(key) + 1 : wanted;
        free(key);
    }
    if (!entry && (entry = find_entry(table, "train")) && entry->value.kind != JSON_NESTED)
        entry = NULL;
    if (entry)
        return entry;
    for (const Entry *other = table->entries; other < table->entries + table->count; other++)
        entry = !entry || other->text_bytes > entry->text_bytes ? other : entry;
    return entry;
}

// Under a chat's name is either one chat's turns, or a column of chats.
static bool holds_one_record(JsonTable *table, const Entry *entry, const char *rest)
{
    if (!entry || entry->value.kind != JSON_NESTED || entry->has_column)
        return true;
    JsonItems items = json_items(entry->value.start, table->end);
    JsonSpan key;
    if (!json_items_next(&items, &key) || !json_items_value(&items, &table->record))
        return true;
    if (key.start)
        return rest && table->record.value.kind == JSON_STRING;
    for (size_t i = 0; i < table->record.member_count && is_chat_name(entry->key.start, entry->key.size); i++)
        if (is_called(table, table->record.members[i].key, "role") ||
            is_called(table, table->record.members[i].key, "from"))
            return true;
    return false;
}

// Lists the other keys with text. Unless the chosen one is plainly meant, they may not hold half as much.
static int check_others(JsonTable *table, const Entry *chosen, bool named, Error *err)
{
    Reading *reading = table->rows->reading;
    size_t bytes = 0;
    Buffer names = {0};
    for (const Entry *entry = table->entries; entry < table->entries + table->count; entry++) {
        if (entry == chosen || !entry->text_bytes)
            continue;
        bytes += entry->text_bytes;
        buffer_printf(&names, "%s'%.*s'", names.size ? ", " : "", entry->key.size < 48 ? (int)entry->key.size : 48,
                      entry->key.start);
    }
    bool meant = named || is_called(table, chosen->key, "text") || is_called(table, chosen->key, "train");
    bool in_doubt = reading->survey.no_column = !meant && 2 * bytes > chosen->text_bytes;
    if (in_doubt)
        error_set(err, "several keys hold text: '%.*s', %.300s; choose one with --column",
                  chosen->key.size < 48 ? (int)chosen->key.size : 48, chosen->key.start, names.data);
    else if (names.size)
        survey_set_unread(&reading->survey, names.data);
    buffer_free(&names);
    return in_doubt ? -1 : 0;
}

// `key` has no start if the items are the object's own.
static int read_items(JsonTable *table, const char *start, JsonSpan key, JsonSpan names, Error *err)
{
    JsonRows *rows = table->rows;
    JsonItems items = json_items(start, table->end);
    for (JsonSpan ignored; json_items_next(&items, &ignored) && json_items_value(&items, &rows->record);) {
        JsonSpan value = rows->record.value;
        if (value.size > MAX_RECORD_BYTES)
            return fail(err, "a record is past the limit of %d MiB", MAX_RECORD_BYTES >> 20);
        bool is_record = !key.start || names.start || opens(value, '{') || value.kind == JSON_NULL;
        if ((is_record ? json_rows_add(rows, names, err) : json_rows_add_under(rows, key, value, err)) < 0)
            return fail_at(table, value.start, err);
        release(table, items.at);
    }
    return check_ending(table, &items, err);
}

static int read_entry(JsonTable *table, const Entry *entry, const char *rest, Error *err)
{
    JsonRows *rows = table->rows;
    const Entry *columns = is_called(table, entry->key, "data") ? find_entry(table, "columns") : NULL;
    bool named = rest != rows->wanted;
    if (check_others(table, entry, named, err) < 0)
        return -1;
    JsonSpan names = columns && opens(columns->value, '[') ? columns->value : (JsonSpan){0}, key;
    JsonItems items = json_items(entry->value.start, table->end);
    while (json_items_next(&items, &key) && json_items_value(&items, &table->record) &&
           table->record.value.kind == JSON_NULL)
        continue;
    if (names.start || table->record.is_object)
        rows->wanted = rest;
    if (read_items(table, entry->value.start, entry->key, names, err) < 0)
        return -1;
    // The user named the list, and not the column of its records.
    return named && !rows->wanted ? survey_judge(&rows->reading->survey, err) : 0;
}

int read_json_table(bool *is_table, JsonRows *rows, const char *text, size_t size, bool mapped, Error *err)
{
    JsonTable *table = xcalloc(1, sizeof *table);
    table->rows = rows;
    table->text = table->released = text;
    table->end = text + size;
    table->mapped = mapped;
    int status = take_shape(is_table, table, err);
    if (status == 0 && *is_table && is_by_row(table)) {
        status = read_items(table, text, (JsonSpan){0}, (JsonSpan){0}, err);
    } else if (status == 0 && *is_table) {
        const char *rest = NULL;
        const Entry *entry = choose_entry(&rest, table);
        *is_table = table->keys == table->count && !holds_one_record(table, entry, rest);
        status = *is_table ? read_entry(table, entry, rest, err) : 0;
    }
    free(table->record.members);
    free(table);
    return status;
}
