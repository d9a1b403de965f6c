// JSON to Plan, by tables of members (plan/op.h).
#include "base/json.h"
#include "base/memory.h"
#include "plan/check.h"
#include "plan/formula.h"
#include "plan/group.h"
#include "plan/migrate.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// clang-format off
#define NAME(T) {"name", MEMBER_NAME, .offset = offsetof(T, name)}
#define LARGEST 1e9

static const char *const axes[] = {"time", "step", NULL};
static const char *const inits[] = {"constant", "normal", "uniform", NULL};

static const Member schedule_members[] = {
    WORD(PlanSchedule, axis, axes),
    LIST(PlanSchedule, at, MEMBER_NUMBERS, count, MAX_SCHEDULE_POINTS, NULL),
    LIST(PlanSchedule, values, MEMBER_NUMBERS, value_count, MAX_SCHEDULE_POINTS, NULL),
    {0},
};

static const Member param_members[] = {
    NAME(PlanParam),
    INT(PlanParam, rows, 1, MAX_TABLE_ROWS),
    INT(PlanParam, cols, 1, 1 << 16),
    INT(PlanParam, ngram, 0, MAX_NGRAM),
    TABLE_INDEX_MEMBERS(PlanParam),
    ID(PlanParam, group),
    WORD(PlanParam, init, inits),
    NUMBER(PlanParam, init_value, -1e4, 1e4),
    ID(PlanParam, copy_of),
    {0},
};

static const Member node_members[] = {
    NAME(PlanNode),
    {"op", MEMBER_OP, .offset = offsetof(PlanNode, op)},
    INT(PlanNode, width, 0, MAX_WIDTH),
    TENSOR(PlanNode, x),
    TENSOR(PlanNode, add_to),
    {0},
};

static const Member operand_members[] = {
    NAME(PlanOperand),
    TENSOR(PlanOperand, tensor),
    ID(PlanOperand, param),
    ID(PlanOperand, schedule),
    INT(PlanOperand, tiled, 0, 1),
    NUMBER(PlanOperand, number, -3e38, 3e38),
    {0},
};

static const Member formula_members[] = {
    {"text", MEMBER_TEXT, .offset = offsetof(PlanFormula, text)},
    {"line", MEMBER_LINE, .offset = offsetof(PlanFormula, line)},
    {"config_line", MEMBER_LINE, .offset = offsetof(PlanFormula, config_line)},
    LIST(PlanFormula, operands, MEMBER_OBJECTS, operand_count, MAX_FORMULA_OPERANDS, operand_members),
    {0},
};

static const Member phase_members[] = {
    NUMBER(Plan, until, 0, 1),
    INT(Plan, seq, 1, 1 << 16),
    INT(Plan, tokens_per_step, 1, 1 << 26),
    INT(Plan, rows, 1, 1 << 16),
    ID(Plan, batch_schedule),
    INT(Plan, recompute, 0, 1),
    INT(Plan, fp8, 0, 1),
    NUMBER(Plan, clip, 0, LARGEST),
    ID(Plan, clip_schedule),
    LIST(Plan, nodes, MEMBER_TABLE, node_count, PLAN_MAX_ITEMS, node_members),
    {0},
};

static const Member plan_members[] = {
    INT(Plan, version, PLAN_VERSION, PLAN_VERSION),
    INT(Plan, seq, 1, 1 << 16),
    INT(Plan, vocab, 2, 1 << 17),
    INT(Plan, depth, 0, PLAN_MAX_ITEMS),
    INT(Plan, tokens_per_step, 1, 1 << 26),
    INT(Plan, rows, 1, 1 << 16),
    ID(Plan, batch_schedule),
    ID(Plan, average_schedule),
    INT(Plan, recompute, 0, 1),
    INT(Plan, fp8, 0, 1),
    NUMBER(Plan, clip, 0, LARGEST),
    ID(Plan, clip_schedule),
    LIST(Plan, schedules, MEMBER_TABLE, schedule_count, 256, schedule_members),
    LIST(Plan, groups, MEMBER_TABLE, group_count, 256, group_members),
    LIST(Plan, params, MEMBER_TABLE, param_count, PLAN_MAX_ITEMS, param_members),
    LIST(Plan, nodes, MEMBER_TABLE, node_count, PLAN_MAX_ITEMS, node_members),
    LIST(Plan, earlier, MEMBER_TABLE, earlier_count, MAX_PHASES, phase_members),
    {0},
};
// clang-format on

typedef struct {
    Buffer canonical; // what is hashed
    Plan *plan;
    PlanNode *node; // the one being read
    Error *err;
} PlanReader;

static int read_object(PlanReader *reader, char *object, const Member *members, const cJSON *json);

static int read_number(PlanReader *reader, double *out, const Member *member, const cJSON *json)
{
    bool whole = member->type == MEMBER_INT || member->type == MEMBER_TENSOR, listed = member->type == MEMBER_NUMBERS;
    double min = listed ? -LARGEST : member->min, max = listed ? LARGEST : member->max;
    if (json && !cJSON_IsNumber(json))
        return fail(reader->err, "%s is not a number", member->key);
    double value = json ? json->valuedouble : 0;
    if (!(value >= min && value <= max) || (whole && value != floor(value)))
        return fail(reader->err, "%s is %.10g; use a %s from %.10g to %.10g", member->key, value,
                    whole ? "whole number" : "number", min, max);
    // To 12 digits, so that one value computed in two ways hashes alike.
    if (value != 0 || listed)
        buffer_printf(&reader->canonical, "%s=%.12g;", member->key, value + 0.0);
    *out = value;
    return 0;
}

static int read_word(PlanReader *reader, int *out, const Member *member, const cJSON *json)
{
    const char *text = json ? cJSON_GetStringValue(json) : member->words[0];
    for (int i = 0; text && member->words[i]; i++) {
        if (strcmp(text, member->words[i]) != 0)
            continue;
        if (i > 0)
            buffer_printf(&reader->canonical, "%s=%s;", member->key, text);
        *out = i;
        return 0;
    }
    return fail(reader->err, "%s '%.40s' is not known to this version", member->key, text ? text : "");
}

static int read_op(PlanReader *reader, PlanNode *node, const cJSON *json)
{
    const char *name = cJSON_IsString(json) ? json->valuestring : json ? "" : op_table[0]->name;
    for (const Op *const *op = op_table; *op; op++) {
        if (strcmp(name, (*op)->name) != 0)
            continue;
        if (op != op_table) // as with any word, the first is the default
            buffer_printf(&reader->canonical, "op=%s;", name);
        node->op = *op;
        node->attributes = xcalloc(1, (*op)->attribute_bytes + 1);
        reader->node = node;
        return 0;
    }
    return fail(reader->err, "op '%.40s' is not known to this version", name);
}

static int add_input(PlanReader *reader, int id)
{
    if (id && !reader->node)
        return fail(reader->err, "it is a tensor, which only an op's formula can read");
    if (id && reader->node->input_count == MAX_NODE_INPUTS)
        return fail(reader->err, "it reads more than %d tensors", MAX_NODE_INPUTS);
    if (id)
        reader->node->inputs[reader->node->input_count++] = id;
    return 0;
}

static int read_name(PlanReader *reader, char *out, const cJSON *json)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";
    const char *text = cJSON_GetStringValue(json);
    if (!text || !*text || strlen(text) >= PLAN_NAME_SIZE || text[strspn(text, allowed)])
        return fail(reader->err, "a name must be 1 to %d letters, digits, '_', '.' or '-'", PLAN_NAME_SIZE - 1);
    memcpy(out, text, strlen(text) + 1);
    return 0;
}

// Spacing does not enter the hash.
static int read_text(PlanReader *reader, char **out, const cJSON *json)
{
    const char *text = cJSON_GetStringValue(json);
    if (!text)
        return fail(reader->err, "a formula has no text");
    *out = xstrdup(text);
    buffer_putc(&reader->canonical, '"');
    for (; *text; text++)
        if (!strchr(" \t\r\n", *text))
            buffer_putc(&reader->canonical, *text);
    buffer_putc(&reader->canonical, '"');
    return 0;
}

// NOLINTBEGIN(misc-no-recursion): as deep as the tables
static int read_formula(PlanReader *reader, PlanFormula **out, const Member *member, const cJSON *json)
{
    Plan *plan = reader->plan;
    if (plan->formula_count == PLAN_MAX_FORMULAS)
        return fail(reader->err, "a model has at most %d formulas", PLAN_MAX_FORMULAS);
    *out = xcalloc(1, sizeof **out);
    (*out)->number = plan->formula_count;
    plan->formulas = array_grow(plan->formulas, (size_t)plan->formula_count, sizeof(PlanFormula *));
    plan->formulas[plan->formula_count++] = *out;
    buffer_printf(&reader->canonical, "%s=", member->key);
    return read_object(reader, (char *)*out, formula_members, json) < 0 ? formula_fail_at(*out, reader->err) : 0;
}

static int read_list(PlanReader *reader, char *object, const Member *member, const cJSON *json)
{
    if (json && !cJSON_IsArray(json))
        return fail(reader->err, "%s is not a list", member->key);
    int count = cJSON_GetArraySize(json);
    if (count > member->max)
        return fail(reader->err, "there are %d %s; the most is %.0f", count, member->key, member->max);
    memcpy(object + member->count_offset, &count, sizeof count);
    char *item = object + member->offset;
    if (member->type == MEMBER_TABLE) {
        char *table = xcalloc((size_t)count + 1, member->each);
        memcpy(item, &table, sizeof table);
        item = table + member->each;
    }
    for (const cJSON *child = json ? json->child : NULL; child; child = child->next, item += member->each) {
        if (!member->items) {
            if (read_number(reader, (double *)item, member, child) < 0)
                return -1;
            continue;
        }
        buffer_printf(&reader->canonical, "%s:", member->key);
        if (read_object(reader, item, member->items, child) < 0)
            return fail_within(reader->err, "%.95s", json_string(child, "name", member->key));
        // Only these names change what is computed: an operand's, a state's, and a parameter's, which is its seed.
        if (member->items == operand_members)
            buffer_puts(&reader->canonical, ((PlanOperand *)item)->name);
        if (member->items == state_members)
            buffer_puts(&reader->canonical, ((PlanState *)item)->name);
        if (member->items == param_members)
            buffer_puts(&reader->canonical, ((PlanParam *)item)->name);
        buffer_putc(&reader->canonical, '\n');
    }
    return 0;
}

static int read_member(PlanReader *reader, char *object, const Member *member, const cJSON *json)
{
    void *place = object + member->offset;
    double value = 0;
    switch (member->type) {
    case MEMBER_INT:
    case MEMBER_TENSOR:
        if (read_number(reader, &value, member, json) < 0)
            return -1;
        *(int *)place = (int)value;
        return member->type == MEMBER_TENSOR ? add_input(reader, (int)value) : 0;
    case MEMBER_OP:
        return read_op(reader, (PlanNode *)object, json);
    case MEMBER_FORMULA:
        return json ? read_formula(reader, place, member, json) : 0;
    case MEMBER_TEXT:
        return read_text(reader, place, json);
    case MEMBER_LINE:
        *(int *)place = cJSON_IsNumber(json) && json->valueint > 0 ? json->valueint : 0;
        return 0;
    case MEMBER_NUMBER:
        return read_number(reader, place, member, json);
    case MEMBER_WORD:
        return read_word(reader, place, member, json);
    case MEMBER_NAME:
        return read_name(reader, place, json);
    default:
        return read_list(reader, object, member, json);
    }
}

static int read_members(PlanReader *reader, char *object, const Member *members, const cJSON *json)
{
    for (const Member *member = members; member && member->key; member++)
        if (read_member(reader, object, member, json_get(json, member->key)) < 0)
            return -1;
    return 0;
}

static bool has_member(const Member *members, const char *key)
{
    while (members && members->key && strcmp(members->key, key) != 0)
        members++;
    return members && members->key;
}

static int read_object(PlanReader *reader, char *object, const Member *members, const cJSON *json)
{
    if (!cJSON_IsObject(json))
        return fail(reader->err, "it is not a JSON object");
    if (read_members(reader, object, members, json) < 0)
        return -1;
    const Member *own = members == node_members ? reader->node->op->members : NULL;
    if (own && read_members(reader, reader->node->attributes, own, json) < 0)
        return -1;
    // An unknown member would be a meaning that we silently drop.
    for (const cJSON *child = json->child; child; child = child->next)
        if (!has_member(members, child->string) && !has_member(own, child->string) &&
            strcmp(child->string, "name") != 0)
            return fail(reader->err, "'%.40s' is not known to this version", child->string);
    return 0;
}
// NOLINTEND(misc-no-recursion)

int plan_parse(Plan **out, const char *text, size_t size, Error *err)
{
    cJSON *json = NULL;
    if (size > PLAN_MAX_BYTES)
        return fail(err, "the plan is %zu bytes; the limit is %d", size, PLAN_MAX_BYTES);
    if (json_parse(&json, text, size, err) < 0)
        return fail_within(err, "the plan");
    Plan *plan = xcalloc(1, sizeof *plan);
    PlanReader reader = {.plan = plan, .err = err};
    int status = -1;
    if (plan_migrate(json, err) == 0 && read_object(&reader, (char *)plan, plan_members, json) == 0)
        status = plan_check(plan, err);
    if (status == 0) {
        plan->text = xformat("%.*s", (int)size, text);
        plan->hash = sha256_of(reader.canonical.data, reader.canonical.size);
        *out = plan;
    } else {
        plan_free(plan);
    }
    buffer_free(&reader.canonical);
    cJSON_Delete(json);
    return status;
}
