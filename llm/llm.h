// A client for the Anthropic Messages API and for OpenAI-style servers. It knows nothing of what is asked. It counts
// what every request costs, and starts none once the cap is spent.
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

// What one command may spend on an LLM unless --max-dollars says otherwise.
enum { LLM_DEFAULT_MAX_DOLLARS = 20 };

typedef struct {
    int64_t requests, input_tokens, output_tokens; // tokens as reported; input includes cached ones
    double dollars;                                // with an estimate for what was not reported
} LlmUsage;

// The user's choices. NULL or 0 leaves one to the environment, then to the key file or a default.
typedef struct {
    const char *service; // "anthropic", "openai" or "none"
    const char *model, *base_url;
    const char *effort;                   // depth of reasoning
    int max_tokens;                       // of one reply, thinking included
    double timeout_seconds, idle_seconds; // for one reply with its retries, and without a byte of it
    bool has_input_price, has_output_price;
    double input_price, output_price; // dollars per million tokens
    double max_dollars;
    LlmUsage spent;            // earlier, and counted against max_dollars
    const atomic_bool *cancel; // if given, setting it ends a call within a second

    // Each may be NULL, and is called on the thread that asks. `say` gets one printable line for the user. `keep_bill`
    // gets all that has been spent: before a request with that request at its worst, and again after it. If it fails,
    // the request is not sent.
    void (*say)(void *context, const char *line);
    int (*keep_bill)(void *context, const LlmUsage *spent, Error *err);
    void *context;
} LlmOptions;

typedef enum {
    LLM_OK,
    LLM_OUTAGE,   // a passing fault that outlasted the retries: ask again later
    LLM_LASTING,  // key, credit, model or request: asking again will not help
    LLM_TOO_LONG, // the prompt does not fit the model's context
    LLM_CUT_OFF,  // the reply reached max_tokens
    LLM_REFUSED,  // the message has the category
    LLM_CAPPED,   // max_dollars is spent
    LLM_NO_TOOLS, // the server or the model takes none
    LLM_CANCELLED,
} LlmOutcome;

typedef struct {
    const char *name, *description;
    const char *parameters; // JSON Schema of an object
} LlmTool;

typedef struct {
    char *id, *name;
    char *arguments; // as the model wrote them, so perhaps not JSON
    Buffer result;   // these two are for the caller to fill in
    bool failed;
} LlmCall;

// A reply, and what it is answered with. Release with llm_turn_free; {0} is fine.
typedef struct {
    char *said; // in the service's own JSON, thinking included, as it has to go back
    LlmCall *calls;
    size_t call_count;
    bool paused; // the model is not done, and goes on if the turn is sent back with no answer
    Buffer news; // the user's next words, after the results
} LlmTurn;
void llm_turn_free(LlmTurn *turn);

// Its texts must be valid UTF-8. A conversation may only grow: services bind a model's thinking to all that came
// before.
typedef struct {
    const char *system; // the same from call to call, so it is cached
    const char *user;
    const char *schema; // JSON Schema that the reply should follow, or NULL
    const LlmTool *tools;
    size_t tool_count;
    const LlmTurn *turns; // what has followed `user`
    size_t turn_count;
} LlmRequest;
size_t llm_request_bytes(const LlmRequest *request);

// Start as {0}; release with llm_reply_free, also after a failure.
typedef struct {
    LlmOutcome outcome;
    Buffer text;
    LlmTurn turn;       // if tools were offered
    LlmUsage usage;     // of all its tries, also if the call failed
    double retry_after; // seconds that the service asked for, after an outage; else 0
    bool prompt_cut;    // the server counted so few tokens that it has probably dropped part of the prompt
} LlmReply;

typedef struct Llm Llm;

// Sends nothing. *out is NULL, with success, if the service is "none" or nothing is configured.
int llm_open(Llm **out, const LlmOptions *options, Error *err);
void llm_close(Llm *llm);
const char *llm_model(const Llm *llm); // "" until llm_check has found one, if none was named
const char *llm_host(const Llm *llm);
// NAME=KEY, with the one key that this client may send, for a run elsewhere; or NULL. The caller frees it.
char *llm_key_assignment(const Llm *llm);

// Checks key and model, which may cost a few tokens. If no model was named and the server has only one, takes that.
int llm_check(LlmReply *reply, Llm *llm, Error *err);
// Retries passing faults. Fails for any outcome but LLM_OK. Neither the text nor the message holds the key.
int llm_ask(LlmReply *reply, Llm *llm, const LlmRequest *request, Error *err);
void llm_reply_free(LlmReply *reply);
// The seconds to leave the LLM alone after an outage: 15, doubling to 30 minutes, or `retry_after` if that is longer.
// *rest_seconds carries the doubling; set it to 0 once the LLM is of use again.
double llm_next_rest(double *rest_seconds, double retry_after);

LlmUsage llm_spent(const Llm *llm); // LlmOptions.spent and every request since
bool llm_paid(const Llm *llm);
bool llm_runs_here(const Llm *llm); // the model computes on this machine
bool llm_capped(const Llm *llm);
// Says what the cap is and at what prices it is counted. llm_check comes first, as it may learn them.
void llm_say_cap(const Llm *llm);

void llm_usage_add(LlmUsage *total, const LlmUsage *more);
