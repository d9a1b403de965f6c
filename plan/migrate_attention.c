// Version 1's sharpness, key offset and output gate become the formulas that plan/dsl/attention.h writes for them.
#include "plan/migrate.h"

#include <stdio.h>
#include <string.h>

void migrate_attention(cJSON *plan)
{
    cJSON *nodes = cJSON_GetObjectItemCaseSensitive(plan, "nodes"), *node = cJSON_IsArray(nodes) ? nodes->child : NULL;
    for (int id = 1; node; node = node->next, id++) {
        if (strcmp(json_string(node, "op", ""), "attention") != 0)
            continue;
        double sharpness = migrate_take(node, "sharpness"), offset = migrate_take(node, "key_offset");
        double gate = migrate_take(node, "gate"), half = json_number(node, "head_dim", 0) / 2;
        if (sharpness != 0)
            migrate_add_operand(migrate_add_formula(node, "on_q", "q * exp(sharpness)"), "sharpness", "param",
                                sharpness);
        if (offset != 0) {
            char text[128];
            snprintf(text, sizeof text, "channel() - %g * floor((channel() + 0.5) / %g) < %g ? k : prev(k)", half, half,
                     half - offset / 2);
            migrate_add_formula(node, "on_k", text);
        }
        if (gate != 0) {
            cJSON *gates = migrate_insert_node(plan, id, json_string(node, "name", ""), "gates");
            cJSON_AddNumberToObject(gates, "x", json_number(node, "x", 0));
            cJSON_AddNumberToObject(gates, "weight", gate);
            cJSON_AddNumberToObject(gates, "width", json_number(node, "heads", 0));
            migrate_add_operand(migrate_add_formula(node, "on_heads", "y * out_gate"), "out_gate", "tensor", id++);
        }
    }
}
