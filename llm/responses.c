// OpenAI's Responses API, which some of its models have in place of chat completions.
#include "llm/service.h"

#include <string.h>

static void add_turn(cJSON *input, const LlmTurn *turn)
{
    cJSON *said = cJSON_Parse(turn->said);
    while (said && said->child)
        cJSON_AddItemToArray(input, cJSON_DetachItemFromArray(said, 0));
    cJSON_Delete(said);
    for (size_t i = 0; i < turn->call_count; i++) {
        cJSON *item = json_add_item(input);
        cJSON_AddStringToObject(item, "type", "function_call_output");
        cJSON_AddStringToObject(item, "call_id", turn->calls[i].id);
        cJSON_AddStringToObject(item, "output", buffer_text(&turn->calls[i].result));
    }
    if (turn->news.size)
        llm_add_message(input, "user", cJSON_CreateString(turn->news.data));
}

static void add_conversation(cJSON *body, const Llm *llm, const LlmRequest *request)
{
    cJSON *input = cJSON_AddArrayToObject(body, "input"), *tools = cJSON_AddArrayToObject(body, "tools");
    llm_add_message(input, "user", cJSON_CreateString(request->user));
    for (size_t i = 0; i < request->turn_count; i++)
        add_turn(input, &request->turns[i]);
    for (size_t i = 0; i < request->tool_count; i++) {
        cJSON *tool = json_add_item(tools);
        cJSON_AddStringToObject(tool, "type", "function");
        cJSON_AddFalseToObject(tool, "strict"); // which would make every argument required
        llm_describe_tool(tool, &request->tools[i], "parameters");
    }
    // As nothing is stored, the thinking has to travel with the conversation.
    if (!llm->dialect.no_sealed_thinking)
        cJSON_AddItemToArray(cJSON_AddArrayToObject(body, "include"),
                             cJSON_CreateString("reasoning.encrypted_content"));
}

static cJSON *write_request(const Llm *llm, const LlmRequest *request, int max_tokens)
{
    cJSON *body = llm_begin_request(llm, "max_output_tokens", max_tokens);
    if (request->system)
        cJSON_AddStringToObject(body, "instructions", request->system);
    if (request->tool_count)
        add_conversation(body, llm, request);
    else
        cJSON_AddStringToObject(body, "input", request->user);
    // The service would keep the user's source otherwise.
    cJSON_AddFalseToObject(body, "store");
    if (llm->effort && !llm->dialect.no_effort)
        cJSON_AddStringToObject(cJSON_AddObjectToObject(body, "reasoning"), "effort", llm->effort);
    if (request->schema && !llm->dialect.no_schema) {
        cJSON *format = cJSON_AddObjectToObject(cJSON_AddObjectToObject(body, "text"), "format");
        cJSON_AddStringToObject(format, "type", "json_schema");
        cJSON_AddStringToObject(format, "name", "reply");
        cJSON_AddTrueToObject(format, "strict");
        cJSON_AddRawToObject(format, "schema", request->schema);
    }
    return body;
}

// The last event carries the whole response.
static cJSON *join_events(const cJSON *events)
{
    const cJSON *event = NULL;
    cJSON_ArrayForEach(event, events)
    {
        const char *type = json_string(event, "type", "");
        if (strcmp(type, "response.completed") == 0 || strcmp(type, "response.incomplete") == 0 ||
            strcmp(type, "response.failed") == 0)
            return cJSON_Duplicate(json_get(event, "response"), true);
        if (strcmp(type, "error") == 0) {
            const cJSON *inner = json_get(event, "error");
            cJSON *body = cJSON_CreateObject();
            cJSON_AddItemToObject(body, "error", cJSON_Duplicate(cJSON_IsObject(inner) ? inner : event, true));
            return body;
        }
    }
    return NULL;
}

// Returns the words of a refusal, or NULL.
static const char *append_message(Buffer *text, const cJSON *item)
{
    const cJSON *parts = json_get(item, "content"), *part = NULL;
    cJSON_ArrayForEach(part, parts)
    {
        const char *type = json_string(part, "type", "");
        if (strcmp(type, "refusal") == 0)
            return json_string(part, "refusal", "");
        if (strcmp(type, "output_text") == 0 && !json_is(item, "phase", "commentary"))
            buffer_puts(text, json_string(part, "text", ""));
    }
    return NULL;
}

static LlmOutcome read_reply(Buffer *text, LlmTokens *tokens, const cJSON *body, Error *err)
{
    *tokens = llm_openai_tokens(json_get(body, "usage"), "input_tokens", "input_tokens_details", "output_tokens");
    const cJSON *output = json_get(body, "output"), *item = NULL;
    if (!cJSON_IsArray(output)) {
        error_set(err, "the response has no `output` list; does this service have the Responses API?");
        return LLM_OUTAGE;
    }
    cJSON_ArrayForEach(item, output)
    {
        const char *refusal = append_message(text, item);
        if (refusal) {
            error_set(err, "refused to answer (category: refusal): %.300s", refusal);
            return LLM_REFUSED;
        }
    }
    const char *status = json_string(body, "status", "completed");
    const char *reason = json_string(json_get(body, "incomplete_details"), "reason", status);
    if (strcmp(status, "completed") == 0)
        return LLM_OK;
    if (strcmp(reason, "content_filter") == 0) {
        error_set(err, "refused to answer (category: content_filter)");
        return LLM_REFUSED;
    }
    error_set(err, "the reply broke off: %.100s", reason);
    return strcmp(reason, "max_output_tokens") == 0 ? LLM_CUT_OFF : LLM_OUTAGE;
}

static void read_turn(LlmTurn *turn, const cJSON *body)
{
    const cJSON *output = json_get(body, "output"), *item = NULL;
    cJSON_ArrayForEach(item, output)
    {
        if (json_is(item, "type", "function_call"))
            llm_turn_add_call(turn, json_string(item, "call_id", ""), json_string(item, "name", ""),
                              json_get(item, "arguments"));
    }
    turn->said = cJSON_PrintUnformatted(output);
}

const LlmService responses_service = {
    .name = "openai",
    .ask_path = "/responses",
    .models_path = "/models",
    .write_request = write_request,
    .join_events = join_events,
    .read_reply = read_reply,
    .read_turn = read_turn,
};
