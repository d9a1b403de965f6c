#pragma once

#include "plan/plan.h"

// The rules that tie a parsed plan's parts together. A plan that passes can be run with no further checks.
int plan_check(Plan *plan, Error *err);
