// The check at start-up: what the server's list says of the model, and whether a request passes.
#include "llm/service.h"

#include "base/memory.h"
#include "base/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { CHECK_TRIES = 3, LIST_SECONDS = 20, PROBE_TOKENS = 16 };

static LlmOutcome list_models(cJSON **out, Llm *llm, Error *err)
{
    Backoff backoff = {.tries = CHECK_TRIES, .first_seconds = 0.5, .longest_seconds = 5, .cancel = llm->given.cancel};
    HttpResponse response = {0};
    LlmOutcome outcome = LLM_OK;
    for (bool again = true; again;) {
        outcome = llm_exchange(out, &response, llm, llm->service->models_path, NULL,
                               fmin(llm->timeout_seconds, LIST_SECONDS), err);
        if (outcome == LLM_OUTAGE)
            again = response.status != 200 && backoff_wait(&backoff, http_retry_after(&response));
        else
            again = outcome == LLM_LASTING && llm_adapt_headers(llm, &response);
    }
    // Not every server has a list, and a restricted key may not read it. A real request then settles the matter.
    bool no_list = response.status == 200 || (outcome == LLM_LASTING && response.status != 401 && response.status > 0);
    http_response_free(&response);
    return no_list ? LLM_OK : outcome;
}

// Its own entry, or else that of a snapshot of it.
static const cJSON *find_model(const cJSON *models, const char *name)
{
    const cJSON *model = NULL, *snapshot = NULL;
    cJSON_ArrayForEach(model, models)
    {
        const char *id = json_string(model, "id", "");
        if (strcmp(id, name) == 0)
            return model;
        if (!snapshot && llm_is_model(id, name))
            snapshot = model;
    }
    return snapshot;
}

// A gateway or an account may lack the newest.
static void take_default_model(Llm *llm, const cJSON *models)
{
    for (const char *const *name = llm_default_models; *name; name++) {
        if (find_model(models, *name)) {
            free(llm->model);
            llm->model = xstrdup(*name);
            return;
        }
    }
}

static void append_models(Error *err, const cJSON *models, const char *wanted)
{
    enum { MOST_NAMED = 12 };
    Suggestion nearest = {.word = wanted};
    const cJSON *model = NULL;
    int count = 0;
    cJSON_ArrayForEach(model, models)
    {
        const char *name = json_string(model, "id", "?");
        suggestion_offer(&nearest, name);
        if (++count <= MOST_NAMED)
            error_set(err, "%s%s%.80s", err->message, count == 1 ? ". The server has " : ", ", name);
    }
    if (count > MOST_NAMED)
        error_set(err, "%s and %d more", err->message, count - MOST_NAMED);
    if (nearest.best)
        error_set(err, "%s. Did you mean %s?", err->message, nearest.best);
}

static LlmOutcome take_only_model(Llm *llm, const cJSON *models, Error *err)
{
    int count = cJSON_GetArraySize(models);
    if (count > 1) {
        error_set(err, "%s: choose a model with --model", llm->host.name);
        append_models(err, models, "");
        return LLM_LASTING;
    }
    // A server with no list has one model, and takes any name for it.
    Buffer name = {0};
    text_append_printable(&name, json_string(cJSON_GetArrayItem(models, 0), "id", "default"), false);
    free(llm->model);
    llm->model = buffer_take(&name);
    return LLM_OK;
}

// A list shows neither aliases nor credit, and OpenRouter and llama.cpp give theirs to any key. The other local servers
// are spared the request, which would make them load the model.
static bool needs_probe(const Llm *llm, const cJSON *listed)
{
    return !listed || !llm->host.loopback || json_is(listed, "owned_by", "llamacpp");
}

static void probe(LlmReply *reply, Llm *llm, Error *err)
{
    LlmRequest request = {.user = "Reply with the word ready."};
    llm_send(reply, llm, &request, PROBE_TOKENS, CHECK_TRIES, err);
    if (reply->outcome == LLM_CUT_OFF || reply->outcome == LLM_REFUSED || reply->outcome == LLM_CAPPED)
        reply->outcome = LLM_OK;
}

void llm_inspect(LlmReply *reply, Llm *llm, Error *err)
{
    cJSON *list = NULL;
    reply->outcome = list_models(&list, llm, err);
    const cJSON *models = json_get(list, "data");
    if (reply->outcome == LLM_OK && !*llm->model)
        reply->outcome = take_only_model(llm, models, err);
    if (llm->default_model)
        take_default_model(llm, models);
    const cJSON *listed = find_model(models, llm->model), *first = cJSON_GetArrayItem(models, 0);
    // llama.cpp answers to any name.
    llm_learn_price(llm, !listed && cJSON_GetArraySize(models) == 1 && json_is(first, "owned_by", "llamacpp") ? first
                                                                                                              : listed);
    if (llm_learn_model(llm, listed, err) < 0)
        reply->outcome = LLM_LASTING;
    // A gateway on this machine has a hosted model behind it.
    if (!llm->given.max_tokens && !llm->dialect.most_tokens && llm->owner != OWNER_ENGINE && llm_paid(llm))
        llm->max_tokens = HOSTED_REPLY_TOKENS;
    if (reply->outcome == LLM_OK && needs_probe(llm, listed)) {
        probe(reply, llm, err);
        if (reply->outcome == LLM_LASTING && !listed)
            append_models(err, models, llm->model);
    }
    cJSON_Delete(list);
}
