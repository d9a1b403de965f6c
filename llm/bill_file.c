#include "llm/bill_file.h"

#include "base/json.h"

#include <math.h>

int bill_file_save(const char *path, const LlmUsage *spent, Error *err)
{
    cJSON *json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "requests", (double)spent->requests);
    cJSON_AddNumberToObject(json, "input_tokens", (double)spent->input_tokens);
    cJSON_AddNumberToObject(json, "output_tokens", (double)spent->output_tokens);
    cJSON_AddNumberToObject(json, "dollars", spent->dollars);
    int status = json_save(path, json, err);
    cJSON_Delete(json);
    return status;
}

static void raise_count(int64_t *count, const cJSON *json, const char *key)
{
    int64_t saved = json_count(json, key, INT64_C(1) << 50, 0);
    *count = saved > *count ? saved : *count;
}

void bill_file_merge(LlmUsage *spent, const char *path)
{
    enum { MAX_BYTES = 4096 };
    cJSON *json = NULL;
    if (json_load(&json, path, MAX_BYTES, &(Error){0}) < 0)
        return;
    raise_count(&spent->requests, json, "requests");
    raise_count(&spent->input_tokens, json, "input_tokens");
    raise_count(&spent->output_tokens, json, "output_tokens");
    spent->dollars = fmax(spent->dollars, json_number(json, "dollars", 0));
    cJSON_Delete(json);
}
