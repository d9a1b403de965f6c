// JSON to Plan, by tables of members. A member that is left out is 0 and does not enter the hash, so a new member
// changes neither the meaning nor the hash of a stored plan.
#include "base/json.h"
#include "base/memory.h"
#include "plan/check.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef enum { MEMBER_INT, MEMBER_NUMBER, MEMBER_WORD, MEMBER_NAME, MEMBER_NUMBERS, MEMBER_OBJECTS, MEMBER_TABLE } Type;

typedef struct Member {
    const char *key;
    Type type;
    size_t offset;
    double min, max;            // of a number; for a list, max is its most items
    const char *const *words;   // MEMBER_WORD: stored as the word's index
    size_t count_offset, each;  // lists
    const struct Member *items; // MEMBER_OBJECTS are stored in place; a MEMBER_TABLE is allocated, and starts at 1
} Member;

// clang-format off
#define INT(T, m, low, high) {#m, MEMBER_INT, offsetof(T, m), .min = (low), .max = (high)}
#define ID(T, m) INT(T, m, 0, MAX_ITEMS)
#define NUMBER(T, m, low, high) {#m, MEMBER_NUMBER, offsetof(T, m), .min = (low), .max = (high)}
#define WORD(T, m, list) {#m, MEMBER_WORD, offsetof(T, m), .words = (list)}
#define NAME(T) {"name", MEMBER_NAME, .offset = offsetof(T, name)}
#define LIST(T, m, type, count, most, members) \
    {#m, type, offsetof(T, m), .max = (most), .count_offset = offsetof(T, count), .each = sizeof *((T *)0)->m, .items = (members)}

enum { MAX_ITEMS = 4096 };
#define LARGEST 1e9

static const char *const axes[] = {"time", "step", NULL};
static const char *const optimisers[] = {"adamw", "muon", "row_rmsprop", NULL};
static const char *const inits[] = {"constant", "normal", "uniform", NULL};
static const char *const ops[OP_COUNT + 1] = {"embed", "norm", "mix", "linear", "mlp", "attention", "head_loss",
                                              "scale", "activate"};
static const char *const activations[ACTIVATION_COUNT + 1] = {"relu2", "gelu", "silu", "relu", "sigmoid", "tanh",
                                                              "identity"};

static const Member schedule_members[] = {
    WORD(PlanSchedule, axis, axes),
    LIST(PlanSchedule, at, MEMBER_NUMBERS, count, MAX_SCHEDULE_POINTS, NULL),
    LIST(PlanSchedule, values, MEMBER_NUMBERS, value_count, MAX_SCHEDULE_POINTS, NULL),
    {0},
};

static const Member group_members[] = {
    NAME(PlanGroup),
    WORD(PlanGroup, optimiser, optimisers),
    NUMBER(PlanGroup, lr, 0, 1e4),
    NUMBER(PlanGroup, beta1, 0, 0.999999),
    NUMBER(PlanGroup, beta2, 0, 0.999999),
    NUMBER(PlanGroup, eps, 0, 1),
    NUMBER(PlanGroup, decay, 0, 1e4),
    ID(PlanGroup, lr_schedule),
    ID(PlanGroup, decay_schedule),
    ID(PlanGroup, momentum_schedule),
    LIST(PlanGroup, coefficients, MEMBER_NUMBERS, coefficient_count, 3 * MAX_MUON_STEPS, NULL),
    {0},
};

static const Member param_members[] = {
    NAME(PlanParam),
    INT(PlanParam, rows, 1, 1 << 26),
    INT(PlanParam, cols, 1, 1 << 16),
    INT(PlanParam, ngram, 0, MAX_NGRAM),
    ID(PlanParam, group),
    WORD(PlanParam, init, inits),
    NUMBER(PlanParam, init_value, -1e4, 1e4),
    {0},
};

static const Member term_members[] = {
    ID(PlanTerm, x),
    ID(PlanTerm, weight),
    NUMBER(PlanTerm, scale, -1e4, 1e4),
    {0},
};

static const Member value_members[] = {
    ID(PlanValueTable, table),
    ID(PlanValueTable, gate),
    {0},
};

static const Member node_members[] = {
    NAME(PlanNode),
    WORD(PlanNode, op, ops),
    INT(PlanNode, width, 0, MAX_WIDTH),
    ID(PlanNode, x),
    ID(PlanNode, add_to),
    ID(PlanNode, weight),
    ID(PlanNode, out_weight),
    LIST(PlanNode, terms, MEMBER_OBJECTS, term_count, MAX_MIX_TERMS, term_members),
    INT(PlanNode, heads, 0, MAX_GATES),
    INT(PlanNode, kv_heads, 0, MAX_GATES),
    INT(PlanNode, head_dim, 0, MAX_WIDTH),
    INT(PlanNode, window, 0, 1 << 20),
    INT(PlanNode, qk_norm, 0, 1),
    NUMBER(PlanNode, rope_base, 0, LARGEST),
    LIST(PlanNode, values, MEMBER_OBJECTS, value_count, MAX_VALUE_TABLES, value_members),
    NUMBER(PlanNode, softcap, 0, 1e4),
    ID(PlanNode, other),
    ID(PlanNode, gate),
    ID(PlanNode, gain),
    ID(PlanNode, sharpness),
    INT(PlanNode, shift, 0, 1 << 16),
    INT(PlanNode, normalise, 0, 1),
    WORD(PlanNode, activation, activations),
    INT(PlanNode, gated, 0, 1),
    INT(PlanNode, rope_channels, 0, MAX_WIDTH),
    INT(PlanNode, key_offset, 0, MAX_WIDTH),
    NUMBER(PlanNode, qk_scale, 0, 1e3),
    {0},
};

static const Member plan_members[] = {
    INT(Plan, version, 1, PLAN_VERSION),
    INT(Plan, seq, 1, 1 << 16),
    INT(Plan, vocab, 2, 1 << 17),
    INT(Plan, depth, 0, MAX_ITEMS),
    INT(Plan, tokens_per_step, 1, 1 << 26),
    INT(Plan, rows, 1, 1 << 16),
    ID(Plan, batch_schedule),
    ID(Plan, average_schedule),
    INT(Plan, recompute, 0, 1),
    INT(Plan, fp8, 0, 1),
    NUMBER(Plan, clip, 0, LARGEST),
    LIST(Plan, schedules, MEMBER_TABLE, schedule_count, 256, schedule_members),
    LIST(Plan, groups, MEMBER_TABLE, group_count, 256, group_members),
    LIST(Plan, params, MEMBER_TABLE, param_count, MAX_ITEMS, param_members),
    LIST(Plan, nodes, MEMBER_TABLE, node_count, MAX_ITEMS, node_members),
    {0},
};
// clang-format on

typedef struct {
    Buffer canonical; // what is hashed
    Error *err;
} Parser;

static int read_object(Parser *parser, char *object, const Member *members, const cJSON *json);

static int read_number(Parser *parser, double *out, const Member *member, const cJSON *json)
{
    bool whole = member->type == MEMBER_INT, listed = member->type == MEMBER_NUMBERS;
    double min = listed ? -LARGEST : member->min, max = listed ? LARGEST : member->max;
    if (json && !cJSON_IsNumber(json))
        return fail(parser->err, "%s is not a number", member->key);
    double value = json ? json->valuedouble : 0;
    if (!(value >= min && value <= max) || (whole && value != floor(value)))
        return fail(parser->err, "%s is %.10g; use a %s from %.10g to %.10g", member->key, value,
                    whole ? "whole number" : "number", min, max);
    // To 12 digits, so that one value computed in two ways hashes alike.
    if (value != 0 || listed)
        buffer_printf(&parser->canonical, "%s=%.12g;", member->key, value + 0.0);
    *out = value;
    return 0;
}

static int read_word(Parser *parser, int *out, const Member *member, const cJSON *json)
{
    const char *text = json ? cJSON_GetStringValue(json) : member->words[0];
    for (int i = 0; text && member->words[i]; i++) {
        if (strcmp(text, member->words[i]) != 0)
            continue;
        if (i > 0)
            buffer_printf(&parser->canonical, "%s=%s;", member->key, text);
        *out = i;
        return 0;
    }
    return fail(parser->err, "%s '%.40s' is not known to this version", member->key, text ? text : "");
}

static int read_name(Parser *parser, char *out, const cJSON *json)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";
    const char *text = cJSON_GetStringValue(json);
    if (!text || !*text || strlen(text) >= PLAN_NAME_SIZE || text[strspn(text, allowed)])
        return fail(parser->err, "a name must be 1 to %d letters, digits, '_', '.' or '-'", PLAN_NAME_SIZE - 1);
    memcpy(out, text, strlen(text) + 1);
    return 0;
}

// NOLINTBEGIN(misc-no-recursion): as deep as the tables, which is three levels
static int read_list(Parser *parser, char *object, const Member *member, const cJSON *json)
{
    if (json && !cJSON_IsArray(json))
        return fail(parser->err, "%s is not a list", member->key);
    int count = cJSON_GetArraySize(json);
    if (count > member->max)
        return fail(parser->err, "there are %d %s; the most is %.0f", count, member->key, member->max);
    memcpy(object + member->count_offset, &count, sizeof count);
    char *item = object + member->offset;
    if (member->type == MEMBER_TABLE) {
        char *table = xcalloc((size_t)count + 1, member->each);
        memcpy(item, &table, sizeof table);
        item = table + member->each;
    }
    for (const cJSON *child = json ? json->child : NULL; child; child = child->next, item += member->each) {
        if (!member->items) {
            if (read_number(parser, (double *)item, member, child) < 0)
                return -1;
            continue;
        }
        buffer_printf(&parser->canonical, "%s:", member->key);
        if (read_object(parser, item, member->items, child) < 0)
            return fail_within(parser->err, "%.95s", json_string(child, "name", member->key));
        // Only a parameter's name changes what is computed: it is the seed.
        if (member->items == param_members)
            buffer_puts(&parser->canonical, ((PlanParam *)item)->name);
        buffer_putc(&parser->canonical, '\n');
    }
    return 0;
}

static int read_member(Parser *parser, char *object, const Member *member, const cJSON *json)
{
    void *place = object + member->offset;
    double value = 0;
    switch (member->type) {
    case MEMBER_INT:
        if (read_number(parser, &value, member, json) < 0)
            return -1;
        *(int *)place = (int)value;
        return 0;
    case MEMBER_NUMBER:
        return read_number(parser, place, member, json);
    case MEMBER_WORD:
        return read_word(parser, place, member, json);
    case MEMBER_NAME:
        return read_name(parser, place, json);
    default:
        return read_list(parser, object, member, json);
    }
}

static int read_object(Parser *parser, char *object, const Member *members, const cJSON *json)
{
    if (!cJSON_IsObject(json))
        return fail(parser->err, "it is not a JSON object");
    for (const Member *member = members; member->key; member++)
        if (read_member(parser, object, member, json_get(json, member->key)) < 0)
            return -1;
    // An unknown member would be a meaning that we silently drop.
    for (const cJSON *child = json->child; child; child = child->next) {
        const Member *member = members;
        while (member->key && strcmp(member->key, child->string) != 0)
            member++;
        if (!member->key && strcmp(child->string, "name") != 0)
            return fail(parser->err, "'%.40s' is not known to this version", child->string);
    }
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
    Parser parser = {.err = err};
    int status = read_object(&parser, (char *)plan, plan_members, json) < 0 ? -1 : plan_check(plan, err);
    if (status == 0) {
        plan->text = xformat("%.*s", (int)size, text);
        plan->hash = sha256_of(parser.canonical.data, parser.canonical.size);
        *out = plan;
    } else {
        plan_free(plan);
    }
    buffer_free(&parser.canonical);
    cJSON_Delete(json);
    return status;
}
