// Formulas on the logits, and the losses that only training has. The listed models' objectives come to the scored loss,
// so that differences of that can check them.
#include "tests/engine/zoo/zoo.h"

static Tensor with_logit_formula(Model *m, Tensor x)
{
    Param s = scalar(m, "scale", around_one()), b = vector(m, "bias", vocabulary_size(m), around_one());
    head.on_logits = formula("(2 + s) * norm(z) + b", s, b);
    return x;
}
ZOO_MODEL("logit formula", with_logit_formula)

static Tensor with_objective(Model *m, Tensor x)
{
    Param s = scalar(m, "scale", around_one());
    head.softcap = 0;
    head.on_logits = formula("3.3 * tanh(z / 3) * (2 + s)", s);
    head.objective = formula("0.5 * loss + 0.5 * (logsumexp(z) - sum(target * z))");
    penalty(m, formula("square(x + 1)", x));
    Tensor negated = mix(m, {x, .scale = -1}); // scoring never makes it
    penalty(m, formula("negated * (x + 2)", x, negated));
    return x;
}
ZOO_MODEL("objective", with_objective)

static Tensor random_logits(Model *m, StepInputs in)
{
    (void)m;
    head.on_logits = below(2) ? formula("z + 0.3 * sin(z)") : formula("z - 0.2 * tanh(mean(z)) * z");
    return norm(m, in.x);
}
ZOO_STEP(random_logits, 1)

// tests/engine/test_losses.c has this model's equations.
static Tensor with_every_loss(Model *m, Tensor x)
{
    Param s = scalar(m, "scale", around_one()), b = vector(m, "bias", vocabulary_size(m), around_one());
    Param v = vector(m, "centre", x.width, around_one());
    Schedule w = schedule(m, BY_STEP, {0, 0.4});
    x = mix(m, {x}, {embed(m, ngram_table(m, "pair", (Ngrams){2, 5, x.width, {rows, normal(1)}, 2, true}))});
    penalty(m, formula("w * square(x - v)", x, v, w));
    extra_head(m, "ahead", x, (HeadLoss){2, head.weights, .objective = formula("w * loss3", w)});
    extra_head(m, "head", x, (HeadLoss){0, head.weights, .objective = formula("0.2 * loss2")});
    head.on_logits = formula("s * (z - mean(z)) + b + 0.1 * amax(z)", s, b);
    head.objective = formula("0.9 * loss + 0.1 * (logsumexp(z) - mean(z)) + 0.05 * square(logsumexp(z) * s)", s);
    return x;
}
ZOO_SPECIAL("every loss", with_every_loss)

static Tensor with_huge_logits(Model *m, Tensor x)
{
    (void)m;
    head.softcap = 0;
    head.on_logits = formula("(1 + 1e-20 * tanh(z)) * 3e30");
    head.objective = formula("0 * loss");
    return x;
}
ZOO_SPECIAL("huge logits", with_huge_logits)
