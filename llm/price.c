// What tokens cost. A price that nobody gave is never 0, unless the model is known to run on this machine.
#include "llm/service.h"

#include "base/memory.h"
#include "base/text.h"

#include <ctype.h>
#include <string.h>

// List prices of December 2026. Where published figures differ, the higher one.
static const struct {
    const char *model;
    LlmPrice price;
} list_prices[] = {
    {"claude-fable-5-2", {8, 40, 0.2}}, {"claude-fable-5-1", {10, 50, 0.25}}, {"claude-fable-5", {10, 50, 1}},
    {"claude-opus-5-6", {4, 20, 0.2}},  {"claude-opus-5-5", {4, 20, 0.2}},    {"claude-opus-5", {5, 25, 0.5}},
    {"claude-opus-4-8", {5, 25, 0.5}},  {"claude-opus-4-7", {5, 25, 0.5}},    {"claude-opus-4-6", {5, 25, 0.5}},
    {"claude-opus-4-5", {5, 25, 0.5}},  {"claude-sonnet-5-6", {2, 10, 0.1}},  {"claude-sonnet-5-5", {2, 10, 0.2}},
    {"claude-sonnet-5", {2, 10, 0.2}},  {"claude-sonnet-4-6", {3, 15, 0.3}},  {"claude-haiku-5-5", {0.1, 0.5, 0.01}},
    {"claude-haiku-4-5", {1, 5, 0.1}},
};
// Above every price in the table; and for OpenAI's "pro" models and Anthropic's Mythos line, that of o1-pro.
static const LlmPrice assumed_price = {15, 75, 15}, assumed_premium_price = {150, 600, 150};

// Haiku 5.5 has a dearer rate for long prompts.
enum { LONG_PROMPT_TOKENS = 100000, LONG_PROMPT_FACTOR = 5 };

bool llm_is_model(const char *model, const char *name)
{
    if (!text_starts_with(model, name))
        return false;
    const char *rest = model + strlen(name);
    return !*rest || (*rest == '-' && strspn(rest + 1, "0123456789") == 8);
}

static bool is_one_of(const char *text, const char *const *words)
{
    while (*words && strcasecmp(text, *words) != 0)
        words++;
    return *words != NULL;
}

void llm_learn_price(Llm *llm, const cJSON *listed)
{
    static const char *const engines[] = {"llamacpp", "vllm", "sglang", "library", "organization_owner", NULL};
    static const char *const vendors[] = {"openai", "system", "anthropic", "google", "deepseek", "xai", NULL};
    const char *owner = json_string(listed, "owned_by", "");
    llm->owner = is_one_of(owner, engines) ? OWNER_ENGINE : is_one_of(owner, vendors) ? OWNER_VENDOR : OWNER_UNKNOWN;

    // OpenRouter's form: dollars for one token, as text, and -1 if the model is yet to be chosen. Elsewhere 0 is
    // unknown.
    const cJSON *pricing = json_get(listed, "pricing");
    double input = 0, output = 0;
    llm->has_listed_price = text_to_double(&input, json_string(pricing, "prompt", "")) &&
                            text_to_double(&output, json_string(pricing, "completion", "")) && input >= 0 &&
                            output >= 0 && (output > 0 || strcmp(llm->host.name, OPENROUTER_HOST) == 0);
    llm->listed_price = (LlmPrice){input * 1e6, output * 1e6, input * 1e6};
}

static const char *without_vendor(const char *model)
{
    const char *slash = strrchr(model, '/');
    return slash ? slash + 1 : model;
}

static bool is_openai_model(const char *model)
{
    const char *name = without_vendor(model);
    return (text_starts_with(name, "gpt-") && !text_starts_with(name, "gpt-oss")) ||
           (name[0] == 'o' && isdigit((unsigned char)name[1]));
}

// Models that nobody can run for themselves, and the prefixes by which gateways route to a paid service.
static bool names_paid_model(const char *model)
{
    static const char *const parts[] = {"claude",      "sonnet",        "opus",
                                        "haiku",       "gemini",        "grok",
                                        "chatgpt",     "deepseek-chat", "deepseek-reasoner",
                                        "openrouter/", "azure/",        "bedrock/",
                                        "vertex_ai/",  "groq/",         "together_ai/",
                                        NULL};
    return llm_first_mentioned(model, parts) || is_openai_model(model);
}

// A server on this machine may be a gateway to a paid one. Ollama is such a gateway for its "cloud" models.
bool llm_runs_here(const Llm *llm)
{
    if (!llm->host.loopback || llm->reports_cost || llm->has_listed_price || text_ends_with(llm->model, "cloud"))
        return false;
    return llm->owner == OWNER_ENGINE || (llm->owner == OWNER_UNKNOWN && !llm->key && !names_paid_model(llm->model));
}

LlmPriceSource llm_price(LlmPrice *out, const Llm *llm)
{
    if (llm->given.has_input_price) {
        // No discount for cached input is assumed, so a limit on spending errs on the safe side.
        *out = (LlmPrice){llm->given.input_price, llm->given.output_price, llm->given.input_price};
        return PRICE_GIVEN;
    }
    if (llm_runs_here(llm)) {
        *out = (LlmPrice){0};
        return PRICE_OWN;
    }
    if (llm->has_listed_price) {
        *out = llm->listed_price;
        return PRICE_LISTED;
    }
    for (size_t i = 0; i < COUNT_OF(list_prices); i++) {
        if (llm_is_model(without_vendor(llm->model), list_prices[i].model)) {
            *out = list_prices[i].price;
            return PRICE_LISTED;
        }
    }
    bool premium = (is_openai_model(llm->model) && strstr(llm->model, "-pro")) || strstr(llm->model, "mythos");
    *out = premium ? assumed_premium_price : assumed_price;
    return PRICE_ASSUMED;
}

double llm_cost(const Llm *llm, const LlmTokens *tokens)
{
    if (tokens->billed_dollars > 0)
        return tokens->billed_dollars;
    LlmPrice price;
    bool listed = llm_price(&price, llm) == PRICE_LISTED;
    // Claude's cache is written for an hour, at twice the price of input.
    double write_factor = llm->service == &anthropic_service || strstr(llm->model, "claude") ? 2 : 1.25;
    double dollars = ((tokens->input + write_factor * tokens->cache_write) * price.input +
                      tokens->cache_read * price.cache_read + tokens->output * price.output) /
                     1e6;
    if (listed && llm_is_model(without_vendor(llm->model), "claude-haiku-5-5") &&
        tokens->input + tokens->cache_write + tokens->cache_read > LONG_PROMPT_TOKENS)
        dollars *= LONG_PROMPT_FACTOR;
    return dollars + tokens->fee_dollars;
}
