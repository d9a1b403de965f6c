// How fast the host stages a micro-batch's inputs, for a dozen tables of the kinds and sizes that the records use.
// OMP_NUM_THREADS limits the threads.
#include "base/clock.h"
#include "base/memory.h"
#include "base/random.h"
#include "engine/inputs.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { VOCAB = 8192, BOS = VOCAB - 1, SEQ = 2048, ROWS = 64, REPEATS = 20 };

int main(void)
{
    const PlanParam bigrams = {"bigrams", 1 << 23, .ngram = 2, .by.more_hashes = 1};
    const PlanParam trigrams = {"trigrams", 1 << 25, .ngram = 3, .by.more_hashes = 1};
    PlanParam params[] = {
        {.rows = 0},
        bigrams,
        bigrams,
        bigrams,
        bigrams,
        trigrams,
        trigrams,
        {"signed", 1 << 24, .ngram = 2, .by.signs = 1},
        {"long", 27000000, .ngram = 4},
        {"place", 32, .by = {INDEX_PLACE, .bucket = 64}},
        {"match", VOCAB + 1, .by = {INDEX_MATCH, .longest = 3, .shortest = 2}},
        {"short match", VOCAB + 1, .by = {INDEX_MATCH, .longest = 1, .shortest = 1}},
        {"distance", 33, .by = {INDEX_DISTANCE, .longest = 3, .shortest = 2, .reach = SEQ}},
    };
    Plan plan = {.seq = SEQ, .vocab = VOCAB, .param_count = COUNT_OF(params) - 1, .params = params};
    for (int id = 1; id <= plan.param_count; id++)
        params[id].first_node = 1;
    Inputs inputs = {0};
    inputs_lay_out(&inputs, &plan, ROWS, &(Carver){0});
    static int32_t tokens[ROWS * (SEQ + 1)];
    Random random = {0};
    for (size_t i = 0; i < COUNT_OF(tokens); i++) // by Zipf's law, in documents of about 700
        tokens[i] = random_below(&random, 700) ? (int32_t)pow(BOS, random_uniform(&random)) : BOS;

    int32_t *staging = xmalloc(inputs.upload_bytes);
    double least = INFINITY, least_cpu = INFINITY;
    Error err;
    for (int i = 0; i < REPEATS; i++) {
        double start = clock_now();
        clock_t cpu_start = clock();
        if (inputs_stage(&inputs, &plan, staging, tokens, BOS, &err) < 0)
            return 1;
        least = fmin(least, clock_now() - start);
        least_cpu = fmin(least_cpu, (double)(clock() - cpu_start) / CLOCKS_PER_SEC);
    }
    printf("%d tables on %d threads: %.1fM tokens a second, and %.1fM a CPU-second\n", plan.param_count, inputs.threads,
           (double)inputs.tokens / least / 1e6, (double)inputs.tokens / least_cpu / 1e6);
    free(staging);
    inputs_free(&inputs);
    return 0;
}
