#include "plan/migrate.h"

#include "plan/plan.h"

#include <string.h>

// A step is `void migrate_NAME(cJSON *plan)`, in plan/migrate_NAME.c.
// clang-format off
#define STEPS(X) \
    X(groups) \
    X(channels) \
    X(attention)
// clang-format on

#define DECLARE(name) void migrate_##name(cJSON *plan);
STEPS(DECLARE)

// Each inserted node costs a walk over the others.
enum { MAX_NODE_VALUES = 32 * PLAN_MAX_ITEMS };

static int count_values(const cJSON *item) // NOLINT(misc-no-recursion): cJSON bounds the depth
{
    int count = 1;
    for (const cJSON *child = item ? item->child : NULL; child; child = child->next)
        count += count_values(child);
    return count;
}

int plan_migrate(cJSON *plan, Error *err)
{
    if (json_number(plan, "version", 0) != 1)
        return 0;
    int nodes = cJSON_GetArraySize(json_get(plan, "nodes"));
    if (nodes > PLAN_MAX_ITEMS)
        return fail(err, "there are %d nodes; the most is %d", nodes, PLAN_MAX_ITEMS);
    if (count_values(json_get(plan, "nodes")) > MAX_NODE_VALUES)
        return fail(err, "its nodes hold more than %d values", MAX_NODE_VALUES);
#define RUN(name) migrate_##name(plan);
    STEPS(RUN)
    cJSON_ReplaceItemInObjectCaseSensitive(plan, "version", cJSON_CreateNumber(PLAN_VERSION));
    return 0;
}

cJSON *migrate_add_formula(cJSON *object, const char *key, const char *text)
{
    cJSON *formula = cJSON_AddObjectToObject(object, key);
    cJSON_AddStringToObject(formula, "text", text);
    cJSON_AddArrayToObject(formula, "operands");
    return formula;
}

cJSON *migrate_add_operand(cJSON *formula, const char *name, const char *kind, double value)
{
    cJSON *operand = cJSON_CreateObject();
    cJSON_AddStringToObject(operand, "name", name);
    cJSON_AddNumberToObject(operand, kind, value);
    cJSON_AddItemToArray(cJSON_GetObjectItemCaseSensitive(formula, "operands"), operand);
    return operand;
}

double migrate_take(cJSON *object, const char *key)
{
    double value = json_number(object, key, 0);
    if (cJSON_IsNumber(json_get(object, key)))
        cJSON_DeleteItemFromObjectCaseSensitive(object, key);
    return value;
}

static bool names_a_node(const char *key)
{
    return key && (!strcmp(key, "x") || !strcmp(key, "add_to") || !strcmp(key, "other") || !strcmp(key, "tensor"));
}

static void renumber(cJSON *item, int from) // NOLINT(misc-no-recursion): cJSON bounds the depth
{
    if (cJSON_IsNumber(item) && item->valuedouble >= from && names_a_node(item->string))
        cJSON_SetNumberHelper(item, item->valuedouble + 1);
    for (cJSON *child = item->child; child; child = child->next)
        renumber(child, from);
}

cJSON *migrate_insert_node(cJSON *plan, int id, const char *name, const char *op)
{
    cJSON *nodes = cJSON_GetObjectItemCaseSensitive(plan, "nodes"), *node = cJSON_CreateObject();
    cJSON_AddStringToObject(node, "name", name);
    cJSON_AddStringToObject(node, "op", op);
    // Some releases of cJSON_InsertItemInArray fail in the middle of an array, so the later nodes go round to the end.
    cJSON_AddItemToArray(nodes, node);
    for (cJSON *later = cJSON_GetArrayItem(nodes, id - 1), *next; later && later != node; later = next) {
        next = later->next;
        renumber(later, id);
        cJSON_AddItemToArray(nodes, cJSON_DetachItemViaPointer(nodes, later));
    }
    return node;
}
