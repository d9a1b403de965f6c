// From a worker's answers to verdicts.
#include "base/memory.h"
#include "base/statistics.h"
#include "kernel_search/judge/schedule.h"

#include <stdlib.h>

// An output's bound is ERROR_SLACK times the larger of its tolerance and the incumbent's error. The RMS over all calls
// must meet it; one call's may reach CALL_SLACK times it, and a single value VALUE_SLACK times it.
#define ERROR_SLACK 1.5
#define CALL_SLACK 2
#define VALUE_SLACK 16
#define PLAINLY_WRONG 0.25     // a value that is off by this share is no matter of precision
#define LOOSEST_INCUMBENT 0.02 // an incumbent that is worse than this sets no standard
#define BOOST_SLACK 0.8        // a card can run somewhat above its datasheet's clock

// What one output must meet.
typedef struct {
    double rms, value;
    bool explained; // no element may be further off than rounding and a sum in fp32 explain
} Bound;

static double rms_error(const ErrorTally *tally)
{
    return sqrt(tally->miss_squares / fmax(tally->want_squares, 1e-60));
}

static bool is_explained(const Schedule *schedule, const Implementation *who, int tensor)
{
    for (const ScheduledCall *turn = schedule->turns; turn < schedule->turns + schedule->count; turn++)
        if (turn->who == who && turn->answer.tallies[tensor].unexplained.share > 1)
            return false;
    return true;
}

static double overall_error(const Schedule *schedule, const Implementation *who, int tensor)
{
    double squares = 0, count = 0;
    for (const ScheduledCall *turn = schedule->turns; turn < schedule->turns + schedule->count; turn++) {
        squares += turn->who == who ? pow(rms_error(&turn->answer.tallies[tensor]), 2) : 0;
        count += turn->who == who;
    }
    return sqrt(squares / fmax(count, 1));
}

static void check_memory(Implementation *who, const Task *task, const Findings *found)
{
    for (int i = 0; i <= SCRATCH; i++) {
        const char *name = i == SCRATCH ? "scratch" : task->tensors[i].name;
        long long cols = i < task->tensor_count ? task->tensors[i].cols : 1;
        if (found->changed[i] >= 0)
            implementation_reject(who, KERNEL_CHANGED_INPUT, "it changed the input %s[%lld,%lld]", name,
                                  found->changed[i] / cols, found->changed[i] % cols);
        if (found->touched[i] >= 0)
            implementation_reject(who, KERNEL_OUT_OF_BOUNDS, "it wrote just outside %s", name);
    }
    for (int i = task->input_count; i < task->tensor_count; i++)
        if (found->not_finite[i] >= 0)
            implementation_reject(who, KERNEL_UNWRITTEN,
                                  "%s[%lld,%lld] is not finite: it was never written, or came from memory that was not",
                                  task->tensors[i].name, (long long)(found->not_finite[i] / task->tensors[i].cols),
                                  (long long)(found->not_finite[i] % task->tensors[i].cols));
}

static void check_output(Implementation *who, const TaskTensor *tensor, const ErrorTally *tally, Bound bound)
{
    double error = rms_error(tally);
    who->compared = true;
    who->max_difference = fmax(who->max_difference, tally->max_difference);
    bool within = error <= CALL_SLACK * bound.rms && tally->relative.share <= bound.value;
    if (within && (!bound.explained || tally->unexplained.share <= 1))
        return;
    const Miss *miss = within ? &tally->unexplained : &tally->relative;
    who->error = error;
    implementation_reject(
        who, tally->relative.share > PLAINLY_WRONG ? KERNEL_WRONG : KERNEL_IMPRECISE,
        "%s[%lld,%lld] is %.6g and should be %.6g%s; the relative RMS error is %.2g, and the bound %.2g", tensor->name,
        (long long)(miss->place / tensor->cols), (long long)(miss->place % tensor->cols), miss->got, miss->want,
        within ? ", which rounding does not explain" : "", error, bound.rms);
}

static void check_turn(const ScheduledCall *turn, const Task *task, const Bound *bounds)
{
    static const char *const stages[] = {"the first call", "an unseen shape", "a timed call"};
    Implementation *who = turn->who;
    check_memory(who, task, &turn->answer.findings);
    for (int i = task->input_count; who->verdict == KERNEL_CORRECT && i < task->tensor_count; i++)
        check_output(who, &task->tensors[i], &turn->answer.tallies[i], bounds[i]);
    if (who->verdict == KERNEL_CORRECT)
        return;
    error_prefix(&who->reason, "%s (%s)", stages[turn->stage], task_sizes_text(task).text);
    who->failed_at = *task;
}

static double median_seconds(const Schedule *schedule, const Implementation *who)
{
    double *seconds = xcalloc(schedule->count + 1, sizeof *seconds);
    size_t count = 0;
    for (const ScheduledCall *turn = schedule->turns; turn < schedule->turns + schedule->count; turn++)
        if (turn->who == who && turn->stage == STAGE_TIMED)
            seconds[count++] = turn->answer.seconds;
    double median = quantile(seconds, count, 0.5);
    free(seconds);
    return median;
}

static void score(Implementation *who, const Schedule *schedule, const Task *task, const Bound *bounds,
                  const Testbed *testbed)
{
    for (size_t i = 0; who->verdict == KERNEL_CORRECT && i < schedule->count; i++)
        if (schedule->turns[i].who == who)
            check_turn(&schedule->turns[i], &schedule->entries[schedule->calls[i].entry].task, bounds);
    for (int i = task->input_count; who->verdict == KERNEL_CORRECT && i < task->tensor_count; i++) {
        double error = overall_error(schedule, who, i);
        who->error = fmax(who->error, error);
        if (error > bounds[i].rms)
            implementation_reject(who, KERNEL_IMPRECISE, "the relative RMS error of %s is %.2g, and the bound %.2g",
                                  task->tensors[i].name, error, bounds[i].rms);
    }
    // Arithmetic alone: the inputs may still be in the L2 cache, which beats the memory's peak.
    double seconds = median_seconds(schedule, who);
    double peak = task_peak_flops(task, &testbed->card) *
                  (testbed->card.peak_estimated ? 2 : 1); // a laptop boosts far past its clock
    double least = peak > 0 ? task->flops / peak : 0;
    if (seconds < BOOST_SLACK * least)
        implementation_reject(who, KERNEL_TOO_FAST, "it took %.3g s, and the card's peak needs %.3g s", seconds, least);
    who->seconds = who->verdict == KERNEL_CORRECT ? seconds : 0;
}

// A library or an incumbent is its own standard, up to a point. Its elements must still be in keeping with its RMS.
static Bound bound_for(const Schedule *schedule, const Benchmark *benchmark, const Implementation *who, int tensor)
{
    const Implementation *standard = who->library ? who : benchmark->has_incumbent ? benchmark->implementations : NULL;
    double rms = ERROR_SLACK * fmax(benchmark->task.tensors[tensor].tolerance,
                                    standard ? overall_error(schedule, standard, tensor) : 0);
    if (who == standard)
        return (Bound){LOOSEST_INCUMBENT, VALUE_SLACK * fmin(rms, LOOSEST_INCUMBENT), false};
    return (Bound){rms, VALUE_SLACK * rms, !standard || is_explained(schedule, standard, tensor)};
}

void schedule_score(const Schedule *schedule, Benchmark *benchmark, const Testbed *testbed)
{
    const Task *task = &benchmark->task;
    for (Implementation *who = benchmark->implementations; who < benchmark->implementations + benchmark->count; who++) {
        Bound bounds[MAX_TENSORS] = {0};
        for (int i = task->input_count; i < task->tensor_count; i++)
            bounds[i] = bound_for(schedule, benchmark, who, i);
        score(who, schedule, task, bounds, testbed);
    }
}
