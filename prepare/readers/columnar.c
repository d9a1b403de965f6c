#include "prepare/readers/columnar.h"

#include "base/memory.h"
#include "prepare/readers/column.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { WEIGHED_ROWS = 100 }; // of each group

static int add_from_json(void *context, const JsonLeaf *leaf, Error *err)
{
    Columnar *table = context;
    Part part = part_of(table->column, leaf->name, leaf->in_list || table->leaf->in_list);
    if (part == PART_NONE || leaf->string.kind == JSON_NULL)
        return 0;
    json_unescape(&table->scratch, leaf->string);
    return row_add(&table->row, part, table->leaf->in_list ? table->item : leaf->item, table->scratch.data,
                   table->scratch.size, err);
}

int columnar_add(Columnar *table, size_t item, const char *text, size_t size, Error *err)
{
    if (table->weighing) {
        table->leaf->text_bytes += may_be_sentences(text, size) ? (int64_t)size : 0;
        return 0;
    }
    if (!table->leaf->is_json)
        return row_add(&table->row, table->part, item, text, size, err);
    Buffer value = {0};
    buffer_append(&value, text, size);
    buffer_putc(&value, ' '); // ends a number
    size_t end = 0;
    table->item = item;
    int status = json_record_scan(&table->json, value.data, value.size, &end)
                     ? json_walk(table->json.value, table->leaf->name, add_from_json, table, err)
                     : fail(err, "column '%s' is marked as JSON, and this value is not", table->leaf->name);
    buffer_free(&value);
    return status;
}

static Part part_of_leaf(const Columnar *table, const Leaf *leaf)
{
    if (!leaf->is_string || !table->column)
        return PART_NONE;
    size_t length = strlen(leaf->name);
    bool leads_in = leaf->is_json && !strncmp(table->column, leaf->name, length) && table->column[length] == '.';
    return leads_in ? PART_TEXT : part_of(table->column, leaf->name, leaf->in_list);
}

// Estimates the text of the group in each leaf that is not being read. One that cannot be decoded is not the text.
static void weigh(Columnar *table, int64_t rows)
{
    Error ignored;
    int64_t sampled = MIN(rows, WEIGHED_ROWS);
    table->weighing = true;
    for (size_t i = 0; i < table->leaves.count; i++) {
        Leaf *leaf = table->leaf = &table->leaves.items[i];
        leaf->text_bytes = 0;
        if (!sampled || !leaf->is_string || part_of_leaf(table, leaf) != PART_NONE)
            continue;
        int status = table->start(table, i, &ignored);
        for (int64_t row = 0; row < sampled && status == 0; row++)
            status = table->next(table, i, &ignored);
        leaf->text_bytes = MIN(leaf->text_bytes / sampled, INT32_MAX) * rows;
    }
    table->weighing = false;
}

static bool is_judged(const Columnar *table)
{
    return !table->reading->options->column && !table->reading->options->published;
}

int columnar_choose(Columnar *table, int64_t rows, Error *err)
{
    const ReadOptions *options = table->reading->options;
    if (is_judged(table) && table->leaves.count <= MAX_LEAVES)
        weigh(table, rows);
    if (leaves_choose(&table->column, &table->reading->survey, table->leaves, options->column, err) < 0)
        return -1;
    return charset_open(&table->charset, options->encoding, err);
}

// Flat columns beside one called `text` are not its rivals.
static void survey_others(Columnar *table, int64_t rows)
{
    bool called_text = column_names_match(table->column, "text"), any_nested = false;
    for (size_t i = 0; i < table->leaves.count; i++)
        any_nested |= table->leaves.items[i].is_nested && table->leaves.items[i].is_string;
    if (!any_nested)
        return;
    weigh(table, rows);
    for (const Leaf *leaf = table->leaves.items; leaf < table->leaves.items + table->leaves.count; leaf++)
        if (leaf->is_nested || !called_text)
            survey_add_rival(&table->reading->survey, leaf->name, strlen(leaf->name), leaf->text_bytes);
}

static int read_row(Columnar *table, const size_t *leaves, const Part *parts, size_t count, Error *err)
{
    Reading *reading = table->reading;
    bool kept = true;
    if (table->keeps && table->keeps(&kept, table, err) < 0)
        return -1;
    for (size_t i = 0; i < count; i++) {
        table->leaf = &table->leaves.items[leaves[i]];
        table->part = parts[i];
        if (table->next(table, leaves[i], err) < 0)
            return -1;
    }
    const Buffer *text = row_take(&table->row);
    reading->sink.counts.empty_documents += kept && !text;
    if (!kept || !text)
        return 0;
    if (reading->options->published)
        return reading_add(reading, buffer_text(text), text->size, err);
    size_t used = 0;
    buffer_resize(&table->scratch, 0);
    if (!charset_convert(&table->scratch, &used, &table->charset, buffer_text(text), text->size, true))
        return fail_encoding(err, text->data[used], reading->options->encoding);
    return reading_add(reading, buffer_text(&table->scratch), table->scratch.size, err);
}

int columnar_read_group(Columnar *table, int64_t rows, Error *err)
{
    size_t *leaves = xcalloc(table->leaves.count, sizeof *leaves), count = 0;
    Part *parts = xcalloc(table->leaves.count, sizeof *parts);
    int status = 0;
    table->reading->sink.new_group = true;
    if (is_judged(table))
        survey_others(table, rows);
    for (size_t i = 0; i < table->leaves.count && status == 0; i++)
        if ((parts[count] = part_of_leaf(table, &table->leaves.items[i])) != PART_NONE)
            status = table->start(table, leaves[count++] = i, err);
    for (int64_t row = 0; row < rows && status == 0; row++)
        if (read_row(table, leaves, parts, count, err) < 0)
            status = fail_within(err, "row %" PRId64, row);
    free(leaves);
    free(parts);
    return status;
}

void columnar_free(Columnar *table)
{
    leaves_free(&table->leaves);
    free(table->column);
    row_free(&table->row);
    free(table->json.members);
    charset_close(&table->charset);
    buffer_free(&table->scratch);
}
