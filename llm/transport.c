// One exchange over HTTP: the address, the headers, and a response that is JSON or a stream of server-sent events.
#include "llm/service.h"

#include "base/memory.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_RESPONSE_BYTES = 64 << 20, // a stream takes some 300 bytes for each token
    SHORTEST_SECRET = 8,           // shorter "keys" are placeholders for local servers, and may be words of a reply
};

// Servers and proxies sometimes echo a request's headers.
void llm_hide_key(Buffer *text, const Llm *llm)
{
    size_t length = llm->key ? strlen(llm->key) : 0;
    if (length < SHORTEST_SECRET || !text->data)
        return;
    for (char *at = text->data; (at = memmem(at, text->size - (size_t)(at - text->data), llm->key, length));
         at += length)
        memset(at, '*', length);
}

static int send_request(HttpResponse *response, const Llm *llm, const char *path, const char *json, double seconds,
                        Error *err)
{
    bool older = llm->dialect.older_headers, keyed = llm->key;
    char *url = xformat("%s%s%s", llm->base_url, path, llm->query);
    if (*llm->query && strchr(path, '?'))
        url[strlen(url) - strlen(llm->query)] = '&';
    char *key_header = keyed ? xformat("%s%s", older ? "x-api-key: " : "authorization: Bearer ", llm->key) : NULL;
    char *azure_header = keyed && llm->dialect.azure ? xformat("api-key: %s", llm->key) : NULL;
    const char *headers[5] = {"content-type: application/json"};
    size_t count = 1;
    if (llm->service == &anthropic_service)
        headers[count++] = older ? "anthropic-version: 2023-06-01" : "anthropic-version: 2026-10-21";
    headers[count++] = key_header;
    headers[count] = azure_header;
    HttpRequest request = {.url = url,
                           .headers = headers,
                           .body = json,
                           .timeout_seconds = seconds,
                           .stall_seconds = llm->dialect.no_stream ? 0 : llm->idle_seconds,
                           .max_body_bytes = MAX_RESPONSE_BYTES,
                           .cancel = llm->given.cancel};
    int status = http_send(response, &request, err);
    free(azure_header);
    free(key_header);
    free(url);
    return status;
}

// False at an event that is not JSON. OpenAI's closing [DONE] becomes `true`.
static bool add_event(cJSON *events, Buffer *data)
{
    cJSON *event = NULL;
    if (strstr(data->data, "[DONE]") == data->data + strspn(data->data, " "))
        event = cJSON_CreateTrue();
    else if (json_parse(&event, data->data, data->size, &(Error){0}) < 0)
        return false;
    cJSON_AddItemToArray(events, event);
    buffer_resize(data, 0);
    return true;
}

// The data of each event, up to the first that is broken.
static cJSON *split_events(const char *text)
{
    cJSON *events = cJSON_CreateArray();
    Buffer data = {0};
    bool whole = true;
    for (const char *line = text; whole && *line;) {
        size_t size = strcspn(line, "\r\n");
        if (text_starts_with(line, "data:") && size > strspn(line + 5, " ") + 5)
            buffer_append(&data, line + 5, size - 5);
        else if (size == 0 && data.size)
            whole = add_event(events, &data);
        line += size + (text_starts_with(line + size, "\r\n") ? 2 : line[size] != '\0');
    }
    if (whole && data.size)
        add_event(events, &data);
    buffer_free(&data);
    return events;
}

// A server may answer a request for a stream with one JSON body. NULL if there is no whole reply, and `err` says why.
static cJSON *read_body(const HttpResponse *response, const Llm *llm, Error *err)
{
    cJSON *body = NULL;
    if (json_parse(&body, response->body.data, response->body.size, err) == 0)
        return body;
    cJSON *events = split_events(buffer_text(&response->body));
    body = llm->service->join_events(events);
    if (events->child)
        error_set(err, "%s: the reply's stream ended early", llm->host.name);
    else
        error_set(err, "%s: the response is not JSON, so check --base-url; it begins: %.80s", llm->host.name,
                  buffer_text(&response->body));
    cJSON_Delete(events);
    return body;
}

LlmOutcome llm_exchange(cJSON **body, HttpResponse *response, const Llm *llm, const char *path, const char *json,
                        double seconds, Error *err)
{
    if (send_request(response, llm, path, json, seconds, err) < 0)
        return response->passing ? LLM_OUTAGE : LLM_LASTING;

    // Before any of it is cut short for a message, which could leave half a key.
    llm_hide_key(&response->body, llm);
    cJSON *parsed = read_body(response, llm, err);
    const cJSON *error = json_get(parsed, "error");
    response->broken = !parsed && response->status / 100 == 2;
    if (response->broken)
        return LLM_OUTAGE;
    if (response->status / 100 == 2 && (!error || cJSON_IsNull(error))) {
        *body = parsed;
        return LLM_OK;
    }
    // Only the error is judged, not the model's words that came before it.
    if (response->status / 100 == 2) {
        buffer_resize(&response->body, 0);
        json_append(&response->body, error);
    }
    LlmOutcome outcome = llm_classify(llm, response, parsed, err);
    cJSON_Delete(parsed);
    return outcome;
}
