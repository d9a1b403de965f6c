// Servers and models differ in what they take. Their list says some of it, and their objections say the rest.
#include "llm/service.h"

#include <ctype.h>
#include <string.h>

enum { FEWEST_REPLY_TOKENS = 1024, MOST_REPLY_TOKENS = 64000 };

static bool supports(const cJSON *object, const char *key, bool if_unknown)
{
    return json_bool(json_get(object, key), "supported", if_unknown);
}

static void drop_effort(Llm *llm)
{
    if (llm->effort && !llm->dialect.no_effort)
        llm_say(llm, "%s does not take --effort %s, so it is asked without", llm->model, llm->effort);
    llm->dialect.no_effort = true;
}

static int check_effort(const Llm *llm, const cJSON *levels, Error *err)
{
    if (!llm->effort || supports(levels, llm->effort, false))
        return 0;
    Buffer names = {0};
    const cJSON *level = NULL;
    cJSON_ArrayForEach(level, levels)
    {
        if (level->string && json_bool(level, "supported", false))
            buffer_printf(&names, "%s%.20s", names.size ? ", " : "", level->string);
    }
    int status =
        names.size ? fail(err, "%s has no --effort %s; use one of %s", llm->model, llm->effort, names.data) : 0;
    buffer_free(&names);
    return status;
}

int llm_learn_model(Llm *llm, const cJSON *listed, Error *err)
{
    if (llm->service != &anthropic_service)
        return 0;
    const cJSON *can = json_get(listed, "capabilities");
    bool thinks_if_asked = llm_is_model(llm->model, "claude-opus-4-7") || llm_is_model(llm->model, "claude-opus-4-8");
    llm->dialect.thinking = supports(json_get(json_get(can, "thinking"), "types"), "adaptive", thinks_if_asked);
    llm->dialect.no_schema = !supports(can, "structured_outputs", true);
    llm->dialect.most_tokens = (int)json_count(listed, "max_tokens", 1 << 30, 0);
    if (llm->dialect.most_tokens > 0 && llm->max_tokens > llm->dialect.most_tokens)
        llm->max_tokens = llm->dialect.most_tokens;
    if (supports(can, "effort", !llm_is_model(llm->model, "claude-haiku-4-5")))
        return check_effort(llm, json_get(can, "effort"), err);
    drop_effort(llm);
    return 0;
}

// Sets a flag that was not set, if the complaint has the words.
static bool concede(bool *flag, const char *complaint, const char *words)
{
    if (*flag || !strcasestr(complaint, words))
        return false;
    return *flag = true;
}

bool llm_adapt_headers(Llm *llm, const HttpResponse *response)
{
    bool denied = response->status == 401 || response->status == 403;
    // Gateways lag behind Anthropic's own service.
    if (llm->service != &anthropic_service || llm->answered || strcmp(llm->host.name, ANTHROPIC_HOST) == 0)
        return false;
    return response->status >= 400 && concede(&llm->dialect.older_headers, buffer_text(&response->body),
                                              denied && llm->key ? "" : "anthropic-version");
}

static bool is_about_reply_limit(const char *complaint)
{
    return strstr(complaint, "max_tokens") || strstr(complaint, "max_completion_tokens") ||
           strstr(complaint, "max_output_tokens") || strstr(complaint, "maxOutputTokens") ||
           strstr(complaint, "max_new_tokens") || strstr(complaint, "completion tokens");
}

// The largest number below `limit` that stands as a word of the text, or 0. It may be written as 16,384.
static int largest_number_below(const char *text, int limit)
{
    double largest = 0;
    for (const char *at = text; *at;) {
        bool starts_word = at == text || !(isalnum((unsigned char)at[-1]) || strchr("-_", at[-1]));
        if (!starts_word || !isdigit((unsigned char)*at)) {
            at++;
            continue;
        }
        double number = 0;
        for (; isdigit((unsigned char)*at) || (*at == ',' && strspn(at + 1, "0123456789") == 3); at++)
            number = *at == ',' ? number : 10 * number + (*at - '0');
        if (number < limit && number > largest && !isalpha((unsigned char)*at) && *at != '-')
            largest = number;
    }
    return (int)largest;
}

static bool lower_reply_limit(Llm *llm, int tokens)
{
    if (tokens < FEWEST_REPLY_TOKENS || tokens >= llm->max_tokens)
        return false;
    llm_say(llm, "%s does not take a limit of %d tokens on a reply, so it is now %d", llm->model, llm->max_tokens,
            tokens);
    llm->max_tokens = llm->dialect.most_tokens = tokens;
    return true;
}

static bool mentions_streaming(const char *complaint)
{
    const char *at = strcasestr(complaint, "stream");
    while (at && at > complaint && isalpha((unsigned char)at[-1])) // "upstream"
        at = strcasestr(at + 1, "stream");
    return at != NULL;
}

bool llm_adapt_route(Llm *llm, const HttpResponse *response)
{
    const char *complaint = buffer_text(&response->body);
    bool moves =
        llm->service == &openai_service && (strstr(complaint, "v1/responses") || strstr(complaint, "Responses API") ||
                                            strstr(complaint, "not a chat model"));
    if (moves)
        llm->service = &responses_service;
    return moves;
}

// Ollama and vLLM say so with 400, OpenRouter with 404, and llama.cpp without --jinja with 500.
bool llm_refuses_tools(const LlmRequest *request, const HttpResponse *response)
{
    static const char *const words[] = {"tool", "function call", "functions", NULL};
    long status = response->status;
    return request->tool_count > 0 && request->turn_count == 0 &&
           (status == 400 || status == 404 || status == 422 || status == 500 || status == 501) &&
           llm_first_mentioned(buffer_text(&response->body), words);
}

bool llm_adapt_body(Llm *llm, const LlmRequest *request, const HttpResponse *response)
{
    const char *complaint = buffer_text(&response->body);
    LlmDialect *dialect = &llm->dialect;
    bool chat = llm->service == &openai_service;
    if (request->turn_count == 0 && llm_adapt_route(llm, response))
        return true;
    if (response->status != 400 && response->status != 422)
        return false;
    if (chat && (concede(&dialect->completion_tokens, complaint, "max_completion_tokens") ||
                 concede(&dialect->no_stream_usage, complaint, "stream_options")))
        return true;
    if (llm->effort && !dialect->no_effort && strstr(complaint, "effort")) {
        drop_effort(llm);
        return true;
    }
    if (llm->service == &responses_service && concede(&dialect->no_sealed_thinking, complaint, "encrypted"))
        return true;
    if (dialect->thinking && request->turn_count == 0 && strstr(complaint, "thinking")) {
        dialect->thinking = false;
        return true;
    }
    if (request->schema && (concede(&dialect->no_schema, complaint, "response_format") ||
                            concede(&dialect->no_schema, complaint, "schema") ||
                            concede(&dialect->no_schema, complaint, "output_config") ||
                            concede(&dialect->no_schema, complaint, "output format") ||
                            concede(&dialect->no_schema, complaint, "text.format")))
        return true;
    if (concede(&dialect->no_cache, complaint, "cache_control") ||
        (mentions_streaming(complaint) && concede(&dialect->no_stream, complaint, "")))
        return true;
    if (!is_about_reply_limit(complaint))
        return false;
    int named = largest_number_below(complaint, llm->max_tokens);
    return lower_reply_limit(llm, named >= FEWEST_REPLY_TOKENS ? named : llm->max_tokens / 2);
}

// A server that counts the limit on the reply against its context has more room for the prompt with a lower one.
bool llm_adapt_to_context(Llm *llm, const HttpResponse *response)
{
    const char *complaint = buffer_text(&response->body);
    return response->status / 100 == 4 && (is_about_reply_limit(complaint) || strstr(complaint, "in the completion")) &&
           lower_reply_limit(llm, OWN_REPLY_TOKENS);
}

void llm_allow_longer_replies(Llm *llm)
{
    int most = llm->dialect.most_tokens > 0 && llm->dialect.most_tokens < MOST_REPLY_TOKENS ? llm->dialect.most_tokens
                                                                                            : MOST_REPLY_TOKENS;
    if (llm->given.max_tokens || llm->max_tokens >= most)
        return;
    llm->max_tokens = 2 * llm->max_tokens < most ? 2 * llm->max_tokens : most;
    llm_say(llm, "Thinking took the whole reply, so the limit on one is now %d tokens", llm->max_tokens);
}
