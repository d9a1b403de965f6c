#include "agent/review.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_FAILURES = 3, MOST_SLOW_SEEDS_DROPPED = 2 };

// An experiment's trainings that bear on its score: those of its current commit, by one build of the trainer.
typedef struct {
    Scores scores;
    int standing; // the fastest scored training on the protocol's seed, or -1
    int last;     // the last training on that seed that was not cancelled, or else the last; or -1
    int attempts; // on that seed, less those cancelled
    int cancelled;
    int failed_seeds; // fresh ones
    bool diverged;    // on a fresh seed
} Tally;

// Another build may be faster, so its scores do not compare. The one that counts is the one that scored last.
static const char *current_build(const Journal *journal, const Tag *tag)
{
    const Training *latest = NULL;
    for (int i = 0; i < tag->experiment_count; i++) {
        const Experiment *experiment = &journal->experiments[tag->experiments[i]];
        for (int j = 0; j < experiment->training_count; j++) {
            const Training *training = &experiment->trainings[j];
            if (training->outcome == OUTCOME_OK && (!latest || training->job > latest->job))
                latest = training;
        }
    }
    return latest ? latest->build : "";
}

static void tally_protocol_seed(Tally *tally, const Experiment *experiment, int index)
{
    const Training *training = &experiment->trainings[index];
    bool cancelled = training->outcome == OUTCOME_CANCELLED;
    tally->cancelled += cancelled;
    tally->attempts += !cancelled;
    if (!cancelled || tally->attempts == 0)
        tally->last = index;
    if (training->outcome == OUTCOME_OK &&
        (tally->standing < 0 || training->tokens_per_second > experiment->trainings[tally->standing].tokens_per_second))
        tally->standing = index;
}

static Tally tally_trainings(const Experiment *experiment, const char *build)
{
    Tally tally = {.standing = -1, .last = -1};
    int dropped = 0;
    for (int i = 0; i < experiment->training_count; i++) {
        const Training *training = &experiment->trainings[i];
        bool scored = training->outcome == OUTCOME_OK;
        if (training->purpose == PURPOSE_FINAL || strcmp(training->commit.hex, experiment->commit.hex) != 0 ||
            (scored && strcmp(training->build, build) != 0))
            continue;
        if (training->purpose == PURPOSE_SCORE)
            tally_protocol_seed(&tally, experiment, i);
        else if (!scored)
            tally.failed_seeds++;
        else if (!training->slow || ++dropped > MOST_SLOW_SEEDS_DROPPED)
            moments_add(&tally.scores.all, training->val_bpb);
        tally.diverged |= training->purpose != PURPOSE_SCORE && training->outcome == OUTCOME_DIVERGED;
    }
    if (tally.standing >= 0) {
        tally.scores.first = experiment->trainings[tally.standing].val_bpb;
        moments_add(&tally.scores.all, tally.scores.first);
    }
    return tally;
}

static Noise pool_noise(const Journal *journal, const Tag *tag, const char *build)
{
    Noise noise = {0};
    for (int i = 0; i < tag->experiment_count; i++) {
        const Experiment *experiment = &journal->experiments[tag->experiments[i]];
        if (experiment->training_count > 1) {
            Tally tally = tally_trainings(experiment, build);
            noise_add(&noise, &tally.scores.all);
        }
    }
    return noise;
}

double review_noise(const Journal *journal, const Tag *tag)
{
    return noise_deviation(pool_noise(journal, tag, current_build(journal, tag)));
}

int review_seeds_wanted(const Journal *journal, const Experiment *experiment)
{
    Tally tally = tally_trainings(experiment, current_build(journal, &journal->tags[experiment->tag]));
    int wanted = JUDGE_BEST_SEEDS - tally.scores.all.count - (tally.standing < 0);
    return tally.failed_seeds == 0 && wanted > 0 ? wanted : 0;
}

static bool same_size(PlanSize a, PlanSize b)
{
    return a.params == b.params && a.flops_per_token == b.flops_per_token && a.tokens_per_step == b.tokens_per_step &&
           a.ops == b.ops && a.rows == b.rows && a.recompute == b.recompute && a.fp8 == b.fp8;
}

static bool is_simpler(PlanSize plan, PlanSize than)
{
    return plan.params <= than.params && plan.ops <= than.ops &&
           (plan.ops < than.ops || (double)plan.params < 0.98 * (double)than.params);
}

// A card repeats its rate closely; a processor shares its cores with everything else.
static bool rate_is_under(const Tag *tag, double rate, double usual)
{
    return tag->protocol.steps == 0 && rate > 0 && rate < usual * (strcmp(tag->protocol.backend, "cpu") ? 0.95 : 0.8);
}

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

bool review_is_slow(const Journal *journal, const Experiment *experiment, const Training *training)
{
    enum { RECENT = 7 }; // so that a machine that has become slower for good soon counts as usual
    const Tag *tag = &journal->tags[experiment->tag];
    double rates[RECENT];
    size_t count = 0;
    for (int i = tag->experiment_count - 1; i >= 0 && count < RECENT; i--) {
        const Experiment *other = &journal->experiments[tag->experiments[i]];
        for (int j = other->training_count - 1; j >= 0 && count < RECENT; j--) {
            const Training *earlier = &other->trainings[j];
            if (earlier->outcome == OUTCOME_OK && same_size(other->size, experiment->size) &&
                strcmp(earlier->commit.hex, other->commit.hex) == 0)
                rates[count++] = earlier->tokens_per_second;
        }
    }
    qsort(rates, count, sizeof *rates, compare_doubles);
    return count > 0 && rate_is_under(tag, training->tokens_per_second, rates[count / 2]);
}

static Next train(const Experiment *experiment, Purpose purpose, bool after_failure)
{
    return (Next){NEXT_TRAIN, .experiment = experiment->number, .purpose = purpose, .after_failure = after_failure};
}

static Next verdict(const Experiment *experiment, const Tally *tally, ExperimentStatus status, const char *notes)
{
    Next next = {NEXT_VERDICT, .status = status, .shown = tally->standing >= 0 ? tally->standing : tally->last};
    const Training *shown = &experiment->trainings[next.shown];
    snprintf(next.notes, sizeof next.notes, "%.400s%s%s%s", notes, shown->slow ? "; ran slowly" : "",
             shown->slow && *shown->throttle ? ": " : "", shown->slow ? shown->throttle : "");
    return next;
}

static Next review_unscored(const Experiment *experiment, const Tally *tally, ReviewRules rules)
{
    if (tally->attempts == 0 && tally->cancelled < MOST_FAILURES)
        return train(experiment, PURPOSE_SCORE, false);
    const Training *last = &experiment->trainings[tally->last];
    bool timed_out = last->outcome == OUTCOME_TIMED_OUT || last->outcome == OUTCOME_OVERRAN;
    bool card_suspect = rules.several_slots && (last->outcome == OUTCOME_FAILED || timed_out);
    int allowed = experiment->parent < 0 ? MOST_FAILURES : last->slow || card_suspect ? 2 : 1;
    if (tally->attempts < allowed && tally->cancelled < MOST_FAILURES)
        return train(experiment, PURPOSE_SCORE, true);
    ExperimentStatus status = last->outcome == OUTCOME_HOPELESS ? STATUS_EARLY_STOP
                              : timed_out                       ? STATUS_TIMEOUT
                                                                : STATUS_CRASH;
    return verdict(experiment, tally, status, last->cause);
}

static Next review_on_old_base(const Journal *journal, const Experiment *experiment, const Tally *tally)
{
    const Experiment *parent = &journal->experiments[experiment->parent];
    double gain = experiment_score(parent) - tally->scores.first;
    char notes[128];
    if (gain > 0)
        snprintf(notes, sizeof notes, "%.6f lower than exp%d, but cannot be tried on exp%d", gain, parent->number,
                 journal->tags[experiment->tag].best);
    else
        snprintf(notes, sizeof notes, "no better: %.6f higher than exp%d", -gain, parent->number);
    Next next = verdict(experiment, tally, STATUS_DISCARD, notes);
    next.kind = gain > 0 ? NEXT_MOVE : NEXT_VERDICT;
    next.gain = gain;
    return next;
}

// The best's own score cannot be used if another build made it, or if it is the one that ran slowly.
static bool best_needs_rerun(const Tag *tag, const Experiment *best, const Tally *of_best, const Experiment *candidate,
                             const Tally *of_candidate)
{
    if (of_best->standing < 0)
        return of_best->attempts + of_best->cancelled < 2 * MOST_FAILURES;
    return of_best->attempts == 1 && of_best->cancelled < MOST_FAILURES && same_size(best->size, candidate->size) &&
           of_candidate->scores.first < of_best->scores.first &&
           rate_is_under(tag, best->trainings[of_best->standing].tokens_per_second,
                         candidate->trainings[of_candidate->standing].tokens_per_second);
}

static Next review_against_best(const Journal *journal, const Experiment *experiment, const Tally *tally,
                                JudgeRule rule, const char *build)
{
    const Tag *tag = &journal->tags[experiment->tag];
    const Experiment *best = &journal->experiments[tag->best];
    Tally of_best = tally_trainings(best, build);
    if (best_needs_rerun(tag, best, &of_best, experiment, tally))
        return train(best, PURPOSE_SCORE, false);
    if (of_best.standing < 0)
        return verdict(experiment, tally, STATUS_DISCARD, "not compared: the best fails with this build");
    if (tally->diverged || tally->failed_seeds >= MOST_FAILURES)
        return verdict(experiment, tally, STATUS_DISCARD, "not confirmed: it fails on other seeds");

    Evidence evidence = {
        .rule = rule,
        .candidate = tally->scores,
        .best = of_best.scores,
        .noise = pool_noise(journal, tag, build),
        .simpler = is_simpler(experiment->size, best->size),
        .can_measure_best = of_best.failed_seeds < MOST_FAILURES,
    };
    Decision decision = judge_decide(&evidence);
    if (decision.kind == DECISION_CONFIRM)
        return train(experiment, PURPOSE_CONFIRM, tally->failed_seeds > 0);
    if (decision.kind == DECISION_MEASURE_BEST)
        return train(best, PURPOSE_NOISE, of_best.failed_seeds > 0);
    Next next =
        verdict(experiment, tally, decision.kind == DECISION_KEEP ? STATUS_KEEP : STATUS_DISCARD, decision.reason);
    next.gain = decision.gain;
    next.noise = noise_deviation(evidence.noise);
    return next;
}

Next review_experiment(const Journal *journal, const Experiment *experiment, ReviewRules rules)
{
    const Tag *tag = &journal->tags[experiment->tag];
    const char *build = current_build(journal, tag);
    Tally tally = tally_trainings(experiment, build);
    if (tally.standing < 0)
        return review_unscored(experiment, &tally, rules);
    if (experiment->parent < 0 || tag->best < 0)
        return verdict(experiment, &tally, STATUS_BASELINE, "");
    if (experiment->trainings[tally.standing].slow && tally.attempts == 1 && tally.cancelled < MOST_FAILURES)
        return train(experiment, PURPOSE_SCORE, false);
    if (experiment->parent != tag->best)
        return review_on_old_base(journal, experiment, &tally);
    return review_against_best(journal, experiment, &tally, rules.judge, build);
}
