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

static cJSON *content_of(const char *text, bool marked)
{
    return marked ? llm_cached_text(text) : cJSON_CreateString(text);
}

static void add_turn(cJSON *messages, const LlmTurn *turn, bool marked)
{
    cJSON_AddItemToArray(messages, cJSON_CreateRaw(turn->said));
    for (size_t i = 0; i < turn->call_count; i++) {
        bool last = i + 1 == turn->call_count && turn->news.size == 0;
        cJSON *message = json_add_item(messages);
        cJSON_AddStringToObject(message, "role", "tool");
        cJSON_AddStringToObject(message, "tool_call_id", turn->calls[i].id);
        cJSON_AddItemToObject(message, "content", content_of(buffer_text(&turn->calls[i].result), marked && last));
    }
    if (turn->news.size)
        llm_add_message(messages, "user", content_of(turn->news.data, marked));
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
        llm_add_message(messages, "system", content_of(request->system, marked));
    llm_add_message(messages, "user", cJSON_CreateString(request->user));
    for (size_t i = 0; i < request->turn_count; i++)
        add_turn(messages, &request->turns[i], marked && llm_marks_turn(llm, request, i));
    cJSON *tools = request->tool_count ? cJSON_AddArrayToObject(body, "tools") : NULL;
    for (size_t i = 0; i < request->tool_count; i++) {
        cJSON *tool = json_add_item(tools);
        cJSON_AddStringToObject(tool, "type", "function");
        llm_describe_tool(cJSON_AddObjectToObject(tool, "function"), &request->tools[i], "parameters");
    }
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

// The call that a piece belongs to: the latest with its index, unless the piece has another id. Gemini numbers none.
static cJSON *call_of(cJSON *calls, const cJSON *piece)
{
    cJSON *call = NULL, *found = NULL;
    cJSON_ArrayForEach(call, calls)
    {
        if (json_number(call, "index", 0) == json_number(piece, "index", 0))
            found = call;
    }
    const char *id = json_string(piece, "id", "");
    return found && (!*id || json_is(found, "id", id) || json_is(found, "id", "")) ? found : json_add_item(calls);
}

static void join_calls(cJSON *calls, const cJSON *pieces)
{
    const cJSON *piece = NULL;
    cJSON_ArrayForEach(piece, pieces)
    {
        cJSON *call = call_of(calls, piece), *function = cJSON_DetachItemFromObjectCaseSensitive(call, "function");
        function = function ? function : cJSON_CreateObject();
        llm_merge(function, json_get(piece, "function"), " arguments ");
        llm_merge(call, piece, "");
        cJSON_DeleteItemFromObjectCaseSensitive(call, "function");
        cJSON_AddItemToObject(call, "function", function);
    }
}

// OpenRouter's record of the thinking. A text comes in pieces; what is encrypted comes whole.
static void join_details(cJSON *details, const cJSON *pieces)
{
    const cJSON *piece = NULL;
    cJSON_ArrayForEach(piece, pieces)
    {
        cJSON *last = details->child ? details->child->prev : NULL;
        bool goes_on = last && !json_get(piece, "data") && json_is(last, "type", json_string(piece, "type", "")) &&
                       json_number(last, "index", 0) == json_number(piece, "index", 0);
        llm_merge(goes_on ? last : json_add_item(details), piece, " text summary ");
    }
}

static cJSON *join_events(const cJSON *events)
{
    Buffer content = {0}, refusal = {0}, thinking = {0};
    cJSON *calls = cJSON_CreateArray(), *details = cJSON_CreateArray();
    bool thought = false;
    const cJSON *event = NULL, *usage = NULL, *error = NULL;
    const char *finish = NULL;
    cJSON_ArrayForEach(event, events)
    {
        const cJSON *choice = cJSON_GetArrayItem(json_get(event, "choices"), 0), *delta = json_get(choice, "delta");
        buffer_puts(&content, json_string(delta, "content", ""));
        llm_append_text_parts(&content, delta);
        buffer_puts(&refusal, json_string(delta, "refusal", ""));
        buffer_puts(&thinking, json_string(delta, "reasoning_content", ""));
        thought |= cJSON_IsString(json_get(delta, "reasoning_content"));
        join_calls(calls, json_get(delta, "tool_calls"));
        join_details(details, json_get(delta, "reasoning_details"));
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
        if (thought)
            cJSON_AddStringToObject(message, "reasoning_content", buffer_text(&thinking));
        if (details->child)
            cJSON_AddItemToObject(message, "reasoning_details", cJSON_Duplicate(details, true));
        cJSON_AddItemToObject(message, "tool_calls", cJSON_Duplicate(calls, true));
        cJSON_AddStringToObject(choice, "finish_reason", finish);
        if (usage)
            cJSON_AddItemToObject(body, "usage", cJSON_Duplicate(usage, true));
    }
    buffer_free(&content);
    buffer_free(&refusal);
    buffer_free(&thinking);
    cJSON_Delete(calls);
    cJSON_Delete(details);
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

static void copy_member(cJSON *to, const cJSON *from, const char *key)
{
    if (json_get(from, key) && !cJSON_IsNull(json_get(from, key)))
        cJSON_AddItemToObject(to, key, cJSON_Duplicate(json_get(from, key), true));
}

// DeepSeek, OpenRouter and Gemini each want their record of the thinking back. Other servers refuse unknown members.
static void read_turn(LlmTurn *turn, const cJSON *body)
{
    const cJSON *message = json_get(cJSON_GetArrayItem(json_get(body, "choices"), 0), "message");
    const cJSON *given = json_get(message, "tool_calls"), *item = NULL;
    cJSON *said = cJSON_CreateObject(), *calls = NULL;
    Buffer text = {0};
    buffer_puts(&text, json_string(message, "content", ""));
    llm_append_text_parts(&text, message);
    cJSON_AddStringToObject(said, "role", "assistant");
    cJSON_AddItemToObject(said, "content",
                          text.size || !cJSON_GetArraySize(given) ? cJSON_CreateString(buffer_text(&text))
                                                                  : cJSON_CreateNull());
    copy_member(said, message, "reasoning_content");
    copy_member(said, message, "reasoning_details");
    cJSON_ArrayForEach(item, given)
    {
        const cJSON *named = json_get(item, "function");
        llm_turn_add_call(turn, json_string(item, "id", ""), json_string(named, "name", ""),
                          json_get(named, "arguments"));
        const LlmCall *added = &turn->calls[turn->call_count - 1];
        calls = calls ? calls : cJSON_AddArrayToObject(said, "tool_calls");
        cJSON *call = json_add_item(calls), *function = cJSON_AddObjectToObject(call, "function");
        cJSON_AddStringToObject(call, "id", added->id);
        cJSON_AddStringToObject(call, "type", "function");
        cJSON_AddStringToObject(function, "name", added->name);
        cJSON_AddStringToObject(function, "arguments", llm_call_arguments(added));
        copy_member(call, item, "extra_content");
    }
    turn->said = cJSON_PrintUnformatted(said);
    cJSON_Delete(said);
    buffer_free(&text);
}

const LlmService openai_service = {
    .name = "openai",
    .ask_path = "/chat/completions",
    .models_path = "/models",
    .write_request = write_request,
    .join_events = join_events,
    .read_reply = read_reply,
    .read_turn = read_turn,
};
