// The update's options.
#include "tests/engine/zoo/zoo.h"

static Tensor with_clip(Model *m, Tensor x)
{
    run.clip = 0.01;
    return with_linear(m, with_ngrams(m, x));
}
ZOO_SPECIAL("clip", with_clip)

static Tensor with_average(Model *m, Tensor x)
{
    run.average = schedule(m, BY_STEP, {0, 0.75});
    run.batch_schedule = schedule(m, BY_TIME, {0, 1}, {1, 4});
    return with_linear(m, with_ngrams(m, x));
}
ZOO_SPECIAL("average", with_average)
