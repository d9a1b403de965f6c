#include "train/stepper.h"

#include "base/memory.h"
#include "base/random.h"
#include "plan/phases.h"

#include <stdlib.h>

Stepper stepper_new(const Instance *instance, Loader *loader)
{
    const Plan *plan = instance->plan;
    int most_rows = plan_most_rows(plan), ranks = team_size(instance->team);
    return (Stepper){.engine = instance->engine,
                     .loader = loader,
                     .tokens = xcalloc((size_t)ranks * (size_t)most_rows * (size_t)(plan->seq + 1), sizeof(int32_t)),
                     .rank = team_rank(instance->team),
                     .ranks = ranks,
                     .rows = engine_training_rows(instance->engine),
                     .most_rows = most_rows,
                     .seq = plan->seq};
}

int stepper_catch_up(Stepper *stepper, Error *err)
{
    return loader_next(stepper->loader, stepper->tokens, 1, &stepper->trained, err);
}

void stepper_enter(Stepper *stepper, int phase)
{
    engine_enter_phase(stepper->engine, phase);
    stepper->rows = engine_training_rows(stepper->engine);
}

static int micro_batches_in(const Stepper *stepper, int tokens)
{
    return tokens / stepper->seq / stepper->rows / stepper->ranks;
}

static int queue_next(Stepper *stepper, int step_tokens, Error *err)
{
    if (stepper->loader &&
        loader_next(stepper->loader, stepper->tokens, stepper->ranks * stepper->rows, &stepper->read, err) < 0)
        return -1;
    const int32_t *ours = stepper->tokens + (int64_t)stepper->rank * stepper->rows * (stepper->seq + 1);
    bool is_last = ++stepper->queued == micro_batches_in(stepper, step_tokens);
    return (is_last ? engine_train_last : engine_train)(stepper->engine, ours, err);
}

static int add_oldest_losses(Stepper *stepper, int rows, double *sum, Error *err)
{
    const float *losses = NULL;
    if (engine_losses(stepper->engine, &losses, err) < 0)
        return -1;
    for (int64_t i = 0; i < (int64_t)rows * stepper->seq; i++)
        *sum += losses[i];
    return 0;
}

int stepper_step(Stepper *stepper, double *loss, Step step, Error *err)
{
    double sum = 0;
    int micro_batches = micro_batches_in(stepper, step.tokens), rows = stepper->rows, taken = 0;
    while (stepper->queued < micro_batches) {
        if (queue_next(stepper, step.tokens, err) < 0)
            return -1;
        // One place in the queue stays free for the next micro-batch.
        for (; stepper->queued - taken >= ENGINE_QUEUE; taken++)
            if (add_oldest_losses(stepper, rows, &sum, err) < 0)
                return -1;
    }
    stepper->queued = 0;
    stepper->trained = stepper->read;
    if (engine_update(stepper->engine, step.number, step.progress, err) < 0)
        return -1;
    if (step.next_tokens) {
        stepper_enter(stepper, step.next_phase);
        if (queue_next(stepper, step.next_tokens, err) < 0)
            return -1;
    }
    for (; taken < micro_batches; taken++)
        if (add_oldest_losses(stepper, rows, &sum, err) < 0)
            return -1;
    *loss = sum / ((double)micro_batches * rows * stepper->seq);
    return engine_wait_update(stepper->engine, err);
}

int stepper_finish(Stepper *stepper, Error *err)
{
    const float *unused = NULL;
    for (; stepper->queued > 0; stepper->queued--)
        if (engine_losses(stepper->engine, &unused, err) < 0)
            return -1;
    return 0;
}

void stepper_draw_tokens(Stepper *stepper, int vocab, uint64_t seed)
{
    Random random = {seed};
    for (int64_t i = 0; i < (int64_t)stepper->most_rows * (stepper->seq + 1); i++)
        stepper->tokens[i] = (int32_t)random_below(&random, (uint64_t)vocab);
}

void stepper_free(Stepper *stepper)
{
    free(stepper->tokens);
    *stepper = (Stepper){0};
}
