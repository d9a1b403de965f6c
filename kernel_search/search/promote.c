#include "kernel_search/search/promote.h"

#include "backends/cuda/jit/promotions.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "kernel_search/search/race.h"
#include "kernel_search/search/search.h"
#include "kernel_search/search/step_check.h"

#include <stdio.h>
#include <stdlib.h>

// Under load an H100's clock swings with a period of about a second, and most at first. A turn covers a whole swing,
// which also lets the power limit take back what a kernel would gain only in a short burst.
#define SETTLING_SECONDS 4
#define TURN_SECONDS 1

typedef struct {
    const Plan *plan;
    const Hardware *card;
    StepCheck check;
    CandidateUse use;
    Race race;
} StepRace;

static int take_steps(double *seconds, Stepper *stepper, const Plan *plan, double least_seconds, Error *err)
{
    double start = clock_now(), loss = 0;
    int steps = 0;
    for (; steps == 0 || clock_now() - start < least_seconds; steps++)
        if (stepper_step(stepper, &loss,
                         (Step){steps, 0.5, plan->tokens_per_step, .next_tokens = plan->tokens_per_step}, err) < 0)
            return -1;
    *seconds = (clock_now() - start) / steps;
    return 0;
}

// Both sides run in one engine, so that they share their memory and their weights.
static int run_race(StepRace *trial, Stepper *stepper, Backend *backend, Error *err)
{
    if (take_steps(&(double){0}, stepper, trial->plan, SETTLING_SECONDS, err) < 0)
        return -1;
    while (!race_is_over(&trial->race)) {
        double seconds[2];
        for (int turn = 0; turn < 2; turn++) {
            int with = (trial->race.gains.count + turn) % 2;
            promotions_use_candidate(backend, with);
            engine_record_again(stepper->engine);
            // The first step was begun by the other side.
            if (take_steps(&seconds[with], stepper, trial->plan, 0, err) < 0 ||
                take_steps(&seconds[with], stepper, trial->plan, TURN_SECONDS, err) < 0)
                return -1;
        }
        race_add(&trial->race, seconds[0], seconds[1]);
    }
    return stepper_finish(stepper, err);
}

// The card may have room for only one engine at a time.
static int try_engine(StepRace *trial, CheckPass pass, const Promoted *candidate, Error *err)
{
    Instance instance;
    InstanceOptions options = {.engine.last_phase_only = true, .candidate = candidate};
    int status = instance_open(&instance, trial->plan, trial->card, options, err);
    if (status == 0) {
        Stepper stepper = stepper_new(&instance, NULL);
        stepper_draw_tokens(&stepper, trial->plan->vocab, 0);
        status = step_check_take(&trial->check, pass, &stepper, err);
        if (status == 0 && promotions_candidate_use(instance.backend).ran && step_check_passed(&trial->check))
            status = run_race(trial, &stepper, instance.backend, err);
        trial->use = promotions_candidate_use(instance.backend);
        stepper_free(&stepper);
    }
    instance_close(&instance);
    return status;
}

static int run_trial(StepRace *trial, const Promoted *candidate, Error *err)
{
    trial->check = step_check_new(trial->plan);
    bool failed = try_engine(trial, CHECK_STANDARD, NULL, err) < 0 ||
                  (trial->plan->fp8 && try_engine(trial, CHECK_NUDGED, NULL, err) < 0) ||
                  try_engine(trial, CHECK_CANDIDATE, candidate, err) < 0;
    step_check_free(&trial->check);
    return failed ? -1 : 0;
}

// Says why or why not, and fills in what the entry keeps of the trial.
static bool decide(Buffer *report, Promoted *entry, const StepRace *trial)
{
    if (!trial->use.ran) {
        buffer_puts(report, "not promoted: this model did not run it; `kernels list` shows the model's tasks");
        return false;
    }
    const StepCheck *check = &trial->check;
    if (!step_check_passed(check)) {
        buffer_printf(report,
                      "not promoted: it changes the losses by %.2g (bound %.2g) and a gradient by %.2g (bound %.2g)",
                      check->losses.error, check->losses.bound, check->gradient.error, check->gradient.bound);
        return false;
    }
    RaceResult race = race_result(&trial->race);
    entry->before_ms = 1e3 * race.before;
    entry->after_ms = 1e3 * race.after;
    entry->in_place = trial->use.ran_in_place;
    buffer_printf(report,
                  "%s: a step takes %.4f ms with it and %.4f without, a gain of %.2f%% +- %.2f%%; losses differ by "
                  "%.2g, gradients by %.2g",
                  race.won ? "promoted" : "not promoted, as it is not surely faster", entry->after_ms, entry->before_ms,
                  100 * (1 - race.after / race.before), 100 * race.error / race.before, check->losses.error,
                  check->gradient.error);
    return race.won;
}

static int try_in_trainer(Buffer *report, Promoted *entry, Implementation *who, const Plan *plan,
                          const Testbed *testbed, Error *err)
{
    if (who->verdict != KERNEL_CORRECT || !implementation_declare(&entry->declaration, who, &entry->task, testbed)) {
        buffer_printf(report, "not promoted: %s: %s", kernel_verdict_name(who->verdict), who->reason.message);
        return 0;
    }
    entry->cubin_path = who->cubin_path;
    StepRace trial = {.plan = plan, .card = &testbed->card};
    if (run_trial(&trial, entry, err) < 0)
        return -1;
    if (!decide(report, entry, &trial))
        return 0;
    return promoted_save(entry, who->source, &testbed->card, err) < 0 ? -1 : 1;
}

// A step may give one tensor as both `other` and c. A kernel that is wrong there is used only where they are apart.
static int judge_in_place(Buffer *report, Promoted *entry, const char *source, const Testbed *testbed, Error *err)
{
    Benchmark benchmark = {.task = entry->task};
    Rules rules = full_rules;
    rules.in_place = true;
    int status = benchmark_add_incumbent(&benchmark, NULL, err);
    const Implementation *who = benchmark_add(&benchmark, (Implementation){.source = xstrdup(source)});
    if (status == 0)
        status = benchmarks_run(&benchmark, 1, &rules, testbed, err);
    entry->in_place = who->verdict == KERNEL_CORRECT;
    if (!entry->in_place)
        buffer_printf(report, "not used where other is c (%s: %s); ", kernel_verdict_name(who->verdict),
                      who->reason.message);
    benchmark_free(&benchmark);
    return status;
}

int kernel_promote(Buffer *report, const Task *task, const Plan *plan, Archive *archive, const Testbed *testbed,
                   Error *err)
{
    const cJSON *best = NULL;
    if (task->kind != TASK_MATMUL)
        return fail(err, "%s is no product, and the trainer takes found kernels only for those", task->name);
    if (remeasure_attempts(archive, task, NULL, testbed, err) < 0 ||
        remeasure_promoted(archive, task, testbed, err) < 0)
        return -1;
    if (archive_best(&best, 1, archive, task->name, testbed->card.chip) == 0)
        return fail(err, "%s has no correct kernel for %s on this card; `kernels search` finds some", archive->path,
                    task->name);
    Promoted entry = {.task = *task, .in_place = task->in_place};
    snprintf(entry.id, sizeof entry.id, "%s", json_string(best, "id", ""));
    buffer_printf(report, "%s, %s: ", task->name, entry.id);

    Benchmark benchmark = {.task = *task};
    int status = benchmark_add_incumbent(&benchmark, NULL, err);
    Implementation *who =
        benchmark_add(&benchmark, (Implementation){.source = xstrdup(json_string(best, "source", ""))});
    if (status == 0)
        status = benchmarks_run(&benchmark, 1, &full_rules, testbed, err);
    if (status == 0 && who->verdict == KERNEL_CORRECT && task->sizes.values[MATMUL_ENDING] == ENDING_ADD &&
        !task->in_place)
        status = judge_in_place(report, &entry, who->source, testbed, err);
    if (status == 0)
        status = try_in_trainer(report, &entry, who, plan, testbed, err);
    buffer_putc(report, '\n');
    benchmark_free(&benchmark);
    return status;
}
