// The tools that need trainings: try, probe, sweep and ablate. Each queues its requests and waits for their records.
#include "agent/judge/review.h"
#include "agent/tools/ablation.h"
#include "agent/tools/difference.h"
#include "agent/tools/view.h"
#include "base/clock.h"
#include "base/memory.h"
#include "records/conditions.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const double LOOK_SECONDS = 0.05;

static int pause_for(View *view, const Words *ids, Error *err)
{
    const Bench *bench = view->bench;
    if (bench->cancel && *bench->cancel)
        return fail(err, "the wait was cancelled");
    if (bench->while_waiting && bench->while_waiting(bench, ids, err) < 0)
        return -1;
    clock_sleep(LOOK_SECONDS);
    return journal_refresh(&view->journal, err);
}

static bool is_met(const View *view, Digest id)
{
    return queue_find_experiment(&view->journal, view_tag(view), id) >= 0 || queue_find_probe(view_tag(view), id);
}

// Returns 1 once all have their records, or 0 if the bench does not wait.
static int submit(View *view, Request *requests, size_t count, Error *err)
{
    const Bench *bench = view->bench;
    Words ids = {0};
    int status = 0;
    for (size_t i = 0; i < count && status == 0; i++) {
        snprintf(requests[i].proposer, sizeof requests[i].proposer, "%s", bench->proposer);
        if (!is_met(view, requests[i].id)) {
            words_add(&ids, requests[i].id.hex);
            status = queue_add(bench->dir, bench->tag, &requests[i], err);
        }
    }
    size_t met = 0;
    while (status == 0 && met < count) {
        // A file goes only after its record has been written, so look at the file first.
        bool waits = queue_has(bench->dir, bench->tag, requests[met].id.hex);
        if ((status = journal_refresh(&view->journal, err)) < 0 ||
            (!is_met(view, requests[met].id) && waits && bench->no_wait))
            break;
        if (is_met(view, requests[met].id)) {
            met++;
        } else if (waits) {
            status = pause_for(view, &ids, err);
        } else {
            queue_explain(err, bench->dir, bench->tag, requests[met].id.hex);
            status = -1;
        }
    }
    words_free(&ids);
    return status < 0 ? -1 : met == count;
}

static int say_queued(Answer *out)
{
    answer_text(out, "status", "queued");
    return 0;
}

// ---- Try ----

// The experiment that answers a try, or -1. A plan that is asked for after an early stop gets an id of its own, and so
// does its second trial.
static int find_answer(Request *request, const View *view, const Compiled *compiled, bool again)
{
    const Tag *tag = view_tag(view);
    char *marked = xformat("%s again", compiled->plan_hash.hex);
    Digest retried = sha256_of(marked, strlen(marked)), finished = sha256_of(marked, strlen(compiled->plan_hash.hex));
    free(marked);
    int number = queue_find_experiment(&view->journal, tag, retried);
    if (number < 0)
        number = queue_find_experiment(&view->journal, tag, finished);
    if (number < 0)
        number = queue_find_experiment(&view->journal, tag, request->id);
    if (number < 0 && compiled->parent == tag->best)
        number = view_find_plan(view, compiled->plan_hash);
    if (number < 0)
        return -1;
    if (again && experiment_may_retry(&view->journal.experiments[number])) {
        request->id = retried;
        request->again = request->to_end = true;
        return -1;
    }
    if (!request->to_end || view->journal.experiments[number].status != STATUS_EARLY_STOP)
        return number;
    request->id = finished;
    return -1;
}

static void note_repeat(Answer *out, const View *view, const Experiment *experiment)
{
    const char *more = experiment->again                   ? "; that was its second trial, and there is no third"
                       : !experiment_may_retry(experiment) ? ""
                       : view_is_outside(view) ? "; if other load slowed it, --again gives it one more trial"
                                               : "; if other load slowed it, `again` gives it one more trial";
    answer_textf(out, "note", "this plan has been judged already, as exp%d, and was not trained again%s",
                 experiment->number, more);
}

static int judge_idea(Answer *out, View *view, Idea idea, Error *err)
{
    Compiled compiled;
    if (view_compile(&compiled, view, idea, err) < 0)
        return -1;
    Request request = {compiled.plan_hash, REQUEST_TRY, compiled.parent, .proposal = *idea.proposal,
                       .to_end = idea.to_end};
    int number = find_answer(&request, view, &compiled, idea.again);
    if (number < 0 && idea.proposal->change_count + idea.proposal->edit_count == 0)
        number = compiled.parent;
    bool repeat =
        number >= 0 && view->journal.experiments[number].status != STATUS_OPEN && view_tag(view)->experiment_count > 1;
    if (number < 0) {
        int met = submit(view, &request, 1, err);
        if (met <= 0)
            return met < 0 ? -1 : say_queued(out);
        number = queue_find_experiment(&view->journal, view_tag(view), request.id);
    }
    while (view->journal.experiments[number].status == STATUS_OPEN && !view->bench->no_wait) {
        if (pause_for(view, &(Words){0}, err) < 0)
            return -1;
    }
    if (view->journal.experiments[number].status == STATUS_OPEN) {
        answer_experiment(out, "exp", number);
        return say_queued(out);
    }
    view_describe(out, view, number);
    answer_flag(out, "repeat", repeat);
    if (repeat)
        note_repeat(out, view, &view->journal.experiments[number]);
    view_describe_best(out, view);
    return 0;
}

int tool_try(Answer *out, const Bench *bench, Idea idea, Error *err)
{
    answer_begin(out);
    View view;
    int status = view_open(&view, bench, err) < 0 ? -1 : judge_idea(out, &view, idea, err);
    view_close(&view);
    return answer_end(out, status);
}

// ---- Probes ----

// A keep was chosen for its score on the protocol's seed, luck and all, so on that seed its children would look worse
// than they are. The baseline was not chosen, and nothing was by its score at a shorter length.
static bool score_is_selected(const View *view, int parent, double length)
{
    return length == 1 && parent != view_tag(view)->baseline;
}

static Request probe_request(const View *view, int parent, Digest plan_hash, Proposal proposal, double length)
{
    int64_t seed =
        score_is_selected(view, parent, length) ? unselected_seed(view_tag(view)) : view_tag(view)->protocol.seed;
    return (Request){queue_probe_id(view_tag(view), plan_hash.hex, length, seed),
                     REQUEST_PROBE,
                     parent,
                     proposal,
                     .length = length,
                     .seed = seed};
}

static void describe_probe(Answer *out, const View *view, const Probe *probe, const Probe *reference, bool same_size)
{
    const TrainingRecord *training = &probe->training;
    Worth compared = ablation_worth(&view->journal, view_tag(view), probe, reference);
    answer_number(out, "val_bpb", "%.6f", training->outcome == OUTCOME_OK ? training->val_bpb : NAN);
    answer_number(out, "change", "%.6f", compared.measured ? compared.worth : NAN);
    answer_text(out, "cause", compared.why_not);
    answer_number(out, "steps", "%.0f", (double)training->num_steps);
    double ratio = compared.measured ? training->tokens_per_second / reference->training.tokens_per_second : NAN;
    answer_number(out, "speed_ratio", "%.3f", ratio);
    answer_flag(out, "uneven_speed", same_size && review_speeds_differ(view_tag(view), ratio));
}

// Probes each idea, and their parent unless its own score serves. `rows` names the ideas; NULL if there is only one.
static int probe_ideas(Answer *out, View *view, const Proposal *proposals, size_t count, int parent, double length,
                       const Words *rows, Error *err)
{
    if (!(length > 0 && length <= 1))
        return fail(err, "a length of %g is not above 0 and at most 1, which is a full training", length);
    Request requests[SWEEP_MAX_VALUES + 1];
    bool same_size[SWEEP_MAX_VALUES];
    parent = parent < 0 ? view_tag(view)->best : parent;
    for (size_t i = 0; i < count; i++) {
        Compiled compiled;
        if (view_compile(&compiled, view, (Idea){&proposals[i], .parent = parent}, err) < 0)
            return rows ? fail_within(err, "%s", proposals[i].description) : -1;
        same_size[i] = review_same_size(compiled.size, view->journal.experiments[parent].size);
        requests[i] = probe_request(view, parent, compiled.plan_hash, proposals[i], length);
    }
    char name[32];
    snprintf(name, sizeof name, "exp%d", parent);
    const Experiment *origin = &view->journal.experiments[parent];
    const TrainingRecord *scored = length < 1 || score_is_selected(view, parent, length)
                                       ? NULL
                                       : present_result(present_of(&view->journal, view_tag(view)), origin);
    Probe reference = {.training = scored ? *scored : (TrainingRecord){0}};
    LossCurve theirs = scored ? result_curve_load(view->journal.dir, origin, scored) : (LossCurve){0};
    bool has_reference = scored != NULL;
    requests[count] = probe_request(view, parent, origin->plan_hash, (Proposal){.description = name}, length);
    int met = submit(view, requests, count + !has_reference, err);
    if (met <= 0)
        return met < 0 ? -1 : say_queued(out);

    const Tag *tag = view_tag(view);
    if (!has_reference) {
        reference = *queue_find_probe(tag, requests[count].id);
        theirs = probe_curve_load(view->journal.dir, tag->name, reference.training.job);
    }
    answer_text(out, "status", "probe");
    answer_number(out, "length", "%.3g", length);
    answer_experiment(out, "parent", parent);
    answer_number(out, "parent_val_bpb", "%.6f",
                  reference.training.outcome == OUTCOME_OK ? reference.training.val_bpb : NAN);
    for (size_t i = 0; i < count; i++) {
        const Probe *probe = queue_find_probe(tag, requests[i].id);
        if (rows) {
            Answer row = {0};
            answer_begin(&row);
            answer_text(&row, "value", rows->items[i]);
            describe_probe(&row, view, probe, &reference, same_size[i]);
            answer_add_row(out, "values", &row);
        } else {
            LossCurve own = probe->training.num_steps
                                ? probe_curve_load(view->journal.dir, tag->name, probe->training.job)
                                : (LossCurve){0};
            describe_probe(out, view, probe, &reference, same_size[i]);
            answer_curves(out, &own, &theirs, name);
        }
    }
    answer_text(out, "note",
                length < 1 ? "one seed each, and nothing was kept; short trainings favour small models and high rates"
                           : "one seed each, and nothing was kept");
    return 0;
}

int tool_probe(Answer *out, const Bench *bench, Idea idea, double length, Error *err)
{
    answer_begin(out);
    View view;
    int status = view_open(&view, bench, err) < 0
                     ? -1
                     : probe_ideas(out, &view, idea.proposal, 1, idea.parent, length, NULL, err);
    view_close(&view);
    return answer_end(out, status);
}

// One proposal for each value. The parent's own value gives one that changes nothing.
static int vary(Proposal *out, const View *view, Idea idea, const char *name, const Words *values, Error *err)
{
    Source parent = {0}, source = {0};
    if (idea.parent >= view->journal.experiment_count)
        return fail(err, "there is no exp%d", idea.parent);
    int status = repo_read_source(&parent, view->repo, view->journal.experiments[idea.parent].commit.hex, err);
    if (status == 0 && idea.proposal && idea.proposal->change_count + idea.proposal->edit_count > 0)
        status = proposal_apply(&source, &parent, idea.proposal, err);
    else if (status == 0)
        source = source_copy(&parent);
    for (size_t i = 0; i < values->count && status == 0; i++) {
        char *description = xformat("%s=%s", name, values->items[i]);
        out[i] = proposal_make(description, "");
        free(description);
        status =
            source_set(&source, name, values->items[i], err) < 0 ? -1 : difference_add(&out[i], &parent, &source, err);
    }
    source_free(&source);
    source_free(&parent);
    return status;
}

int tool_sweep(Answer *out, const Bench *bench, Idea idea, const char *name, const Words *values, double length,
               Error *err)
{
    answer_begin(out);
    if (values->count < 1 || values->count > SWEEP_MAX_VALUES)
        return fail(err, "a sweep takes 1 to %d values, and this has %zu", SWEEP_MAX_VALUES, values->count);
    answer_text(out, "setting", name);
    Proposal proposals[SWEEP_MAX_VALUES] = {0};
    View view;
    int status = view_open(&view, bench, err);
    if (status == 0) {
        idea.parent = idea.parent < 0 ? view_tag(&view)->best : idea.parent;
        status = vary(proposals, &view, idea, name, values, err);
    }
    if (status == 0)
        status = probe_ideas(out, &view, proposals, values->count, idea.parent, length, values, err);
    view_close(&view);
    for (size_t i = 0; i < values->count; i++)
        proposal_free(&proposals[i]);
    return answer_end(out, status);
}

// ---- Ablation ----

static int ablate_keeps(Answer *out, View *view, Error *err)
{
    int best = view_tag(view)->best, count = 0, *keeps = ablation_keeps(&count, &view->journal, best);
    Request *requests = xcalloc((size_t)count + 1, sizeof *requests);
    for (int i = 0; i <= count; i++)
        requests[i] = ablation_request(&view->journal, view_tag(view), best, i > 0 ? keeps[i - 1] : 0);
    int met = count == 0 ? 1 : submit(view, requests, (size_t)count + 1, err);
    answer_text(out, "status", met ? "done" : "queued");
    answer_experiment(out, "best", best);
    for (int i = 0; met > 0 && i < count; i++) {
        const Tag *tag = view_tag(view);
        const Experiment *keep = &view->journal.experiments[keeps[i]];
        Worth worth = ablation_worth(&view->journal, tag, queue_find_probe(tag, requests[i + 1].id),
                                     queue_find_probe(tag, requests[0].id));
        Answer row = {0};
        answer_begin(&row);
        answer_experiment(&row, "exp", keep->number);
        answer_number(&row, "worth", "%.6f", worth.measured ? worth.worth : NAN);
        answer_number(&row, "give_or_take", "%.6f", worth.reach > 0 ? worth.reach : NAN);
        answer_number(&row, "gain_when_kept", "%.6f", keep->gain);
        answer_text(&row, "not_measured", worth.why_not);
        answer_text(&row, "description", keep->description);
        answer_add_row(out, "keeps", &row);
    }
    if (count == 0)
        cJSON_AddArrayToObject(out->json, "keeps");
    answer_text(out, "note",
                count ? "worth is how much higher val_bpb is without that keep, on one fresh seed"
                      : "nothing has been kept yet");
    free(requests);
    free(keeps);
    return met < 0 ? -1 : 0;
}

int tool_ablate(Answer *out, const Bench *bench, Error *err)
{
    answer_begin(out);
    View view;
    int status = view_open(&view, bench, err) < 0 ? -1 : ablate_keeps(out, &view, err);
    view_close(&view);
    return answer_end(out, status);
}
