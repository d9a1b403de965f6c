// Requests and their retries.
#include "llm/service.h"

#include "base/clock.h"
#include "base/text.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { ASK_TRIES = 5, LONGEST_WAIT_SECONDS = 60, MOST_BYTES_PER_TOKEN = 5, SMALLEST_CONTEXT = 1000 };
enum { FIRST_REST_SECONDS = 15, LONGEST_REST_SECONDS = 1800 };

static void append_safe(Buffer *out, const char *text, const Llm *llm)
{
    text_append_printable(out, text, false);
    llm_hide_key(out, llm);
}

void llm_say(const Llm *llm, const char *format, ...)
{
    char text[sizeof(Error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    Buffer line = {0};
    append_safe(&line, text, llm);
    if (llm->given.say)
        llm->given.say(llm->given.context, buffer_text(&line));
    buffer_free(&line);
}

// Makes the message safe to show, and returns the call's status.
static int conclude(LlmReply *reply, const Llm *llm, Error *err)
{
    llm_hide_key(&reply->text, llm);
    for (size_t i = 0; i < reply->turn.call_count; i++) {
        char *arguments = reply->turn.calls[i].arguments;
        llm_hide_key(&(Buffer){arguments, .size = strlen(arguments)}, llm);
    }
    if (reply->outcome == LLM_OK)
        return 0;
    if (llm->given.cancel && atomic_load(llm->given.cancel))
        reply->outcome = LLM_CANCELLED;
    Buffer message = {0};
    append_safe(&message, err->message, llm);
    error_set(err, "%s", buffer_text(&message));
    buffer_free(&message);
    return -1;
}

// Ollama drops what does not fit its context and says nothing.
static bool looks_cut(const Llm *llm, const LlmRequest *request, const LlmTokens *tokens)
{
    double input = tokens->input + tokens->cache_write + tokens->cache_read;
    size_t bytes = llm_request_bytes(request);
    // A chat template may leave out earlier thinking.
    for (size_t i = 0; i < request->turn_count; i++)
        bytes -= strlen(request->turns[i].said);
    return llm->service == &openai_service && input > SMALLEST_CONTEXT && input * MOST_BYTES_PER_TOKEN < (double)bytes;
}

static LlmOutcome ask_once(LlmReply *reply, HttpResponse *response, Llm *llm, const LlmRequest *request, int max_tokens,
                           double seconds, Error *err)
{
    LlmCharge charge;
    http_response_free(response);
    LlmOutcome outcome = llm_charge_open(&charge, llm, request, max_tokens, err);
    if (outcome != LLM_OK)
        return outcome;

    cJSON *sent = llm->service->write_request(llm, request, max_tokens), *body = NULL;
    Buffer json = {0};
    json_append(&json, sent);
    cJSON_Delete(sent);
    outcome = llm_exchange(&body, response, llm, llm->service->ask_path, json.data, seconds, err);
    buffer_free(&json);

    LlmTokens tokens = {0};
    buffer_resize(&reply->text, 0);
    llm->answered |= body != NULL;
    if (body)
        outcome = llm->service->read_reply(&reply->text, &tokens, body, err);
    if (outcome == LLM_OK && request->tool_count)
        llm->service->read_turn(&reply->turn, body);
    llm_charge_settle(&reply->usage, llm, &charge, response, body ? &tokens : NULL, outcome);
    cJSON_Delete(body);
    reply->prompt_cut = looks_cut(llm, request, &tokens);
    if (outcome == LLM_CUT_OFF)
        error_set(err, "the reply was cut off at %d tokens; %s", max_tokens,
                  max_tokens == llm->dialect.most_tokens ? "the model allows no more"
                                                         : "--reply-tokens raises that limit");
    return outcome;
}

// The time limit covers the retries too.
void llm_send(LlmReply *reply, Llm *llm, const LlmRequest *request, int max_tokens, int tries, Error *err)
{
    Backoff backoff = {.tries = tries, .first_seconds = 0.5, .cancel = llm->given.cancel};
    HttpResponse response = {0};
    double deadline = clock_now() + llm->timeout_seconds;
    for (bool again = true; again;) {
        reply->outcome = ask_once(reply, &response, llm, request, max_tokens ? max_tokens : llm->max_tokens,
                                  fmax(deadline - clock_now(), 0.1), err);
        reply->retry_after = 0;
        bool faulted = reply->outcome == LLM_OUTAGE || reply->outcome == LLM_LASTING;
        if (faulted && llm_refuses_tools(request, &response)) {
            again = llm_adapt_route(llm, &response);
            reply->outcome = LLM_NO_TOOLS;
        } else if (reply->outcome == LLM_OUTAGE) {
            reply->retry_after = fmax(http_retry_after(&response), 0);
            backoff.longest_seconds = fmin(deadline - clock_now(), LONGEST_WAIT_SECONDS);
            again = backoff.longest_seconds > 0 && backoff_wait(&backoff, http_retry_after(&response));
        } else if (reply->outcome == LLM_TOO_LONG) {
            again = llm_adapt_to_context(llm, &response);
        } else {
            again = reply->outcome == LLM_LASTING &&
                    (llm_adapt_headers(llm, &response) || llm_adapt_body(llm, request, &response));
        }
    }
    http_response_free(&response);
}

int llm_check(LlmReply *reply, Llm *llm, Error *err)
{
    llm_reply_free(reply);
    llm_inspect(reply, llm, err);
    return conclude(reply, llm, err);
}

int llm_ask(LlmReply *reply, Llm *llm, const LlmRequest *request, Error *err)
{
    llm_reply_free(reply);
    if (!*llm->model)
        llm_inspect(reply, llm, err);
    if (reply->outcome == LLM_OK)
        llm_send(reply, llm, request, 0, ASK_TRIES, err);
    if (reply->outcome == LLM_CUT_OFF && reply->text.size == 0)
        llm_allow_longer_replies(llm);
    return conclude(reply, llm, err);
}

void llm_reply_free(LlmReply *reply)
{
    buffer_free(&reply->text);
    llm_turn_free(&reply->turn);
    *reply = (LlmReply){0};
}

double llm_next_rest(double *rest_seconds, double retry_after)
{
    *rest_seconds = fmin(fmax(2 * *rest_seconds, FIRST_REST_SECONDS), LONGEST_REST_SECONDS);
    return fmax(*rest_seconds, retry_after);
}
