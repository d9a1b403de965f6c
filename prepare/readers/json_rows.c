#include "prepare/readers/json_rows.h"

#include "base/memory.h"
#include "base/text.h"
#include "prepare/readers/column.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Whether the key is the name, or where the name leads into.
static bool is_root_of(JsonSpan key, const char *name)
{
    return strlen(name) >= key.size && memcmp(key.start, name, key.size) == 0 &&
           (!name[key.size] || name[key.size] == '.');
}

static const JsonMember *find_flat(const JsonRows *rows)
{
    size_t length = rows->column ? strlen(rows->column) : 0;
    for (size_t i = 0; rows->column && !rows->is_nested && i < rows->record.member_count; i++) {
        const JsonMember *member = &rows->record.members[i];
        if (member->key.size == length && memcmp(member->key.start, rows->column, length) == 0)
            return member->value.kind == JSON_STRING || member->value.kind == JSON_NULL ? member : NULL;
    }
    return NULL;
}

static int note_leaf(void *context, const JsonLeaf *found, Error *err)
{
    (void)err;
    JsonRows *rows = context;
    Leaves *leaves = &rows->leaves;
    const char *wanted = rows->column ? rows->column : rows->wanted;
    // A null counts only where the text is expected.
    bool named = wanted ? column_names_match(found->name, wanted) : text_ends_with(found->name, ".text");
    size_t i = 0;
    if (leaves->count > MAX_LEAVES || (found->string.kind == JSON_NULL && !named))
        return 0;
    while (i < leaves->count && strcmp(leaves->items[i].name, found->name) != 0)
        i++;
    if (i == leaves->count)
        leaves_add(leaves,
                   (Leaf){(char *)found->name, .is_string = true, .is_nested = true, .in_list = found->in_list});
    if (may_be_sentences(found->string.start, found->string.size))
        leaves->items[i].text_bytes += (int64_t)found->string.size;
    return 0;
}

// Fills rows->leaves. False if the record's chat, or the nested column that is wanted, is empty.
static bool find_leaves(JsonRows *rows, const char *wanted, Error *err)
{
    const char *name = wanted ? wanted : "text";
    bool is_empty = false, has_flat = false;
    leaves_free(&rows->leaves);
    for (size_t i = 0; i < rows->record.member_count; i++) {
        const JsonMember *member = &rows->record.members[i];
        JsonKind kind = member->value.kind;
        size_t before = rows->leaves.count;
        json_unescape(&rows->scratch, member->key);
        char *key = (char *)buffer_text(&rows->scratch);
        if (kind == JSON_NESTED)
            json_walk(member->value, key, note_leaf, rows, err);
        if (rows->leaves.count > before)
            continue;
        bool named = column_names_match(key, name);
        has_flat |= named && kind == JSON_STRING;
        is_empty |= (kind == JSON_NULL || (kind == JSON_NESTED && member->value.size == strlen("[]"))) &&
                    (wanted ? is_root_of(member->key, wanted) : is_chat_name(key, strlen(key)));
        leaves_add(&rows->leaves, (Leaf){key, .is_string = kind == JSON_STRING || (kind == JSON_NULL && named),
                                         .text_bytes = (int64_t)member->text_bytes});
    }
    return has_flat || !is_empty;
}

static int add_leaf(void *context, const JsonLeaf *leaf, Error *err)
{
    JsonRows *rows = context;
    if (leaf->string.kind == JSON_NULL)
        return 0;
    Part part = part_of(rows->column, leaf->name, leaf->in_list);
    if (part == PART_NONE) {
        if (may_be_sentences(leaf->string.start, leaf->string.size))
            survey_add_rival(&rows->reading->survey, leaf->name, strlen(leaf->name), (int64_t)leaf->string.size);
        return 0;
    }
    json_unescape(&rows->scratch, leaf->string);
    return row_add(&rows->row, part, leaf->item, rows->scratch.data, rows->scratch.size, err);
}

static int add_nested(JsonRows *rows, Error *err)
{
    if (json_walk(rows->record.value, "", add_leaf, rows, err) < 0)
        return -1;
    const Buffer *text = row_take(&rows->row);
    rows->reading->sink.counts.empty_documents += !text;
    return text ? reading_add(rows->reading, buffer_text(text), text->size, err) : 0;
}

static int add_string(JsonRows *rows, JsonSpan text, Error *err)
{
    if (text.kind == JSON_NULL) {
        rows->reading->sink.counts.empty_documents++;
        return 0;
    }
    json_unescape(&rows->scratch, text);
    return reading_add(rows->reading, rows->scratch.data, rows->scratch.size, err);
}

static int add_flat(JsonRows *rows, const JsonMember *chosen, Error *err)
{
    for (size_t i = 0; i < rows->record.member_count; i++) {
        const JsonMember *other = &rows->record.members[i];
        if (other != chosen)
            survey_add_rival(&rows->reading->survey, other->key.start, other->key.size, (int64_t)other->text_bytes);
    }
    return add_string(rows, chosen->value, err);
}

// For the first record, and for any that spells the column's name another way or lacks it.
static int choose_and_add(JsonRows *rows, Error *err)
{
    Survey *survey = &rows->reading->survey;
    const char *wanted = rows->column ? rows->column : rows->wanted;
    char *name = NULL;
    if (!find_leaves(rows, wanted, err))
        return add_string(rows, (JsonSpan){.kind = JSON_NULL}, err);
    int status = leaves_choose(&name, survey, rows->leaves, wanted, err);
    survey->no_column &= !column_names_match(rows->column ? rows->column : "", "text");
    if (status < 0)
        return -1;
    free(rows->column);
    rows->column = name;
    rows->is_nested = false;
    for (size_t i = 0; i < rows->record.member_count; i++) {
        const JsonMember *member = &rows->record.members[i];
        json_unescape(&rows->scratch, member->key);
        if ((member->value.kind == JSON_STRING || member->value.kind == JSON_NULL) &&
            strcmp(buffer_text(&rows->scratch), name) == 0)
            return add_flat(rows, member, err);
    }
    rows->is_nested = true;
    return add_nested(rows, err);
}

static int add_object(JsonRows *rows, Error *err)
{
    const JsonMember *flat = find_flat(rows);
    if (flat)
        return add_flat(rows, flat, err);
    for (size_t i = 0; rows->is_nested && i < rows->record.member_count; i++)
        if (is_root_of(rows->record.members[i].key, rows->column))
            return add_nested(rows, err);
    return choose_and_add(rows, err);
}

static void append_span(Buffer *out, JsonSpan span, bool quoted)
{
    buffer_puts(out, quoted ? "\"" : "");
    buffer_append(out, span.start, span.size);
    buffer_puts(out, quoted ? "\"" : "");
}

static void make_member(Buffer *out, JsonSpan key, JsonSpan value)
{
    buffer_puts(out, out->size > 1 ? "," : "");
    append_span(out, key, true);
    buffer_putc(out, ':');
    append_span(out, value, value.kind == JSON_STRING);
}

static void make_object(Buffer *out)
{
    buffer_resize(out, 0);
    buffer_putc(out, '{');
}

static int add_made(JsonRows *rows, Error *err)
{
    size_t at = 0;
    buffer_putc(&rows->made, '}');
    if (!json_record_scan(&rows->record, rows->made.data, rows->made.size, &at))
        return fail(err, "expected %s", rows->record.expected);
    return add_object(rows, err);
}

int json_rows_add_under(JsonRows *rows, JsonSpan key, JsonSpan value, Error *err)
{
    make_object(&rows->made);
    make_member(&rows->made, key, value);
    return add_made(rows, err);
}

// A list is a row whose columns are `names`, else 1, 2 and so on. One of objects alone is a chat's turns.
static int add_list(JsonRows *rows, JsonSpan names, Error *err)
{
    JsonSpan list = rows->record.value, ignored;
    JsonItems values = json_items(list.start, list.start + list.size);
    JsonItems keys = names.start ? json_items(names.start, names.start + names.size) : (JsonItems){0};
    size_t count = 0, objects = 0;
    make_object(&rows->made);
    while (json_items_next(&values, &ignored) && json_items_value(&values, &rows->record)) {
        char number[24];
        JsonSpan value = rows->record.value;
        JsonSpan key = {JSON_STRING, number, (size_t)snprintf(number, sizeof number, "%zu", ++count)};
        objects += rows->record.is_object;
        if (names.start && !(json_items_next(&keys, &ignored) && json_items_value(&keys, &rows->record)))
            return fail(err, "the row has more values than 'columns' has names");
        make_member(&rows->made, names.start && rows->record.value.kind != JSON_NESTED ? rows->record.value : key,
                    value);
    }
    if (!names.start && objects == count)
        return json_rows_add_under(rows, (JsonSpan){JSON_STRING, "messages", strlen("messages")}, list, err);
    return add_made(rows, err);
}

int json_rows_refuse(JsonRows *rows, Error *err)
{
    rows->reading->survey.no_column = !rows->column;
    return fail(err, "the record is neither an object nor a string; {\"text\": \"...\"} would work");
}

int json_rows_add(JsonRows *rows, JsonSpan names, Error *err)
{
    JsonSpan value = rows->record.value;
    if (value.kind == JSON_NESTED)
        return rows->record.is_object ? add_object(rows, err) : add_list(rows, names, err);
    return value.kind == JSON_OTHER ? json_rows_refuse(rows, err) : add_string(rows, value, err);
}

void json_rows_free(JsonRows *rows)
{
    free(rows->column);
    free(rows->record.members);
    row_free(&rows->row);
    leaves_free(&rows->leaves);
    buffer_free(&rows->scratch);
    buffer_free(&rows->made);
}
