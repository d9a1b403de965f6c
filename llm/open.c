// Which service, address, model and key: from the options, then the environment, then the key file and the defaults.
#include "llm/service.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define OLLAMA_URL "http://localhost:11434/v1"

// Anthropic's streams have pings. Elsewhere a model may read or think in silence.
enum { DEFAULT_TIMEOUT_SECONDS = 3600, PINGED_IDLE_SECONDS = 300, OTHER_IDLE_SECONDS = 600 };

const char *const llm_default_models[] = {"claude-sonnet-5-6", "claude-sonnet-5-5", NULL};

static const char *either(const char *first, const char *second)
{
    return first && *first ? first : second;
}

const char *llm_url_variable(const Llm *llm)
{
    return llm->service == &anthropic_service ? "ANTHROPIC_BASE_URL" : "OPENAI_BASE_URL";
}

// What the environment names, or NULL. An address or a model says more than a key, which other programs use too; and
// an OpenAI key alone names nothing, as that service has no default model.
static const LlmService *service_of_environment(void)
{
    bool claude_url = env_text("ANTHROPIC_BASE_URL"), claude_key = env_text("ANTHROPIC_API_KEY");
    if (env_text("OLLAMA_MODEL"))
        return &openai_service;
    if (env_text("CLAUDE_MODEL") || (claude_url && claude_key))
        return &anthropic_service;
    if (env_text("OPENAI_BASE_URL"))
        return &openai_service;
    return claude_url || claude_key ? &anthropic_service : NULL;
}

// Without --llm: the command line decides, then the environment, and a stored key last.
static int guess_service(const LlmService **out, const LlmOptions *options, Error *err)
{
    const char *url = options->base_url;
    HttpHost host = {0};
    if (url && http_host(&host, url, err) < 0)
        return fail_within(err, "--base-url");
    *out = service_of_environment();
    bool claude = *out == &anthropic_service;
    if (options->model)
        claude = text_starts_with(options->model, "claude");
    else if (url && (host.has_path || !host.loopback))
        claude = strcmp(host.name, ANTHROPIC_HOST) == 0 || strstr(url, "/v1/messages");
    if (options->model || url)
        *out = claude ? &anthropic_service : &openai_service;

    char *stored = NULL;
    if (!*out && key_find_stored(&stored, anthropic_service.name, err) < 0)
        return -1;
    if (stored)
        *out = &anthropic_service;
    free(stored);
    return 0;
}

static int choose_service(const LlmService **out, const LlmOptions *options, Error *err)
{
    *out = NULL;
    if (!options->service)
        return guess_service(out, options, err);
    if (strcmp(options->service, anthropic_service.name) == 0)
        *out = &anthropic_service;
    else if (strcmp(options->service, openai_service.name) == 0)
        *out = &openai_service;
    else if (strcmp(options->service, "none") != 0)
        return fail(err, "--llm %s is not known; use anthropic, openai or none", options->service);
    return 0;
}

static void drop_suffix(char *text, const char *suffix)
{
    while (text_ends_with(text, suffix))
        text[strlen(text) - strlen(suffix)] = '\0';
}

// People paste the bare host, the base and the whole endpoint alike.
static int set_base_url(Llm *llm, const char *url, Error *err)
{
    if (http_host(&llm->host, url, err) < 0)
        return fail_within(err, "the LLM's base URL");
    bool claude = llm->service == &anthropic_service;
    size_t size = strcspn(url, "?#");
    char *base = xformat("%.*s", (int)size, url);
    llm->query = xformat("%.*s", (int)strcspn(url + size, "#"), url + size);
    drop_suffix(base, "/");
    if (!claude && text_ends_with(base, responses_service.ask_path))
        llm->service = &responses_service;
    drop_suffix(base, llm->service->ask_path);
    if (claude)
        drop_suffix(base, "/v1");
    bool azure = text_ends_with(llm->host.name, ".azure.com");
    llm->dialect.azure = !claude && (azure || strstr(llm->query, "api-version="));
    const char *root = azure ? "/openai/v1" : "/v1";
    llm->base_url = xformat("%s%s", base, claude || llm->host.has_path ? "" : root);
    free(base);
    return 0;
}

static int configure(Llm *llm, const LlmOptions *options, Error *err)
{
    const char *url = NULL, *model = NULL, *ollama = env_text("OLLAMA_MODEL");
    if (llm->service == &anthropic_service) {
        url = either(env_text("ANTHROPIC_BASE_URL"), "https://" ANTHROPIC_HOST);
        model = either(env_text("CLAUDE_MODEL"), llm_default_models[0]);
        llm->default_model = !either(options->model, env_text("CLAUDE_MODEL"));
    } else {
        url = either(env_text("OPENAI_BASE_URL"), ollama ? OLLAMA_URL : "https://" OPENAI_HOST "/v1");
        model = either(ollama, "");
    }
    llm->model = xstrdup(either(options->model, model));
    if (set_base_url(llm, either(options->base_url, url), err) < 0 || llm_choose_key(llm, err) < 0)
        return -1;

    bool claude = llm->service == &anthropic_service;
    llm->dialect.completion_tokens = strcmp(llm->host.name, OPENAI_HOST) == 0;
    if (!llm->given.max_tokens)
        llm->max_tokens = claude || !llm->host.loopback ? HOSTED_REPLY_TOKENS : OWN_REPLY_TOKENS;
    if (llm->idle_seconds == 0)
        llm->idle_seconds = claude ? PINGED_IDLE_SECONDS : fmax(OTHER_IDLE_SECONDS, options->timeout_seconds);
    return 0;
}

int llm_open(Llm **out, const LlmOptions *options, Error *err)
{
    *out = NULL;
    const LlmService *service = NULL;
    if (choose_service(&service, options, err) < 0)
        return -1;
    if (!service)
        return 0;
    if (options->has_input_price != options->has_output_price)
        return fail(err, "--input-price and --output-price go together");

    Llm *llm = xmalloc(sizeof *llm);
    *llm = (Llm){
        .given = *options,
        .service = service,
        .effort = options->effort ? xstrdup(options->effort) : NULL,
        .timeout_seconds = options->timeout_seconds > 0 ? options->timeout_seconds : DEFAULT_TIMEOUT_SECONDS,
        .idle_seconds = options->idle_seconds,
        .max_tokens = options->max_tokens,
        .max_dollars = options->max_dollars > 0 ? options->max_dollars : LLM_DEFAULT_MAX_DOLLARS,
        .spent = options->spent,
    };
    if (configure(llm, options, err) < 0) {
        llm_close(llm);
        return -1;
    }
    *out = llm;
    return 0;
}

void llm_close(Llm *llm)
{
    if (!llm)
        return;
    free(llm->model);
    free(llm->base_url);
    free(llm->query);
    free(llm->key);
    free(llm->effort);
    free(llm);
}

const char *llm_model(const Llm *llm)
{
    return llm->model;
}

const char *llm_host(const Llm *llm)
{
    return llm->host.name;
}
