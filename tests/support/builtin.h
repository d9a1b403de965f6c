// The built-in source, changed and compiled as the tests need it.
#pragma once

#include "plan/compile.h"

// `assignments` is NAME=VALUE words with spaces between them. The caller releases the result.
Source builtin_with(const char *assignments);
// With AUTO resolved for the CPU tier.
Plan *builtin_plan(const char *assignments, int seq, int vocab);
