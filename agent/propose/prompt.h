// What the LLM is told.
#pragma once

#include "agent/propose/proposer.h"

extern const char program_text[]; // the built-in program.md

enum { PROMPT_HISTORY_BYTES = 64 * 1024 };

// The part that stays the same from one request to the next: the task, the reply's form, the ops and the user's brief.
void prompt_system(Buffer *out, const char *program);

// The source, the machine, the history in at most about `history_bytes`, the tuner's state and what is in flight.
// `rejected` lists recent proposals that never trained, and may be empty.
void prompt_user(Buffer *out, const Situation *situation, size_t history_bytes, const char *rejected);

// Adds to prompt_user's text a reply that was turned down, and why.
void prompt_repair(Buffer *out, const char *reply, const char *reason);

// Appends the history, in at most about `budget_bytes`.
void digest_append(Buffer *out, const History *history, size_t budget_bytes);
