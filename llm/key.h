// API keys: from the environment, or from a file that only its owner can read. No message holds a key.
#pragma once

#include "base/http.h"

#include <stdbool.h>

enum { KEY_MAX_BYTES = 4096 };

#define ANTHROPIC_HOST "api.anthropic.com"
#define OPENAI_HOST "api.openai.com"
#define OPENROUTER_HOST "openrouter.ai"

// A service is "anthropic" or "openai".
const char *key_variable(const char *service);
// keys.json in autoresearch-c of the XDG configuration folder. The caller frees it.
char *key_file_path(void);

// The name under which the key for one server is stored, in place of a service's. The caller frees it.
char *key_slot(const HttpHost *host);
// The API host of the vendor whose form the key has, or NULL.
const char *key_issuer(const char *key);

// From the variable, and from the file. *out is NULL if there is no key; otherwise the caller frees it.
int key_find_given(char **out, const char *service, Error *err);
int key_find_stored(char **out, const char *service_or_slot, Error *err);
// Drops what pasting adds: white space, quotes, or NAME= in front.
int key_store(const char *service_or_slot, const char *text, Error *err);
// NULL means all of them. *removed says whether there was anything to remove.
int key_clear(bool *removed, const char *service_or_slot, Error *err);
