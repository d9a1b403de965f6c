// OpenAI-style chat completions, as served by OpenAI, OpenRouter, Ollama, llama.cpp and vLLM.
#include "llm/service.h"

#include <math.h>
#include <string.h>

cJSON *llm_begin_request(const Llm *llm, const char *limit_key, int max_tokens)
{
    cJSON *body = cJSON_CreateObject();
    cJSON_AddStringToObject(body, "model", llm->model);
    cJSON_AddNumberToObject(body, limit_key, max_tokens);
    if (!llm->dialect.no_stream)
        cJSON_AddTrueToObject(body, "stream");
    return body;
}

void llm_add_message(cJSON *messages, const char *role, cJSON *content)
{
    cJSON *message = json_add_item(messages);
    cJSON_AddStringToObject(message, "role", role);
    cJSON_AddItemToObject(message, "content", content);
}

static cJSON *write_request(const Llm *llm, const LlmRequest *request, int max_tokens)
{
    cJSON *body =
        llm_begin_request(llm, llm->dialect.completion_tokens ? "max_completion_tokens" : "max_tokens", max_tokens);
    if (!llm->dialect.no_stream && !llm->dialect.no_stream_usage)
        cJSON_AddTrueToObject(cJSON_AddObjectToObject(body, "stream_options"), "include_usage");
    cJSON *messages = cJSON_AddArrayToObject(body, "messages");
    // Behind OpenRouter, Claude caches only what is marked.
    bool marked = strstr(llm->model, "anthropic/") && !llm->dialect.no_cache;
    if (request->system)
        llm_add_message(messages, "system",
                        marked ? llm_cached_text(request->system) : cJSON_CreateString(request->system));
    llm_add_message(messages, "user", cJSON_CreateString(request->user));
    if (llm->effort && !llm->dialect.no_effort)
        cJSON_AddStringToObject(body, "reasoning_effort", llm->effort);
    if (request->schema && !llm->dialect.no_schema) {
        cJSON *format = cJSON_AddObjectToObject(body, "response_format");
        cJSON_AddStringToObject(format, "type", "json_schema");
        cJSON *typed = cJSON_AddObjectToObject(format, "json_schema");
        cJSON_AddStringToObject(typed, "name", "reply");
        cJSON_AddTrueToObject(typed, "strict");
        cJSON_AddRawToObject(typed, "schema", request->schema);
    }
    return body;
}

// Some local models leave their reasoning in front of the answer.
static const char *after_thinking(const char *text)
{
    const char *end = strstr(text, "</think>");
    bool answers_at_once = text[strspn(text, " \r\n")] == '{';
    return end && !answers_at_once ? end + strlen("</think>") : text;
}

void llm_append_text_parts(Buffer *text, const cJSON *message)
{
    const cJSON *parts = json_get(message, "content");
    for (const cJSON *part = parts ? parts->child : NULL; part; part = part->next)
        if (json_is(part, "type", "text"))
            buffer_puts(text, json_string(part, "text", ""));
}

static cJSON *join_events(const cJSON *events)
{
    Buffer content = {0}, refusal = {0};
    const cJSON *event = NULL, *usage = NULL, *error = NULL;
    const char *finish = NULL;
    cJSON_ArrayForEach(event, events)
    {
        const cJSON *choice = cJSON_GetArrayItem(json_get(event, "choices"), 0), *delta = json_get(choice, "delta");
        buffer_puts(&content, json_string(delta, "content", ""));
        llm_append_text_parts(&content, delta);
        buffer_puts(&refusal, json_string(delta, "refusal", ""));
        if (*json_string(choice, "finish_reason", ""))
            finish = json_string(choice, "finish_reason", "");
        if (!finish && cJSON_IsTrue(event))
            finish = "stop";
        if (cJSON_IsObject(json_get(event, "usage")))
            usage = json_get(event, "usage");
        if (json_get(event, "error") && !cJSON_IsNull(json_get(event, "error")))
            error = json_get(event, "error");
    }
    cJSON *body = finish || error ? cJSON_CreateObject() : NULL;
    if (error) {
        cJSON_AddItemToObject(body, "error", cJSON_Duplicate(error, true));
    } else if (finish) {
        cJSON *choice = json_add_item(cJSON_AddArrayToObject(body, "choices")),
              *message = cJSON_AddObjectToObject(choice, "message");
        cJSON_AddStringToObject(message, "content", buffer_text(&content));
        cJSON_AddStringToObject(message, "refusal", buffer_text(&refusal));
        cJSON_AddStringToObject(choice, "finish_reason", finish);
        if (usage)
            cJSON_AddItemToObject(body, "usage", cJSON_Duplicate(usage, true));
    }
    buffer_free(&content);
    buffer_free(&refusal);
    return body;
}

LlmTokens llm_openai_tokens(const cJSON *usage, const char *input_key, const char *details_key, const char *output_key)
{
    const cJSON *details = json_get(usage, details_key);
    double input = json_number(usage, input_key, 0), cost = json_number(usage, "cost", 0);
    LlmTokens tokens = {
        .cache_write = json_number(details, "cache_write_tokens", 0),
        .cache_read = json_number(details, "cached_tokens", 0),
        // Gemini leaves thinking out of the output, but not out of the total.
        .output = fmax(json_number(usage, output_key, 0), json_number(usage, "total_tokens", 0) - input),
        .billed_dollars = cost,
    };
    tokens.input = input - tokens.cache_write - tokens.cache_read;
    // With the user's own key at the provider, OpenRouter's `cost` is only its fee.
    if (json_bool(usage, "is_byok", false)) {
        double upstream = json_number(json_get(usage, "cost_details"), "upstream_inference_cost", 0);
        tokens.billed_dollars = upstream > 0 ? upstream + cost : 0;
        tokens.fee_dollars = cost;
    }
    return tokens;
}

static LlmOutcome read_reply(Buffer *text, LlmTokens *tokens, const cJSON *body, Error *err)
{
    *tokens = llm_openai_tokens(json_get(body, "usage"), "prompt_tokens", "prompt_tokens_details", "completion_tokens");
    const cJSON *choice = cJSON_GetArrayItem(json_get(body, "choices"), 0), *message = json_get(choice, "message");
    const char *finish = json_string(choice, "finish_reason", ""), *refusal = json_string(message, "refusal", "");
    if (*refusal || strcmp(finish, "content_filter") == 0) {
        error_set(err, "refused to answer (category: %s)%s%.300s", *refusal ? "refusal" : finish, *refusal ? ": " : "",
                  refusal);
        return LLM_REFUSED;
    }
    if (strcmp(finish, "error") == 0) {
        error_set(err, "the reply broke off: %.300s", json_string(json_get(choice, "error"), "message", "no reason"));
        return LLM_OUTAGE;
    }
    if (!message) {
        error_set(err, "the response has no choices[0].message; is this an OpenAI-style service?");
        return LLM_OUTAGE;
    }
    buffer_puts(text, after_thinking(json_string(message, "content", "")));
    llm_append_text_parts(text, message);
    return strcmp(finish, "length") == 0 ? LLM_CUT_OFF : LLM_OK;
}

const LlmService openai_service = {
    .name = "openai",
    .ask_path = "/chat/completions",
    .models_path = "/models",
    .write_request = write_request,
    .join_events = join_events,
    .read_reply = read_reply,
};
