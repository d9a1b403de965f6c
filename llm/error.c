// Tells the errors that pass from those that last. The status alone is not enough: a spent quota comes as 429, an
// empty balance as 400, and OpenRouter reports some errors inside a 200.
#include "llm/service.h"

#include <stdlib.h>
#include <string.h>

static const char *const no_credit[] = {
    "insufficient_quota",  "spend_limit_reached", "spend_limit_exceeded", "billing_error",
    "billing_unavailable", "billing_required",    "credit balance",       NULL};
// Of the values of Anthropic's error.details.error_code that come with 429, those that waiting cures.
static const char *const passing_limits[] = {"rate_limit", "ramp_limit", NULL};
static const char *const too_long[] = {"exceed_context_size",
                                       "context_length_exceeded",
                                       "prompt is too long",
                                       "context length",
                                       "context size",
                                       "context window",
                                       NULL};
static const char *const filtered[] = {"content_filter", "content_policy_violation", "flagged_input", NULL};

const char *llm_first_mentioned(const char *text, const char *const *phrases)
{
    while (*phrases && !strcasestr(text, *phrases))
        phrases++;
    return *phrases;
}

static const char *service_message(const HttpResponse *response, const cJSON *body)
{
    const char *flat = json_string(body, "error", json_string(body, "message", buffer_text(&response->body)));
    return json_string(json_get(body, "error"), "message", flat);
}

static long effective_status(const HttpResponse *response, const cJSON *body)
{
    if (response->status / 100 != 2)
        return response->status;
    double code = json_number(json_get(body, "error"), "code", 0);
    return code >= 400 && code < 600 ? (long)code : 502;
}

static LlmOutcome judge(Buffer *advice, const Llm *llm, const HttpResponse *response, const cJSON *body)
{
    long status = response->status;
    const char *text = buffer_text(&response->body), *category = llm_first_mentioned(text, filtered);
    const char *code = json_string(json_get(json_get(body, "error"), "details"), "error_code", NULL);
    if (status == 402 && http_retry_after(response) >= 0)
        return LLM_OUTAGE;
    if (status == 402 || llm_first_mentioned(text, no_credit)) {
        buffer_puts(advice, "; add credit or raise the account's spending limit");
        return LLM_LASTING;
    }
    if (status == 429 && code && !llm_first_mentioned(code, passing_limits) && http_retry_after(response) < 0)
        return LLM_LASTING;
    // Some reasoning models end a reply that reaches its limit with an error.
    if (status == 400 && strstr(text, "output limit was reached"))
        return LLM_CUT_OFF;
    if (status == 413 || (status != 429 && llm_first_mentioned(text, too_long)))
        return LLM_TOO_LONG;
    if (http_status_passing(response))
        return LLM_OUTAGE;
    if (category) {
        buffer_printf(advice, "; refused to answer (category: %s)", category);
        return LLM_REFUSED;
    }
    if ((status == 401 || status == 403) && llm->foreign_key)
        buffer_printf(advice, "; no key was sent, as the one at hand is not known to be meant for this host: run "
                              "`autoresearch key set --base-url URL` with its key");
    else if (status == 401 || status == 403)
        buffer_printf(advice, "; %s: set %s or run `autoresearch key set --llm %s`",
                      llm->key ? "the key was not accepted" : "no key was sent", key_variable(llm->service->name),
                      llm->service->name);
    else if (status == 404)
        buffer_printf(advice,
                      "; the model '%s' is unknown or retired, or the address is wrong: see --model and --base-url",
                      llm->model);
    else if (status / 100 == 3)
        buffer_puts(advice,
                    "; redirects are not followed, as the key would go along: give --base-url the final address");
    return LLM_LASTING;
}

LlmOutcome llm_classify(const Llm *llm, const HttpResponse *response, const cJSON *body, Error *err)
{
    HttpResponse effective = *response;
    effective.status = effective_status(response, body);
    Buffer advice = {0};
    LlmOutcome outcome = judge(&advice, llm, &effective, body);
    char *id = http_header(response, "request-id");
    if (!id)
        id = http_header(response, "x-request-id");
    if (id)
        buffer_printf(&advice, " (request %.80s)", id);
    error_set(err, "%s: HTTP %ld: %.400s%s", llm->host.name, effective.status, service_message(response, body),
              buffer_text(&advice));
    free(id);
    buffer_free(&advice);
    return outcome;
}
