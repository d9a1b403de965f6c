// The Anthropic Messages API. Requests hold only what every current model accepts: no temperature, no forced tool and
// no prefill.
#include "llm/service.h"

#include <string.h>

static cJSON *add_text(cJSON *blocks, const char *text)
{
    cJSON *block = json_add_item(blocks);
    cJSON_AddStringToObject(block, "type", "text");
    cJSON_AddStringToObject(block, "text", text);
    return block;
}

void llm_mark_for_cache(cJSON *block)
{
    // The default lifetime of five minutes would end during every experiment.
    cJSON *cache = cJSON_AddObjectToObject(block, "cache_control");
    cJSON_AddStringToObject(cache, "type", "ephemeral");
    cJSON_AddStringToObject(cache, "ttl", "1h");
}

cJSON *llm_cached_text(const char *text)
{
    cJSON *blocks = cJSON_CreateArray();
    llm_mark_for_cache(add_text(blocks, text));
    return blocks;
}

static void add_turn(cJSON *messages, const LlmTurn *turn, bool marked)
{
    if (strcmp(turn->said, "[]") != 0)
        llm_add_message(messages, "assistant", cJSON_CreateRaw(turn->said));
    if (turn->call_count == 0 && turn->news.size == 0)
        return;
    cJSON *blocks = cJSON_CreateArray(), *block = NULL;
    for (size_t i = 0; i < turn->call_count; i++) {
        block = json_add_item(blocks);
        cJSON_AddStringToObject(block, "type", "tool_result");
        cJSON_AddStringToObject(block, "tool_use_id", turn->calls[i].id);
        cJSON_AddStringToObject(block, "content", buffer_text(&turn->calls[i].result));
        if (turn->calls[i].failed)
            cJSON_AddTrueToObject(block, "is_error");
    }
    if (turn->news.size)
        block = add_text(blocks, turn->news.data);
    if (marked)
        llm_mark_for_cache(block);
    llm_add_message(messages, "user", blocks);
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
    cJSON *messages = cJSON_AddArrayToObject(body, "messages");
    llm_add_message(messages, "user", cJSON_CreateString(request->user));
    for (size_t i = 0; i < request->turn_count; i++)
        add_turn(messages, &request->turns[i], llm_marks_turn(llm, request, i));
    cJSON *tools = request->tool_count ? cJSON_AddArrayToObject(body, "tools") : NULL;
    for (size_t i = 0; i < request->tool_count; i++)
        llm_describe_tool(json_add_item(tools), &request->tools[i], "input_schema");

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

// A tool's input comes as pieces of its JSON. What a cut-off reply leaves of it is no object, and is dropped.
static void finish_block(cJSON *block)
{
    const char *pieces = json_string(block, "partial_json", "");
    cJSON *input = NULL;
    if (json_parse(&input, pieces, strlen(pieces), &(Error){0}) == 0) {
        cJSON_DeleteItemFromObjectCaseSensitive(block, "input");
        cJSON_AddItemToObject(block, "input", input);
    }
    cJSON_DeleteItemFromObjectCaseSensitive(block, "partial_json");
}

static void add_delta(cJSON *content, const cJSON *event)
{
    cJSON *block = cJSON_GetArrayItem(content, (int)json_count(event, "index", 1 << 20, 0));
    cJSON *delta = cJSON_Duplicate(json_get(event, "delta"), true);
    cJSON_DeleteItemFromObjectCaseSensitive(delta, "type");
    llm_merge(block ? block : add_text(content, ""), delta, " text thinking partial_json ");
    cJSON_Delete(delta);
}

// Usage comes as running totals.
static cJSON *join_events(const cJSON *events)
{
    cJSON *body = cJSON_CreateObject(), *usage = cJSON_CreateObject(), *content = cJSON_CreateArray(), *block = NULL;
    const cJSON *event = NULL;
    cJSON_ArrayForEach(event, events)
    {
        const char *type = json_string(event, "type", "");
        if (strcmp(type, "message_stop") == 0 || json_get(event, "error"))
            break;
        if (strcmp(type, "message_start") == 0) {
            llm_merge(usage, json_get(json_get(event, "message"), "usage"), "");
            cJSON_DeleteItemFromObjectCaseSensitive(usage, "output_tokens");
        } else if (strcmp(type, "message_delta") == 0) {
            llm_merge(body, json_get(event, "delta"), "");
            llm_merge(usage, json_get(event, "usage"), "");
        } else if (strcmp(type, "content_block_start") == 0) {
            llm_merge(json_add_item(content), json_get(event, "content_block"), "");
        } else if (strcmp(type, "content_block_delta") == 0) {
            add_delta(content, event);
        }
    }
    cJSON_ArrayForEach(block, content)
    {
        finish_block(block);
    }
    cJSON_AddItemToObject(body, "content", content);
    cJSON_AddItemToObject(body, "usage", usage);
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

// The service refuses blank texts, its own included.
static void read_turn(LlmTurn *turn, const cJSON *body)
{
    cJSON *kept = cJSON_CreateArray();
    const cJSON *content = json_get(body, "content"), *block = NULL;
    cJSON_ArrayForEach(block, content)
    {
        const char *text = json_string(block, "text", "");
        if (!json_is(block, "type", "text") || text[strspn(text, " \t\r\n")])
            cJSON_AddItemToArray(kept, cJSON_Duplicate(block, true));
        if (json_is(block, "type", "tool_use"))
            llm_turn_add_call(turn, json_string(block, "id", ""), json_string(block, "name", ""),
                              json_get(block, "input"));
    }
    turn->said = cJSON_PrintUnformatted(kept);
    turn->paused = json_is(body, "stop_reason", "pause_turn") && kept->child && turn->call_count == 0;
    cJSON_Delete(kept);
}

const LlmService anthropic_service = {
    .name = "anthropic",
    .ask_path = "/v1/messages",
    .models_path = "/v1/models?limit=1000",
    .write_request = write_request,
    .join_events = join_events,
    .read_reply = read_reply,
    .read_turn = read_turn,
};
