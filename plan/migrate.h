// Rewrites the JSON of a version 1 plan as version 2, to which everything else keeps. The JSON has not been checked,
// so a step must bear any shape, and leave what it does not understand for the reader to refuse.
#pragma once

#include "base/json.h"

int plan_migrate(cJSON *plan, Error *err);

// ---- For the steps ----

// A formula's member, to which its operands are then added in order.
cJSON *migrate_add_formula(cJSON *object, const char *key, const char *text);
// `kind` is "tensor", "param", "schedule" or "number".
cJSON *migrate_add_operand(cJSON *formula, const char *name, const char *kind, double value);
// Removes a member that is a number, and gives it, or 0.
double migrate_take(cJSON *object, const char *key);
// Gives a new node this id, and the later ones the next, in every member named x, add_to, other or tensor.
cJSON *migrate_insert_node(cJSON *plan, int id, const char *name, const char *op);
