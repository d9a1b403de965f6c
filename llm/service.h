// Inside the LLM client: its state, and the parts that llm.c puts together, each under its file's name.
#pragma once

#include "base/http.h"
#include "base/json.h"
#include "llm/key.h"
#include "llm/llm.h"

// Hosted models spend most of a reply on thinking. A server of one's own counts the cap against a small context.
enum { HOSTED_REPLY_TOKENS = 20000, OWN_REPLY_TOKENS = 8192 };

// Dollars per million tokens.
typedef struct {
    double input, output, cache_read;
} LlmPrice;

typedef enum {
    PRICE_GIVEN,   // by the user
    PRICE_LISTED,  // by the built-in table or by the service
    PRICE_OWN,     // none: the model runs on this machine
    PRICE_ASSUMED, // unknown, so that of the dearest models
} LlmPriceSource;

// One response's counts, 0 where it gives none. The three kinds of input do not overlap.
typedef struct {
    double input, cache_write, cache_read, output;
    double billed_dollars; // the whole cost, if the service says
    double fee_dollars;    // on top of the tokens' price
} LlmTokens;

typedef struct {
    const char *name;
    const char *ask_path, *models_path; // after the base URL
    cJSON *(*write_request)(const Llm *llm, const LlmRequest *request, int max_tokens);
    // The body that the events of a stream stand for, which may be an error's; NULL if they end early.
    cJSON *(*join_events)(const cJSON *events);
    // Reads a successful response. For any outcome but LLM_OK and LLM_CUT_OFF, `err` says why.
    LlmOutcome (*read_reply)(Buffer *text, LlmTokens *tokens, const cJSON *body, Error *err);
    void (*read_turn)(LlmTurn *turn, const cJSON *body); // of a response that was LLM_OK
} LlmService;

extern const LlmService anthropic_service, openai_service, responses_service;

// What this server and model take, as far as their list and their objections have shown.
typedef struct {
    bool completion_tokens; // the cap goes under the name max_completion_tokens
    bool thinking;          // the model thinks only if asked to
    bool older_headers;     // x-api-key and the version of 2023
    bool azure;             // the key goes into api-key as well
    bool no_schema, no_effort, no_cache, no_stream, no_stream_usage, no_sealed_thinking;
    int most_tokens; // of a reply; 0 if unknown
} LlmDialect;

struct Llm {
    LlmOptions given; // its texts are the caller's, and are read only by llm_open
    const LlmService *service;
    char *model, *base_url, *query; // the query is "" or starts with '?'
    bool default_model;             // the user named none
    char *effort;                   // may be NULL
    HttpHost host;
    LlmDialect dialect;
    bool answered; // a request has passed
    int max_tokens;
    double timeout_seconds, idle_seconds;

    char *key;        // may be NULL
    bool foreign_key; // there is a key, but it is meant for another host

    bool has_listed_price;
    LlmPrice listed_price;
    enum { OWNER_UNKNOWN, OWNER_ENGINE, OWNER_VENDOR } owner; // of the model, by the server's list
    bool reports_cost;
    double max_dollars;
    LlmUsage spent;
};

// llm.c
void llm_say(const Llm *llm, const char *format, ...) PRINTF_LIKE(2);
// Asks, with retries. `max_tokens` 0 is the client's own limit.
void llm_send(LlmReply *reply, Llm *llm, const LlmRequest *request, int max_tokens, int tries, Error *err);

// check.c
void llm_inspect(LlmReply *reply, Llm *llm, Error *err);

// open.c
extern const char *const llm_default_models[]; // at Anthropic, the newest first; ends with NULL
const char *llm_url_variable(const Llm *llm);

// access.c
int llm_choose_key(Llm *llm, Error *err);

// transport.c
// One try; a NULL `json` makes it a GET. With LLM_OK the caller owns *body, which is whole also if it was streamed.
LlmOutcome llm_exchange(cJSON **body, HttpResponse *response, const Llm *llm, const char *path, const char *json,
                        double seconds, Error *err);
void llm_hide_key(Buffer *text, const Llm *llm);

// error.c
// The first of the phrases, which end with NULL, that the text has in any case; or NULL.
const char *llm_first_mentioned(const char *text, const char *const *phrases);
// The outcome that a response with an error stands for, with the service's own words and what to do in `err`.
// `body` is the parsed response, or NULL.
LlmOutcome llm_classify(const Llm *llm, const HttpResponse *response, const cJSON *body, Error *err);

// adapt.c
// Sets the dialect from the model's entry in the server's list, or from its name alone if `listed` is NULL. Fails if
// the user asked for a level of effort that the model lacks.
int llm_learn_model(Llm *llm, const cJSON *listed, Error *err);
// Each changes what the server has just objected to, and is true if the next request will differ.
bool llm_adapt_headers(Llm *llm, const HttpResponse *response);
bool llm_adapt_route(Llm *llm, const HttpResponse *response);
bool llm_adapt_body(Llm *llm, const LlmRequest *request, const HttpResponse *response);
bool llm_adapt_to_context(Llm *llm, const HttpResponse *response);
bool llm_refuses_tools(const LlmRequest *request, const HttpResponse *response);
// After a reply that was all thinking.
void llm_allow_longer_replies(Llm *llm);

// price.c
// The name itself, or a snapshot of it such as NAME-20251001.
bool llm_is_model(const char *model, const char *name);
// Takes the prices and the owner from the model's entry in the server's list.
void llm_learn_price(Llm *llm, const cJSON *listed);
LlmPriceSource llm_price(LlmPrice *out, const Llm *llm);
double llm_cost(const Llm *llm, const LlmTokens *tokens);

// bill.c
typedef struct {
    LlmTokens worst;
    double started;
} LlmCharge;
// Before every request that may cost money. It may be sent only after LLM_OK, and is then settled.
LlmOutcome llm_charge_open(LlmCharge *out, Llm *llm, const LlmRequest *request, int max_tokens, Error *err);
// Adds it to *usage and to the client's total. `reported` is NULL if no reply could be read.
void llm_charge_settle(LlmUsage *usage, Llm *llm, const LlmCharge *charge, const HttpResponse *response,
                       const LlmTokens *reported, LlmOutcome outcome);

// turns.c
void llm_turn_add_call(LlmTurn *turn, const char *id, const char *name, const cJSON *arguments); // a text or an object
// The arguments as they go back. Servers parse them, and fail on what is not an object.
const char *llm_call_arguments(const LlmCall *call);
void llm_describe_tool(cJSON *object, const LlmTool *tool, const char *schema_key);
// Whether to mark the answer to this turn for the cache: the last two are, as a service looks only so far back.
bool llm_marks_turn(const Llm *llm, const LlmRequest *request, size_t turn);
// Copies the members that are not null. Those that `joined` lists, as in " a b ", are texts that come in pieces.
void llm_merge(cJSON *object, const cJSON *changes, const char *joined);

// anthropic.c and openai.c, for each other and for responses.c
cJSON *llm_cached_text(const char *text);
void llm_mark_for_cache(cJSON *block);
cJSON *llm_begin_request(const Llm *llm, const char *limit_key, int max_tokens);
void llm_add_message(cJSON *messages, const char *role, cJSON *content);
// Appends the parts of type "text" in the message's `content`.
void llm_append_text_parts(Buffer *text, const cJSON *message);
LlmTokens llm_openai_tokens(const cJSON *usage, const char *input_key, const char *details_key, const char *output_key);
