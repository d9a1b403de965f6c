#include "agent/history_refresh.h"

#include "agent/candidate.h"
#include "records/conditions.h"

#include <string.h>

// A crash has no figure that could be out of date.
static void refresh_trial(Trial *trial, const Journal *journal, Present present)
{
    if (trial->status == TRIAL_CRASHED)
        return;
    const Experiment *experiment = &journal->experiments[trial->number];
    const TrainingRecord *shown = experiment_result(experiment), *result = present_result(present, experiment);
    if (!result && present_includes(present, shown))
        result = shown;
    if (result && !trial->stale && result->val_bpb == trial->val_bpb)
        return;
    static const TrainingRecord none;
    trial->stale = !result;
    trial->curve = result ? result_curve_load(journal->dir, experiment, result) : (Curve){0};
    result = result ? result : &none;
    trial->val_bpb = result->val_bpb;
    trial->steps = (double)result->num_steps;
    trial->tokens_per_second = result->tokens_per_second;
    trial->memory_gb = result->peak_vram_mb / 1024;
}

void history_refresh(History *history, const Journal *journal, const Tag *tag)
{
    Present present = present_of(journal, tag);
    for (size_t i = 0; i < history->count; i++) {
        refresh_trial(&history->trials[i], journal, present);
        history_set_margin(history, &history->trials[i]);
    }
}

static void add_to_history(History *history, TagStore *store, const Experiment *experiment)
{
    static const TrialStatus statuses[] = {
        [STATUS_BASELINE] = TRIAL_BASELINE, [STATUS_KEEP] = TRIAL_KEPT,       [STATUS_DISCARD] = TRIAL_DISCARDED,
        [STATUS_CRASH] = TRIAL_CRASHED,     [STATUS_TIMEOUT] = TRIAL_CRASHED, [STATUS_EARLY_STOP] = TRIAL_STOPPED,
        [STATUS_MANUAL] = TRIAL_DISCARDED,
    };
    Source source = {0};
    Error err;
    if (repo_read_source(&source, store->repo, experiment->commit.hex, &err) < 0) {
        activity_say(&store->activity, "warning: the proposers will not know of exp%d: %s", experiment->number,
                     err.message);
        return;
    }
    Candidate proposed = {0};
    if (*experiment->proposal)
        candidate_parse(&proposed, experiment->proposal, experiment->proposer, &err);
    LossCurve curve;
    loss_curve_load(&curve, store->journal.dir, experiment->number, &err);
    const TrainingRecord *result = experiment_result(experiment);
    Trial trial = {
        .number = experiment->number,
        .status = statuses[experiment->status],
        .by_llm = *experiment->proposer && strcmp(experiment->proposer, PROPOSER_TUNER) != 0,
        .proposal = proposed.proposal,
        .note = (char *)experiment->notes,
        .val_bpb = result->val_bpb,
        .steps = (double)result->num_steps,
        .tokens_per_second = result->tokens_per_second,
        .memory_gb = result->peak_vram_mb / 1024,
        .params_millions = (double)experiment->size.params / 1e6,
        .curve = curve.brief,
    };
    history_add(history, &trial, &source);
    candidate_free(&proposed);
    source_free(&source);
}

void history_follow(History *history, TagStore *store)
{
    while (history->rows_seen < store->journal.row_count) {
        const Experiment *experiment = store_experiment(store, store->journal.rows[history->rows_seen++]);
        bool failed_baseline = experiment->parent < 0 && experiment->status != STATUS_BASELINE;
        if (experiment->tag == store->tag && !failed_baseline)
            add_to_history(history, store, experiment);
        journal_forget_proposal(&store->journal, experiment->number);
    }
    history_refresh(history, &store->journal, store_tag(store));
}
