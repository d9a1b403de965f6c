// Lookups and the head.
#include "tests/engine/zoo/zoo.h"

static Tensor only_embed(Model *m, Tensor x)
{
    (void)m;
    head.softcap = 0;
    return x;
}
ZOO_MODEL("embed", only_embed)

Tensor with_ngrams(Model *m, Tensor x)
{
    Tensor bigrams = embed(m, ngrams(m, "bigrams", 2, 9001, x.width));
    Tensor trigrams = embed(m, ngrams(m, "trigrams", 3, 300, x.width));
    return gate(m, mix(m, {bigrams}, {trigrams}), (Gate){.from = x, .inputs = 8, .weights = spread(8), .add_to = x});
}
ZOO_MODEL("ngrams", with_ngrams)

static Tensor with_tied_head(Model *m, Tensor x)
{
    head.tied = table(m, "embedding", x.width, around_one());
    return mix(m, {project(m, "y", x, x.width), .scale = 0.2});
}
ZOO_MODEL("tied head", with_tied_head)

static Tensor random_ngrams(Model *m, StepInputs in)
{
    return mix(m, {embed(m, ngrams(m, "ngrams", 2 + below(2), 100, in.x.width))}, {in.x});
}
ZOO_STEP(random_ngrams, 1)
