#include "train/generate.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    double weight;
    int token;
} WeightedToken;

static int likelier_first(const void *left, const void *right)
{
    const WeightedToken *a = left, *b = right;
    return a->weight != b->weight ? (a->weight < b->weight) - (a->weight > b->weight) : a->token - b->token;
}

int draw_token(const float *logits, int vocab, double temperature, int top_k, Random *random)
{
    WeightedToken *candidates = xcalloc((size_t)vocab, sizeof *candidates);
    for (int i = 0; i < vocab; i++)
        candidates[i] = (WeightedToken){isnan(logits[i]) ? -INFINITY : logits[i], i};
    qsort(candidates, (size_t)vocab, sizeof *candidates, likelier_first);
    int count = top_k > 0 && top_k < vocab ? top_k : vocab, chosen = 0;
    if (temperature > 0) {
        double largest = candidates[0].weight, total = 0;
        for (int i = 0; i < count; i++)
            total = candidates[i].weight = total + exp((candidates[i].weight - largest) / temperature);
        double point = random_uniform(random) * total;
        while (chosen < count - 1 && candidates[chosen].weight <= point)
            chosen++;
    }
    int token = candidates[chosen].token;
    free(candidates);
    return token;
}

// Every op is causal, so a shorter row gives the same logits, sooner. The copy shares its lists with the plan.
static Plan shortened(const Plan *plan, size_t tokens)
{
    enum { MULTIPLE = 64 };
    size_t seq = (tokens + MULTIPLE - 1) / MULTIPLE * MULTIPLE;
    Plan copy = *plan;
    copy.seq = copy.tokens_per_step = seq < (size_t)plan->seq ? (int)seq : plan->seq;
    copy.rows = 1;
    return copy;
}

// `text` has `length` tokens, and room for the new ones and a row more. Past a row, the model sees the latest tokens.
static int extend(int32_t *text, size_t length, const Instance *instance, const Tokenizer *tokenizer,
                  const GenerateOptions *options, Error *err)
{
    const Plan *plan = instance->plan;
    float *logits = xcalloc((size_t)plan->vocab, sizeof *logits);
    Random random = {options->seed};
    Buffer bytes = {0};
    int made = 0, status = 0;
    for (; made < options->max_tokens; made++, length++) {
        size_t seen = length < (size_t)plan->seq ? length : (size_t)plan->seq;
        status = engine_logits(instance->engine, text + length - seen, (int)seen - 1, logits, err);
        if (status < 0)
            break;
        // BOS ends the document; the special tokens after it are never used.
        text[length] = draw_token(logits, tokenizer_bos(tokenizer) + 1, options->temperature, options->top_k, &random);
        if (text[length] == tokenizer_bos(tokenizer))
            break;
        buffer_resize(&bytes, 0);
        tokenizer_decode(&bytes, tokenizer, &text[length], 1);
        options->emit(options->context, bytes.data, bytes.size);
    }
    buffer_free(&bytes);
    free(logits);
    return status < 0 ? -1 : made;
}

int generate(const Checkpoint *model, const Hardware *hardware, const GenerateOptions *options, Error *err)
{
    int32_t *prompt = NULL;
    size_t length = 1 + tokenizer_encode(&prompt, model->tokenizer, options->prompt, strlen(options->prompt));
    Plan plan = shortened(model->plan, length + (size_t)options->max_tokens);
    int32_t *text = xcalloc(length + (size_t)options->max_tokens + (size_t)plan.seq + 1, sizeof *text);
    text[0] = tokenizer_bos(model->tokenizer);
    for (size_t i = 1; i < length; i++)
        text[i] = prompt[i - 1];

    Instance instance;
    EngineOptions engine = {.bos = text[0], .forward_only = true};
    int made = -1;
    if (instance_open(&instance, &plan, hardware, (InstanceOptions){.engine = engine}, err) == 0 &&
        checkpoint_restore(model, instance.engine, false, err) == 0) {
        options->emit(options->context, options->prompt, strlen(options->prompt));
        made = extend(text, length, &instance, model->tokenizer, options, err);
    }
    instance_close(&instance);
    free(text);
    free(prompt);
    return made;
}
