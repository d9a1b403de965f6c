// The options that choose an LLM.
#pragma once

#include "cli/command.h"
#include "llm/llm.h"

extern const Option llm_options[];

// The texts point into `args`. The cap is the command's own --max-dollars, and the client's notes go to standard error.
LlmOptions llm_options_read(const Args *args);
