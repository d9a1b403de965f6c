// Version 1 names one of three optimisers. Each becomes what its definition in plan/dsl/optimisers.h prints.
#include "plan/dsl/ops.h"
#include "plan/migrate.h"

static void add_state(cJSON *states, const char *name, const char *span)
{
    cJSON *state = cJSON_CreateObject();
    cJSON_AddStringToObject(state, "name", name);
    cJSON_AddStringToObject(state, "span", span);
    cJSON_AddItemToArray(states, state);
}

static void move_number(cJSON *rule, cJSON *group, const char *key)
{
    migrate_add_operand(rule, key, "number", migrate_take(group, key));
}

static void migrate_group(cJSON *group)
{
    const char *kind = json_string(group, "optimiser", "adamw");
    bool is_adamw = !strcmp(kind, "adamw"), is_muon = !strcmp(kind, "muon");
    if (!is_adamw && !is_muon && strcmp(kind, "row_rmsprop") != 0)
        return;
    cJSON_DeleteItemFromObjectCaseSensitive(group, "optimiser");
    cJSON *rule = migrate_add_formula(group, "rule", is_adamw ? ADAMW_RULE : is_muon ? MUON_RULE : ROW_RMSPROP_RULE);
    cJSON *states = cJSON_AddArrayToObject(group, "states");
    if (is_adamw || is_muon)
        add_state(states, "moment1", "weight");
    add_state(states, "moment2", is_adamw ? "weight" : is_muon ? "line" : "row");
    if (is_adamw)
        move_number(rule, group, "beta1");
    if (is_muon)
        migrate_add_operand(rule, "momentum", "schedule", migrate_take(group, "momentum_schedule"));
    move_number(rule, group, "beta2");
    if (!is_muon)
        move_number(rule, group, "eps");
    move_number(rule, group, "decay");
    double schedule = migrate_take(group, "decay_schedule");
    migrate_add_operand(rule, "decay_schedule", schedule != 0 ? "schedule" : "number", schedule != 0 ? schedule : 1);
}

void migrate_groups(cJSON *plan)
{
    const cJSON *groups = json_get(plan, "groups");
    for (cJSON *group = cJSON_IsArray(groups) ? groups->child : NULL; group; group = group->next)
        if (cJSON_IsObject(group))
            migrate_group(group);
}
