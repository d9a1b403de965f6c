#include "agent/history_refresh.h"

#include "records/conditions.h"
#include "records/curve_file.h"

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
