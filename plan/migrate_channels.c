// Version 1 had the ops scale and activate, and named an MLP's activation. Each becomes what the DSL now prints for it.
#include "base/memory.h"
#include "plan/migrate.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TEXT_SIZE = 64 };

// Takes the node's activation, as a formula of x, times y if it is `gated`. False if it is not one of version 1's.
static bool take_activation(char text[TEXT_SIZE], cJSON *node, bool gated)
{
    static const char *const texts[][2] = {
        {"relu2", "square(relu(x))"}, {"gelu", "gelu(x)"}, {"silu", "silu(x)"}, {"relu", "relu(x)"},
        {"sigmoid", "sigmoid(x)"},    {"tanh", "tanh(x)"}, {"identity", "x"},
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        if (strcmp(json_string(node, "activation", "relu2"), texts[i][0]) == 0) {
            snprintf(text, TEXT_SIZE, "%s%s", texts[i][1], gated ? " * y" : "");
            cJSON_DeleteItemFromObjectCaseSensitive(node, "activation");
            return true;
        }
    }
    return false;
}

static void migrate_mlp(cJSON *node)
{
    char text[TEXT_SIZE];
    if (take_activation(text, node, json_number(node, "gated", 0) != 0) && strcmp(text, "square(relu(x))") != 0)
        migrate_add_formula(node, "activation_formula", text);
}

static cJSON *become_compute(cJSON *node, const char *text)
{
    cJSON_ReplaceItemInObjectCaseSensitive(node, "op", cJSON_CreateString("compute"));
    cJSON *formula = migrate_add_formula(node, "formula", text);
    migrate_add_operand(formula, "x", "tensor", migrate_take(node, "x"));
    return formula;
}

static void migrate_activate(cJSON *node)
{
    char text[TEXT_SIZE];
    double other = migrate_take(node, "other");
    if (!take_activation(text, node, other != 0))
        return;
    cJSON *formula = become_compute(node, text);
    if (other != 0)
        migrate_add_operand(formula, "y", "tensor", other);
}

static void migrate_gain_or_shift(cJSON *node)
{
    double gain = migrate_take(node, "gain");
    if (gain == 0) {
        migrate_add_operand(become_compute(node, "prev(x, by)"), "by", "number", migrate_take(node, "shift"));
        return;
    }
    const char *text = migrate_take(node, "normalise") != 0 ? "gain * norm(x)" : "gain * x";
    migrate_add_operand(become_compute(node, text), "gain", "param", gain);
}

// The gates become a node of their own, with this one's id.
static void migrate_gate(cJSON *plan, cJSON *node, int id)
{
    const cJSON *weight = cJSON_GetArrayItem(json_get(plan, "params"), (int)json_count(node, "gate", INT32_MAX, 0) - 1);
    cJSON *gates = migrate_insert_node(plan, id, json_string(node, "name", ""), "gates");
    cJSON_AddNumberToObject(gates, "x", migrate_take(node, "other"));
    cJSON_AddNumberToObject(gates, "weight", migrate_take(node, "gate"));
    cJSON_AddNumberToObject(gates, "width", json_number(weight, "rows", 0));
    double gain = migrate_take(node, "gain"), add = migrate_take(node, "add_to");
    cJSON *formula = become_compute(node, "g * gain * prev(x, shift) + add");
    migrate_add_operand(formula, "g", "tensor", id);
    migrate_add_operand(formula, "gain", gain != 0 ? "param" : "number", gain != 0 ? gain : 1);
    migrate_add_operand(formula, "shift", "number", migrate_take(node, "shift"));
    migrate_add_operand(formula, "add", "tensor", add);
}

void migrate_channels(cJSON *plan)
{
    const cJSON *nodes = json_get(plan, "nodes");
    int id = 1;
    for (cJSON *node = cJSON_IsArray(nodes) ? nodes->child : NULL; node; node = node->next, id++) {
        const char *op = json_string(node, "op", "");
        if (strcmp(op, "mlp") == 0)
            migrate_mlp(node);
        else if (strcmp(op, "activate") == 0)
            migrate_activate(node);
        else if (strcmp(op, "scale") == 0 && json_get(node, "gate"))
            migrate_gate(plan, node, id++);
        else if (strcmp(op, "scale") == 0)
            migrate_gain_or_shift(node);
    }
}
