// The history as the LLM reads it. Its size is bounded, so older trials get fewer words, but each leaves a trace.
#pragma once

#include "agent/history.h"

// Appends at most about `budget_bytes`.
void digest_append(Buffer *out, const History *history, size_t budget_bytes);
