#include "kernel_search/search/step_check.h"

#include "base/memory.h"
#include "base/random.h"
#include "base/statistics.h"
#include "train/verify.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// A last bit that differs moves some FP8 values by a whole step, and each later matmul spreads that. So in FP8 a bound
// grows by NOISE_SLACK times what the trainer's own kernels change when the weights are nudged by bf16's last bit.
#define NUDGE 0x1p-8
#define NOISE_SLACK 1.5
#define LOOSEST_BOUND 0.25 // however noisy the model is

StepCheck step_check_new(const Plan *plan)
{
    return (StepCheck){plan, .all = xcalloc((size_t)plan->param_count + 1, sizeof(Agreement))};
}

static void compare(StepCheck *check, CheckPass pass, int id, const float *values, int64_t count)
{
    Agreement *own = &check->all[id], *worst = id ? &check->gradient : &check->losses;
    if (pass == CHECK_STANDARD) {
        own->standard = memcpy(xcalloc((size_t)count, sizeof *values), values, (size_t)count * sizeof *values);
        own->bound = id ? CARD_GRADIENT_BOUND : CARD_TOKEN_LOSS_BOUND;
        return;
    }
    own->error = relative_error(values, own->standard, NULL, (size_t)count);
    if (pass == CHECK_NUDGED)
        own->bound = fmin(own->bound + NOISE_SLACK * own->error, LOOSEST_BOUND);
    else if (!worst->standard || own->error / own->bound > worst->error / worst->bound)
        *worst = *own;
}

// Output projections start at zero, and would hide most of the model; so both sides take the same random offsets.
static int spread_weights(Engine *engine, const Plan *plan, bool nudged, Error *err)
{
    int status = 0;
    Random random = {1}, nudges = {2};
    for (int id = 1; id <= plan->param_count && status == 0; id++) {
        int64_t count = engine_tensor_size(engine, id, TENSOR_WEIGHT);
        float *values = xcalloc((size_t)count, sizeof *values);
        double reach = 0.5 / sqrt(fmax(plan->params[id].cols, 64));
        status = engine_read(engine, id, TENSOR_WEIGHT, values, err);
        for (int64_t i = 0; i < count; i++)
            values[i] += (float)(reach * (2 * random_uniform(&random) - 1));
        for (int64_t i = 0; nudged && i < count; i++)
            values[i] *= (float)(1 + NUDGE * (2 * random_uniform(&nudges) - 1));
        if (status == 0)
            status = engine_write(engine, id, TENSOR_WEIGHT, values, err);
        free(values);
    }
    return status;
}

int step_check_take(StepCheck *check, CheckPass pass, const Stepper *stepper, Error *err)
{
    const Plan *plan = check->plan;
    Engine *engine = stepper->engine;
    const float *losses = NULL;
    if (spread_weights(engine, plan, pass == CHECK_NUDGED, err) < 0 || engine_train(engine, stepper->tokens, err) < 0 ||
        engine_losses(engine, &losses, err) < 0)
        return -1;
    compare(check, pass, 0, losses, (int64_t)stepper->rows * stepper->seq);
    int status = 0;
    for (int id = 1; id <= plan->param_count && status == 0; id++) {
        if (plan->params[id].rows == 1) // a scalar's gradient is a sum that cancels down to its rounding
            continue;
        int64_t count = engine_tensor_size(engine, id, TENSOR_GRADIENT);
        float *values = xcalloc((size_t)count, sizeof *values);
        status = engine_read(engine, id, TENSOR_GRADIENT, values, err);
        compare(check, pass, id, values, count);
        free(values);
    }
    return status < 0 ? -1 : engine_update(engine, 0, 0, err);
}

bool step_check_passed(const StepCheck *check)
{
    return check->losses.error <= check->losses.bound && check->gradient.error <= check->gradient.bound;
}

void step_check_free(StepCheck *check)
{
    for (int id = 0; id <= check->plan->param_count; id++)
        free(check->all[id].standard);
    free(check->all);
}
