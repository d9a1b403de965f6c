// Counts every request against the cap. Where the service does not say what one used, the count errs on the high side.
#include "llm/service.h"

#include "base/clock.h"

#include <math.h>
#include <string.h>

enum {
    FEWEST_BYTES_PER_TOKEN = 2, // our prompts have about three
    FRAMING_TOKENS = 32,
    MOST_TOKENS_PER_SECOND = 1000,
};

void llm_usage_add(LlmUsage *total, const LlmUsage *more)
{
    total->requests += more->requests;
    total->input_tokens += more->input_tokens;
    total->output_tokens += more->output_tokens;
    total->dollars += more->dollars;
}

LlmUsage llm_spent(const Llm *llm)
{
    return llm->spent;
}

bool llm_paid(const Llm *llm)
{
    LlmPrice price;
    llm_price(&price, llm);
    return price.input > 0 || price.output > 0 || llm->reports_cost;
}

bool llm_capped(const Llm *llm)
{
    return llm_paid(llm) && llm->spent.dollars >= llm->max_dollars;
}

void llm_say_cap(const Llm *llm)
{
    LlmPrice price;
    LlmPriceSource source = llm_price(&price, llm);
    if (!llm_paid(llm)) {
        llm_say(llm, "%s is counted as free%s", llm->model, source == PRICE_OWN ? ", as it runs on this machine" : "");
        return;
    }
    llm_say(llm, "Spending on the LLM is capped at $%.*f (--max-dollars), of which $%.2f is spent",
            llm->max_dollars < 0.01 ? 6 : 2, llm->max_dollars, llm->spent.dollars);
    if (source == PRICE_ASSUMED)
        llm_say(
            llm,
            "The prices of %s are unknown, so a million tokens count as $%g in and $%g out; give the true ones with "
            "--input-price and --output-price, or 0 for a server of your own",
            *llm->model ? llm->model : "the model", price.input, price.output);
}

static double most_tokens_in(size_t bytes)
{
    return ceil((double)bytes / FEWEST_BYTES_PER_TOKEN);
}

LlmOutcome llm_charge_open(LlmCharge *out, Llm *llm, const LlmRequest *request, int max_tokens, Error *err)
{
    if (llm_capped(llm)) {
        error_set(err, "$%.2f is spent, and the cap is $%g (--max-dollars)", llm->spent.dollars, llm->max_dollars);
        return LLM_CAPPED;
    }
    size_t bytes = llm_request_bytes(request);
    size_t marked = request->turn_count ? bytes : request->system ? bytes - strlen(request->user) : 0;
    *out = (LlmCharge){
        .worst = {.input = FRAMING_TOKENS * (1.0 + (double)request->turn_count) + most_tokens_in(bytes - marked),
                  .cache_write = most_tokens_in(marked),
                  .output = max_tokens},
        .started = clock_now(),
    };
    LlmUsage at_worst = {.requests = 1, .dollars = llm_cost(llm, &out->worst)};
    llm_usage_add(&at_worst, &llm->spent);
    if (llm->given.keep_bill && llm_paid(llm) && llm->given.keep_bill(llm->given.context, &at_worst, err) < 0) {
        error_prefix(err, "a request that cannot be recorded is not sent");
        return LLM_OUTAGE;
    }
    return LLM_OK;
}

static double sane(double count)
{
    return fmin(fmax(count, 0), 1e9);
}

// A real reply has some input, and some output unless it is a refusal, so a 0 is a count that was left out.
static bool fill_gaps(LlmTokens *tokens, const LlmTokens *worst, LlmOutcome outcome)
{
    bool no_input = tokens->input + tokens->cache_write + tokens->cache_read == 0;
    bool no_output = tokens->output == 0 && (no_input || outcome != LLM_REFUSED);
    if (no_input) {
        tokens->input = worst->input;
        tokens->cache_write = worst->cache_write;
    }
    if (no_output)
        tokens->output = worst->output;
    return (no_input || no_output) && tokens->billed_dollars == 0;
}

// With these statuses a service turns a request away before it works on it.
static bool was_turned_away(const HttpResponse *response, LlmOutcome outcome)
{
    long status = response->status;
    return outcome != LLM_CUT_OFF &&
           ((status >= 300 && status < 500 && status != 408) || status == 503 || status == 529);
}

void llm_charge_settle(LlmUsage *usage, Llm *llm, const LlmCharge *charge, const HttpResponse *response,
                       const LlmTokens *reported, LlmOutcome outcome)
{
    LlmUsage used = {.requests = response->sent};
    LlmTokens tokens = {0};
    bool estimated = false;
    if (reported) {
        tokens = (LlmTokens){sane(reported->input),  sane(reported->cache_write),    sane(reported->cache_read),
                             sane(reported->output), sane(reported->billed_dollars), sane(reported->fee_dollars)};
        used.input_tokens = (int64_t)(tokens.input + tokens.cache_write + tokens.cache_read);
        used.output_tokens = (int64_t)tokens.output;
        llm->reports_cost |= tokens.billed_dollars > 0 || tokens.fee_dollars > 0;
        estimated = fill_gaps(&tokens, &charge->worst, outcome);
    } else if (response->sent && !was_turned_away(response, outcome)) {
        // A service that sent an error has stopped writing. After a broken connection it may write on to the limit.
        tokens = charge->worst;
        if (!response->broken && outcome != LLM_CUT_OFF)
            tokens.output = fmin(tokens.output, (clock_now() - charge->started) * MOST_TOKENS_PER_SECOND);
        estimated = true;
    }
    used.dollars = llm_cost(llm, &tokens);
    llm_usage_add(usage, &used);
    llm_usage_add(&llm->spent, &used);
    if (estimated && used.dollars >= 0.005)
        llm_say(llm, "A request %s, so it counts as the most that it may have cost: $%.2f",
                reported ? "came back without its usage" : "got no whole reply", used.dollars);
    // If this fails, the higher figure from before the request stands.
    if (llm->given.keep_bill && llm_paid(llm))
        llm->given.keep_bill(llm->given.context, &llm->spent, &(Error){0});
}
