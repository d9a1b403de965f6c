// The Anthropic Messages API. Requests hold only what every current model accepts: no temperature, no forced tool and
// no prefill.
#include "llm/service.h"

#include <string.h>

static cJSON *text_blocks(const char *text)
{
    cJSON *blocks = cJSON_CreateArray(), *block = json_add_item(blocks);
    cJSON_AddStringToObject(block, "type", "text");
    cJSON_AddStringToObject(block, "text", text);
    return blocks;
}

cJSON *llm_cached_text(const char *text)
{
    cJSON *blocks = text_blocks(text);
    // The default lifetime of five minutes would end during every experiment.
    cJSON *cache = cJSON_AddObjectToObject(blocks->child, "cache_control");
    cJSON_AddStringToObject(cache, "type", "ephemeral");
    cJSON_AddStringToObject(cache, "ttl", "1h");
    return blocks;
}

static cJSON *write_request(const Llm *llm, const LlmRequest *request, int max_tokens)
{
    cJSON *body = llm_begin_request(llm, "max_tokens", max_tokens);
    if (llm->dialect.thinking)
        cJSON_AddStringToObject(cJSON_AddObjectToObject(body, "thinking"), "type", "adaptive");
    if (request->system)
        cJSON_AddItemToObject(body, "system",
                              llm->dialect.no_cache ? cJSON_CreateString(request->system)
                                                    : llm_cached_text(request->system));
    llm_add_message(cJSON_AddArrayToObject(body, "messages"), "user", cJSON_CreateString(request->user));

    bool typed = request->schema && !llm->dialect.no_schema, effort = llm->effort && !llm->dialect.no_effort;
    cJSON *output = typed || effort ? cJSON_AddObjectToObject(body, "output_config") : NULL;
    if (effort)
        cJSON_AddStringToObject(output, "effort", llm->effort);
    if (typed) {
        cJSON *format = cJSON_AddObjectToObject(output, "format");
        cJSON_AddStringToObject(format, "type", "json_schema");
        cJSON_AddRawToObject(format, "schema", request->schema);
    }
    return body;
}

// Copies the members that are not null.
static void update(cJSON *object, const cJSON *changes)
{
    const cJSON *change = NULL;
    cJSON_ArrayForEach(change, changes)
    {
        if (!change->string || cJSON_IsNull(change))
            continue;
        cJSON_DeleteItemFromObjectCaseSensitive(object, change->string);
        cJSON_AddItemToObject(object, change->string, cJSON_Duplicate(change, true));
    }
}

// The text blocks become one. Usage comes as running totals.
static cJSON *join_events(const cJSON *events)
{
    cJSON *body = cJSON_CreateObject(), *usage = cJSON_CreateObject();
    Buffer text = {0};
    const cJSON *event = NULL;
    cJSON_ArrayForEach(event, events)
    {
        const char *type = json_string(event, "type", "");
        if (strcmp(type, "message_stop") == 0 || json_get(event, "error"))
            break;
        if (strcmp(type, "message_start") == 0) {
            update(usage, json_get(json_get(event, "message"), "usage"));
            cJSON_DeleteItemFromObjectCaseSensitive(usage, "output_tokens");
        } else if (strcmp(type, "message_delta") == 0) {
            update(body, json_get(event, "delta"));
            update(usage, json_get(event, "usage"));
        } else if (strcmp(type, "content_block_start") == 0) {
            buffer_puts(&text, json_string(json_get(event, "content_block"), "text", ""));
        } else if (strcmp(type, "content_block_delta") == 0) {
            buffer_puts(&text, json_string(json_get(event, "delta"), "text", ""));
        }
    }
    cJSON_AddItemToObject(body, "content", text_blocks(buffer_text(&text)));
    cJSON_AddItemToObject(body, "usage", usage);
    buffer_free(&text);
    if (event && !json_get(event, "error"))
        return body;
    cJSON_Delete(body);
    return cJSON_Duplicate(event, true);
}

static LlmOutcome read_reply(Buffer *text, LlmTokens *tokens, const cJSON *body, Error *err)
{
    const cJSON *usage = json_get(body, "usage");
    *tokens = (LlmTokens){
        .input = json_number(usage, "input_tokens", 0),
        .cache_write = json_number(usage, "cache_creation_input_tokens", 0),
        .cache_read = json_number(usage, "cache_read_input_tokens", 0),
        .output = json_number(usage, "output_tokens", 0),
    };
    const char *stop = json_string(body, "stop_reason", "");
    if (strcmp(stop, "refusal") == 0) {
        const cJSON *details = json_get(body, "stop_details");
        const char *explanation = json_string(details, "explanation", "");
        error_set(err, "refused to answer (category: %.60s)%s%.300s", json_string(details, "category", "none given"),
                  *explanation ? ": " : "", explanation);
        return LLM_REFUSED;
    }
    if (strcmp(stop, "schema_enforcement_failed") == 0) {
        error_set(err, "the reply did not follow the schema (schema_enforcement_failed), and was discarded");
        return LLM_OUTAGE;
    }
    if (!cJSON_IsArray(json_get(body, "content"))) {
        error_set(err, "the response has no `content` list; is this an Anthropic-style service?");
        return LLM_OUTAGE;
    }
    llm_append_text_parts(text, body);
    if (strcmp(stop, "model_context_window_exceeded") == 0) {
        error_set(err, "prompt and reply filled the model's context");
        return LLM_TOO_LONG;
    }
    return strcmp(stop, "max_tokens") == 0 ? LLM_CUT_OFF : LLM_OK;
}

const LlmService anthropic_service = {
    .name = "anthropic",
    .ask_path = "/v1/messages",
    .models_path = "/v1/models?limit=1000",
    .write_request = write_request,
    .join_events = join_events,
    .read_reply = read_reply,
};
