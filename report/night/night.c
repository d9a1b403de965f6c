#include "report/night/night.h"

#include "base/file.h"
#include "plan/source.h"
#include "records/best_model.h"
#include "records/layout.h"
#include "report/night/scores.h"

#include <math.h>
#include <stdlib.h>

// The original's log marks its baseline "keep", and some logs lost theirs to a crash: the first kept score stands in.
static Row *find_baseline(Night *night)
{
    Row *first_scored = NULL;
    for (Row *row = night->rows; row < night->rows + night->row_count; row++) {
        if (isnan(row->val_bpb))
            continue;
        if (row->kind == ROW_BASELINE)
            return row;
        if (!first_scored || (row->kind == ROW_KEEP && first_scored->kind != ROW_KEEP))
            first_scored = row;
    }
    return first_scored;
}

static bool becomes_best(const Night *night, const Row *row)
{
    bool eligible = row->kind == ROW_BASELINE || row->kind == ROW_KEEP || night->manual;
    return eligible && !isnan(row->val_bpb) && (!night->best || night->judged || row->val_bpb < night->best->val_bpb);
}

// Without a status column, the original's rule decides: any lower score is kept.
static void infer_verdicts(Night *night)
{
    double best = INFINITY;
    for (Row *row = night->rows; row < night->rows + night->row_count; row++) {
        if (!row->status) {
            row->kind = isnan(row->val_bpb) ? ROW_CRASH : row->val_bpb < best ? ROW_KEEP : ROW_DISCARD;
            row->status = row->kind == ROW_CRASH ? "crash" : row->kind == ROW_KEEP ? "keep" : "discard";
        }
        if (row->kind == ROW_KEEP || row->kind == ROW_BASELINE)
            best = fmin(best, row->val_bpb);
    }
}

void night_summarise(Night *night)
{
    infer_verdicts(night);
    Row *baseline = find_baseline(night);
    bool lost = baseline && night->tag && baseline->kind == ROW_KEEP;
    for (const Row *row = night->rows; baseline && baseline->kind != ROW_BASELINE && row <= baseline; row++)
        lost |= row->after_lost_keep;
    if (baseline && !(lost && baseline->kind == ROW_KEEP))
        baseline->kind = ROW_BASELINE;
    night->baseline = baseline;
    night->baseline_val_bpb = baseline && !lost ? baseline->val_bpb : NAN;
    night->best_now = NAN;
    bool parent_lost = false;
    for (Row *row = night->rows; row < night->rows + night->row_count; row++) {
        parent_lost |= row->after_lost_keep;
        if (!night->tag && night->best && row != baseline && !parent_lost)
            row->gain = night->best->val_bpb - row->val_bpb;
        parent_lost &= !becomes_best(night, row);
        if (becomes_best(night, row))
            night->best = row;
        row->best_so_far = night->best ? night->best->val_bpb : NAN;
        night->kept += row->kind == ROW_KEEP;
        night->discarded += row->kind == ROW_DISCARD;
        night->crashes += row->kind == ROW_CRASH;
    }
    night->best_val_bpb = night->best ? night->best->val_bpb : NAN;
    if (night->tag)
        scores_align(night);
}

double night_gain(const Night *night)
{
    return night->best ? night->baseline_val_bpb - night->best_val_bpb : NAN;
}

double night_gain_percent(const Night *night)
{
    return night->best ? 100 * night_gain(night) / night->baseline_val_bpb : NAN;
}

double night_keep_percent(const Night *night)
{
    return night->row_count > 1 && !night->manual ? 100.0 * night->kept / (night->row_count - 1) : NAN;
}

const FinalResult *night_final(const Night *night)
{
    const Tag *tag = night->tag;
    return tag && night->final.seeds > 0 && night->final.winner == tag->best ? &night->final : NULL;
}

const char *night_confirmation(const Night *night)
{
    const FinalResult *final = night_final(night);
    return final ? (final->low > 0 ? "confirmed" : "not confirmed") : night->kept > 0 ? "unconfirmed" : "";
}

double night_held_out_percent(const Night *night)
{
    const FinalResult *final = night_final(night);
    return final && final->baseline_bpb > 0 ? 100 * final->gain / final->baseline_bpb : NAN;
}

LossCurve night_read_curve(const Night *night, const Row *row)
{
    LossCurve curve = {0};
    Error ignored;
    if (row && row->experiment)
        loss_curve_load(&curve, night->dir, row->experiment->number, &ignored);
    return curve;
}

Error night_model_problem(const Night *night)
{
    Error problem = {0};
    if (night->tag && night->best)
        best_model_check(night->journal, night->tag, &problem);
    return problem;
}

const char *night_state_name(NightState state)
{
    static const char *const names[] = {"unknown", "running", "ended", "dead"};
    return names[state];
}
