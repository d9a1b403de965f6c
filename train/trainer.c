#include "train/trainer.h"

#include "backends/cuda/jit/promotions.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/progress.h"
#include "plan/phases.h"
#include "train/card_watch.h"
#include "train/diagnostics.h"
#include "train/energy_meter.h"
#include "train/evaluate.h"
#include "train/profile.h"
#include "train/stepper.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

static const double LOSS_SMOOTHING = 0.9, WORST_LOSS = 100;

extern const char trainer_source_hash[];

#ifdef AUTORESEARCH_HAVE_CUDA
#define BUILD_NAME AUTORESEARCH_VERSION " cpu+cuda"
#else
#define BUILD_NAME AUTORESEARCH_VERSION " cpu"
#endif

typedef struct {
    const TrainJob *job;
    Reporter *reporter;
    TrainSummary *summary;
    Instance instance;
    Loader *train_rows, *eval_rows;
    Stepper stepper;
    Diagnostics diagnostics;
    EnergyMeter *meter;
    TrainingState state;
    SaveOptions save;            // the job's, which may overwrite what this run has saved
    int step_tokens, step_phase; // of the next step
    bool foretold_repeats;
} Trainer;

TrainSummary train_job_summary(const TrainJob *job)
{
    TrainSummary summary = {.status = TRAIN_FAILED,
                            .num_params = plan_parameters(job->plan),
                            .depth = job->plan->depth,
                            .protocol = job->protocol,
                            .plan_hash = job->plan->hash,
                            .dataset_hash = dataset_info(job->dataset)->hash};
    snprintf(summary.build, sizeof summary.build, BUILD_NAME " %s", trainer_source_hash);
    memcpy(summary.chip, job->hardware->chip, sizeof summary.chip);
    return summary;
}

static void introduce(const Trainer *trainer, int rows)
{
    const TrainJob *job = trainer->job;
    Buffer text = {0};
    buffer_puts(&text, "Hardware: ");
    hardware_describe(&text, job->hardware);
    buffer_puts(&text, "\nProtocol: ");
    protocol_describe(&text, &job->protocol);
    buffer_printf(&text,
                  "\nModel: depth %d, %.1fM parameters, %.1fM FLOPs a token; %d%s tokens a step, %d rows at a time",
                  job->plan->depth, (double)plan_parameters(job->plan) / 1e6, plan_flops_per_token(job->plan) / 1e6,
                  job->plan->tokens_per_step, job->plan->batch_schedule ? " or more" : "", rows);
    for (int i = 0; job->plan->earlier_count && i < plan_phase_count(job->plan); i++) {
        const Plan *phase = plan_phase(job->plan, i);
        buffer_printf(&text, "\nPhase %d, from %.4g%%: %.1fM FLOPs a token; %d%s tokens a step, in rows of %d", i,
                      100 * plan_phase_start(job->plan, i), plan_flops_per_token(phase) / 1e6, phase->tokens_per_step,
                      phase->batch_schedule ? " or more" : "", phase->seq);
    }
    if (job->resume)
        buffer_printf(&text, "\nResuming after step %" PRId64, trainer->state.spent.steps);
    report_line(trainer->reporter, "%s", text.data);
    buffer_free(&text);
}

static int check_shares(const Plan *plan, int ranks, Error *err)
{
    for (int phase = 0; phase < plan_phase_count(plan); phase++) {
        int tokens = plan_phase(plan, phase)->tokens_per_step, rows = tokens / plan->seq;
        if (rows % ranks)
            return fail(err, "TOTAL_BATCH_SIZE %d is %d rows, which %d ranks cannot share equally; use one such as %d",
                        tokens, rows, ranks, (rows / ranks + 1) * ranks * plan->seq);
    }
    return 0;
}

// The loaders start first, and pack while the device is set up.
static int set_up(Trainer *trainer, Error *err)
{
    const TrainJob *job = trainer->job;
    const Plan *plan = job->plan;
    if (job->resume)
        trainer->state = job->resume->state;
    trainer->state.protocol = job->protocol;
    trainer->state.dataset_hash = dataset_info(job->dataset)->hash;

    int step_rows = plan->tokens_per_step / plan->seq, ranks = team_size(job->team);
    if (check_shares(plan, ranks, err) < 0)
        return -1;
    EngineOptions engine = {.seed = (uint64_t)job->protocol.seed, .bos = dataset_info(job->dataset)->bos};
    // A checkpoint's plan may come from a larger card. If not even one row fits, the engine says so.
    engine.rows = rows_that_fit(plan, job->hardware, step_rows / ranks, engine);
    engine.rows = engine.rows ? engine.rows : 1;
    if (team_broadcast(job->team, &engine.rows, sizeof engine.rows, err) < 0)
        return -1;
    introduce(trainer, engine.rows);

    InstanceOptions instance = {engine, job->deterministic, .team = job->team};
    int64_t done_rows = trainer->state.spent.tokens / plan->seq;
    LoaderOptions rows = {.split = SPLIT_TRAIN,
                          .seq = plan->seq,
                          .ahead_rows = 2 * ENGINE_QUEUE * engine.rows * ranks,
                          .skip_rows = done_rows ? done_rows - 1 : 0};
    if (loader_open(&trainer->train_rows, job->dataset, rows, err) < 0 ||
        evaluation_rows_open(&trainer->eval_rows, job->dataset, &job->protocol, engine.rows * ranks, err) < 0 ||
        instance_open(&trainer->instance, plan, job->hardware, instance, err) < 0)
        return -1;
    promotions_name_in_force(trainer->summary->promotions, trainer->instance.backend);
    report_conditions(trainer->reporter, trainer->summary);
    if (job->resume && checkpoint_restore(job->resume, trainer->instance.engine, true, err) < 0)
        return -1;
    if (job->diagnostics && team_rank(job->team) == 0)
        trainer->diagnostics = diagnostics_start(&trainer->instance, &job->protocol, trainer->reporter);
    trainer->stepper = stepper_new(&trainer->instance, trainer->train_rows);
    return done_rows ? stepper_catch_up(&trainer->stepper, err) : 0;
}

// Brings the summary up to date, so that a run that fails still says how far it came.
static void account(Trainer *trainer)
{
    TrainSummary *summary = trainer->summary;
    const Spent *spent = &trainer->state.spent;
    summary->num_steps = spent->steps;
    summary->total_tokens = spent->tokens;
    summary->training_seconds = spent->seconds;
    summary->tokens_per_second = budget_tokens_per_second(spent);
    summary->mfu_percent = instance_mfu(&trainer->instance, budget_flops_per_second(spent, trainer->job->plan));
    summary->train_loss = trainer->state.loss_average / (1 - pow(LOSS_SMOOTHING, (double)spent->steps));
    summary->epoch = trainer->stepper.trained.epoch;
}

static bool has_room(const Trainer *trainer)
{
    const Spent *spent = &trainer->state.spent;
    double slowdown = budget_slowdown(spent, trainer->job->plan, trainer->step_phase);
    return budget_allows(spent, &trainer->job->protocol, slowdown * trainer->step_tokens);
}

static void choose_next_step(Trainer *trainer, int64_t step, double progress)
{
    const Plan *plan = trainer->job->plan;
    trainer->step_phase = plan_phase_at(plan, progress, trainer->step_phase);
    trainer->step_tokens = plan_tokens_at(plan_phase(plan, trainer->step_phase), step, progress);
}

static void tell_step(Trainer *trainer, StepReport *step, int tokens)
{
    const Spent *spent = &trainer->state.spent;
    step->training_seconds = spent->seconds;
    step->seconds_left = has_room(trainer) ? budget_seconds_left(spent, &trainer->job->protocol) : 0;
    step->smooth_loss = trainer->summary->train_loss;
    step->rate = plan_rate_at(trainer->job->plan, step->step, step->progress);
    step->tokens = tokens;
    step->joules = energy_meter_charge(trainer->meter, step->seconds);
    step->tokens_per_second = tokens / fmax(step->seconds, 1e-9);
    double flops = plan_flops_per_token(plan_phase(trainer->job->plan, spent->phase));
    step->mfu_percent = instance_mfu(&trainer->instance, flops * step->tokens_per_second);
    step->epoch = trainer->stepper.trained.epoch;
    report_step(trainer->reporter, step);
}

// A forecast, which is exact with --steps.
static double tokens_in_all(const Trainer *trainer, const StepReport *step)
{
    const Spent *spent = &trainer->state.spent;
    const TrainJob *job = trainer->job;
    double tokens =
        (double)spent->tokens + (job->protocol.steps ? 0 : step->seconds_left * budget_tokens_per_second(spent));
    if (!job->plan->batch_schedule && !job->plan->earlier_count && job->protocol.steps)
        return (double)job->protocol.steps * job->plan->tokens_per_step;
    for (int64_t next = spent->steps; next < job->protocol.steps; next++) {
        double progress = (double)next / (double)job->protocol.steps;
        tokens +=
            plan_tokens_at(plan_phase(job->plan, plan_phase_at(job->plan, progress, spent->phase)), next, progress);
    }
    return tokens;
}

// Said once, as soon as the length of the run can be told, while stopping still saves most of it.
static void foretell_repeats(Trainer *trainer, const StepReport *step)
{
    const Spent *spent = &trainer->state.spent;
    const TrainJob *job = trainer->job;
    if (trainer->foretold_repeats || (!job->protocol.steps && step->progress < 0.02))
        return;
    trainer->foretold_repeats = true;
    double passes = trainer->stepper.trained.passes * tokens_in_all(trainer, step) / (double)spent->tokens;
    if (passes > 1)
        report_line(trainer->reporter,
                    "Note: this run will repeat its data: it takes about %.1f passes over the %" PRId64
                    " tokens of %s.",
                    passes, dataset_info(job->dataset)->tokens[SPLIT_TRAIN], job->protocol.dataset);
}

static void tell_repeats(const Trainer *trainer)
{
    const ReadPlace *place = &trainer->stepper.trained;
    if (place->epoch > 1)
        report_line(
            trainer->reporter,
            "Note: training reached pass %d over its text (%.2f passes in all), and repeated text flatters large "
            "models. Add text (`autoresearch prepare` takes --add PATH for your own files, and a larger --shards for a "
            "hub's), or train for less time.",
            place->epoch, place->passes);
}

static int diverge(Trainer *trainer, const char *what, double value, Error *err)
{
    report_line(trainer->reporter, "FAIL");
    trainer->summary->status = TRAIN_DIVERGED;
    return fail(err, "training diverged: after %" PRId64 " steps the %s is %g; try lower learning rates",
                trainer->state.spent.steps, what, value);
}

static int check_overrun(Trainer *trainer, Error *err)
{
    const Spent *spent = &trainer->state.spent;
    if (!budget_is_overrun(spent, &trainer->job->protocol))
        return 0;
    trainer->summary->status = TRAIN_OVERRAN;
    return fail(err,
                "training took %.1f s of a budget of %g s, which is more than 2%% and 1 s over, so it has no score; "
                "a step takes %.1f s, so lower TOTAL_BATCH_SIZE or the model's size",
                spent->seconds, trainer->job->protocol.budget_seconds,
                plan_phase(trainer->job->plan, spent->phase)->tokens_per_step / budget_tokens_per_second(spent));
}

// Gives every rank the mean loss and rank 0's clock, so that all make the same choices. Any rank can ask to stop.
static int agree(Team *team, StepReport *step, bool *stop, Error *err)
{
    double values[] = {step->loss / team_size(team), team_rank(team) == 0 ? step->seconds : 0, *stop};
    if (team_sum(team, values, COUNT_OF(values), err) < 0)
        return -1;
    step->loss = values[0];
    step->seconds = values[1];
    *stop = values[2] > 0;
    return 0;
}

// With nothing queued. A save that fails costs no training, as the next may work.
static int save_on_the_way(Trainer *trainer, Error *err)
{
    if (engine_gather_moments(trainer->instance.engine, err) < 0)
        return -1;
    engine_complete_model(trainer->instance.engine);
    if (team_rank(trainer->job->team) == 0) {
        Draft draft = {.fd = -1};
        Error problem;
        if (checkpoint_write(&draft, &trainer->instance, &trainer->state, &trainer->save, &problem) < 0 ||
            checkpoint_commit(&draft, &trainer->save, &problem) < 0)
            report_line(trainer->reporter, "warning: not saved after %" PRId64 " steps: %s", trainer->state.spent.steps,
                        problem.message);
        else
            trainer->save.overwrite = true;
        draft_close(&draft);
    }
    stepper_enter(&trainer->stepper, trainer->step_phase);
    return team_sum(trainer->job->team, &(double){0}, 1, err);
}

// A step's time runs from the end of the one before, so every moment of the loop but a save is charged to some step.
static int run_steps(Trainer *trainer, Error *err)
{
    const TrainJob *job = trainer->job;
    Spent *spent = &trainer->state.spent;
    double mark = clock_now(), saved_at = spent->seconds;
    bool stopped = false;
    trainer->step_phase = spent->phase;
    choose_next_step(trainer, spent->steps, budget_progress(spent, &job->protocol));
    if (!has_room(trainer))
        return 0;
    stepper_enter(&trainer->stepper, trainer->step_phase);
    while (!stopped && has_room(trainer)) {
        int tokens = trainer->step_tokens, phase = trainer->step_phase;
        StepReport step = {.step = spent->steps, .progress = budget_progress(spent, &job->protocol)};
        bool last = step.step + 1 == job->protocol.steps || step.step + 1 == job->stop_after;
        bool saves = job->save_every > 0 && spent->seconds - saved_at >= job->save_every;
        choose_next_step(trainer, step.step + 1, budget_next_progress(spent, &job->protocol, tokens));
        Step next = {step.step, step.progress, tokens, last || saves ? 0 : trainer->step_tokens, trainer->step_phase};
        diagnostics_before_step(&trainer->diagnostics, step.step, step.progress);
        if (stepper_step(&trainer->stepper, &step.loss, next, err) < 0)
            return -1;
        step.seconds = clock_now() - mark;
        mark += step.seconds;
        stopped = last || (job->stop && *job->stop);
        if (agree(job->team, &step, &stopped, err) < 0)
            return -1;
        if (!(step.loss <= WORST_LOSS))
            return diverge(trainer, "loss", step.loss, err);
        if (diagnostics_after_step(&trainer->diagnostics, step.loss, trainer->summary->train_loss, trainer->reporter,
                                   err) < 0)
            return -1;
        budget_enter(spent, job->plan, phase);
        budget_spend(spent, tokens, step.seconds);
        trainer->state.progress = step.progress;
        trainer->state.loss_average = LOSS_SMOOTHING * trainer->state.loss_average + (1 - LOSS_SMOOTHING) * step.loss;
        account(trainer);
        tell_step(trainer, &step, tokens);
        foretell_repeats(trainer, &step);
        if (saves && !stopped && has_room(trainer)) {
            if (save_on_the_way(trainer, err) < 0)
                return -1;
            saved_at = spent->seconds;
            mark = clock_now();
        }
    }
    return stepper_finish(&trainer->stepper, err) < 0 ? -1 : check_overrun(trainer, err);
}

static int train_watched(Trainer *trainer, Error *err)
{
    // The clock starts when the slowest rank is ready.
    if (team_sum(trainer->job->team, &(double){0}, 1, err) < 0)
        return -1;
    report_phase(trainer->reporter, "train");
    if (trainer->job->resume)
        account(trainer);
    CardWatch *watch = card_watch_start(trainer->job->hardware);
    trainer->meter = energy_meter_start(trainer->job->hardware);
    int status = run_steps(trainer, err);
    trainer->summary->joules_per_step = energy_meter_stop(trainer->meter);
    card_watch_stop(watch, trainer->summary);
    trainer->summary->peak_vram_mb = instance_memory_mb(&trainer->instance);
    promotions_name_used(trainer->summary->promoted_kernels, sizeof trainer->summary->promoted_kernels,
                         trainer->instance.backend);
    tell_repeats(trainer);
    return status;
}

static int score(Trainer *trainer, Error *err)
{
    const TrainJob *job = trainer->job;
    report_phase(trainer->reporter, "eval");
    engine_seek(trainer->instance.engine, (RunPoint){trainer->state.spent.steps, .progress = 1});
    Score result;
    if (evaluate(&result, &trainer->instance, trainer->eval_rows, job->dataset, &job->protocol, err) < 0)
        return -1;
    if (!(result.loss <= WORST_LOSS))
        return diverge(trainer, "validation loss", result.loss, err);
    trainer->summary->status = TRAIN_OK;
    trainer->summary->val_bpb = result.bpb;
    trainer->summary->val_bpb_exact = result.bpb_exact;
    return 0;
}

static void tell_diagnostics(Trainer *trainer)
{
    diagnostics_report(&trainer->diagnostics, &trainer->stepper, &trainer->state.spent,
                       trainer->summary->status == TRAIN_DIVERGED, trainer->reporter);
}

// The score stands whether or not this works.
static void tell_profile(Trainer *trainer)
{
    enum { REPEATS = 1, SHOWN_OPS = 12 };
    Profile profile;
    Error err;
    if (profile_measure(&profile, &trainer->instance, trainer->stepper.tokens, REPEATS, &err) < 0) {
        report_line(trainer->reporter, "No profile: %s", err.message);
        return;
    }
    Buffer table = {0};
    profile_append_table(&table, &profile, trainer->job->hardware, SHOWN_OPS);
    report_profile(trainer->reporter, table.data);
    buffer_free(&table);
}

// A new file gets its name at once. One that would replace another stays a draft, unless `replace`.
static int save(Draft *draft, bool *waits, Trainer *trainer, bool replace, Error *err)
{
    const TrainJob *job = trainer->job;
    if (!job->save.path || team_rank(job->team) != 0)
        return 0;
    report_phase(trainer->reporter, "save");
    double start = clock_now();
    if (checkpoint_write(draft, &trainer->instance, &trainer->state, &trainer->save, err) < 0)
        return -1;
    off_t bytes = lseek(draft->fd, 0, SEEK_CUR);
    *waits = !replace && path_exists(job->save.path);
    if (*waits)
        return 0;
    if (checkpoint_commit(draft, &trainer->save, err) < 0)
        return -1;
    report_line(trainer->reporter, "Saved %s in %.1f s.", size_text(bytes).text, clock_now() - start);
    return 0;
}

// A model is saved before scoring, which may crash, unless the score decides that. It replaces a file only with a
// score.
static int save_and_score(Trainer *trainer, Error *err)
{
    const TrainJob *job = trainer->job;
    if (job->save.path && engine_gather_moments(trainer->instance.engine, err) < 0)
        return -1;
    engine_complete_model(trainer->instance.engine);
    Draft draft = {.fd = -1};
    bool stopped = has_room(trainer), waits = false;
    int status = stopped || !job->save_below ? save(&draft, &waits, trainer, stopped, err) : 0;
    Error problem;
    if (stopped) {
        trainer->summary->status = status < 0 ? TRAIN_FAILED : TRAIN_STOPPED;
    } else if (score(trainer, &problem) < 0) {
        status = fail(err, "%s", problem.message);
    } else {
        if (waits)
            status = checkpoint_commit(&draft, &trainer->save, err);
        else if (job->save_below && trainer->summary->val_bpb <= job->save_below)
            status = save(&draft, &waits, trainer, true, err);
        else if (job->save_below)
            report_line(trainer->reporter, "Not saved, as val_bpb is above %.6f.", job->save_below);
        tell_diagnostics(trainer); // the profile spoils the weights
        if (job->profile)
            tell_profile(trainer);
    }
    draft_close(&draft);
    return status;
}

int train_job_run(TrainSummary *summary, const TrainJob *job, Reporter *reporter, Error *err)
{
    Trainer trainer = {.job = job, .reporter = reporter, .summary = summary, .save = job->save};
    report_phase(reporter, "setup");
    int status = set_up(&trainer, err) < 0 || train_watched(&trainer, err) < 0 ? -1 : save_and_score(&trainer, err);
    if (summary->status != TRAIN_FAILED)
        tell_diagnostics(&trainer);
    // No rank closes its device while another may still need it.
    if (summary->status == TRAIN_FAILED)
        team_abandon(job->team, err);
    else
        team_sum(job->team, &(double){0}, 1, &(Error){0});
    stepper_free(&trainer.stepper);
    instance_close(&trainer.instance);
    if (trainer.train_rows)
        loader_close(trainer.train_rows);
    if (trainer.eval_rows)
        loader_close(trainer.eval_rows);
    return status;
}
