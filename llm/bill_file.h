// A tag's spending on its LLM, written before each request so that a kill cannot lose one (docs/formats.md).
#pragma once

#include "llm/llm.h"

#define BILL_FILE "bill.json" // in a tag's folder

int bill_file_save(const char *path, const LlmUsage *spent, Error *err);
// Raises each figure of *spent to the file's. A missing or damaged file changes nothing.
void bill_file_merge(LlmUsage *spent, const char *path);
