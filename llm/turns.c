// What the services share of a conversation with tools.
#include "llm/service.h"

#include "base/memory.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

void llm_turn_add_call(LlmTurn *turn, const char *id, const char *name, const cJSON *arguments)
{
    Buffer text = {0};
    if (cJSON_IsString(arguments))
        buffer_puts(&text, arguments->valuestring);
    else if (arguments && !cJSON_IsNull(arguments))
        json_append(&text, arguments);
    if (text.size == 0)
        buffer_puts(&text, "{}");
    // Some local servers give no id.
    char *own_id = *id ? xstrdup(id) : xformat("call%05zu", turn->call_count);
    turn->calls = array_grow(turn->calls, turn->call_count, sizeof *turn->calls);
    turn->calls[turn->call_count++] = (LlmCall){own_id, xstrdup(name), .arguments = buffer_take(&text)};
}

void llm_turn_free(LlmTurn *turn)
{
    for (size_t i = 0; i < turn->call_count; i++) {
        free(turn->calls[i].id);
        free(turn->calls[i].name);
        free(turn->calls[i].arguments);
        buffer_free(&turn->calls[i].result);
    }
    free(turn->calls);
    free(turn->said);
    buffer_free(&turn->news);
    *turn = (LlmTurn){0};
}

const char *llm_call_arguments(const LlmCall *call)
{
    cJSON *parsed = NULL;
    bool whole =
        json_parse(&parsed, call->arguments, strlen(call->arguments), &(Error){0}) == 0 && cJSON_IsObject(parsed);
    cJSON_Delete(parsed);
    return whole ? call->arguments : "{}";
}

static size_t bytes_of(const char *text)
{
    return text ? strlen(text) : 0;
}

size_t llm_request_bytes(const LlmRequest *request)
{
    size_t bytes = bytes_of(request->system) + bytes_of(request->user) + bytes_of(request->schema);
    for (size_t i = 0; i < request->tool_count; i++)
        bytes += strlen(request->tools[i].description) + strlen(request->tools[i].parameters);
    for (size_t i = 0; i < request->turn_count; i++) {
        const LlmTurn *turn = &request->turns[i];
        bytes += bytes_of(turn->said) + turn->news.size;
        for (size_t j = 0; j < turn->call_count; j++)
            bytes += turn->calls[j].result.size;
    }
    return bytes;
}

void llm_describe_tool(cJSON *object, const LlmTool *tool, const char *schema_key)
{
    cJSON_AddStringToObject(object, "name", tool->name);
    cJSON_AddStringToObject(object, "description", tool->description);
    cJSON_AddRawToObject(object, schema_key, tool->parameters);
}

bool llm_marks_turn(const Llm *llm, const LlmRequest *request, size_t turn)
{
    return !llm->dialect.no_cache && turn + 2 >= request->turn_count;
}

void llm_merge(cJSON *object, const cJSON *changes, const char *joined)
{
    const cJSON *change = NULL;
    cJSON_ArrayForEach(change, changes)
    {
        if (!change->string || cJSON_IsNull(change))
            continue;
        const char *before = json_string(object, change->string, "");
        char *text = !cJSON_IsString(change)              ? NULL
                     : text_lists(joined, change->string) ? xformat("%s%s", before, change->valuestring)
                     : *change->valuestring               ? NULL
                                                          : xstrdup(before);
        cJSON *value = text ? cJSON_CreateString(text) : cJSON_Duplicate(change, true);
        cJSON_DeleteItemFromObjectCaseSensitive(object, change->string);
        cJSON_AddItemToObject(object, change->string, value);
        free(text);
    }
}
