// The tools that only read: reference, check and show.
#include "agent/judge/final_check.h"
#include "agent/tools/queue.h"
#include "agent/tools/view.h"
#include "base/file.h"
#include "base/text.h"
#include "records/diff_file.h"
#include "records/layout.h"
#include "records/record_fields.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LATEST_ROWS = 30, LATEST_PROBES = 10, DIFF_BYTES = 8000, PROFILE_BYTES = 5000, LOG_BYTES = 3000 };
enum { DIAGNOSTICS_BYTES = 8000 };

static int append_example(Buffer *out, const char *example, Error *err)
{
    for (size_t i = 0; example_files[i][0]; i++) {
        const char *name = example_files[i][0];
        if (strcmp(name, example) == 0 || (strcmp(name, "README.md") == 0 && strcmp(example, "examples") == 0) ||
            (text_starts_with(name, example) && strcmp(name + strlen(example), ".patch") == 0)) {
            buffer_puts(out, example_files[i][1]);
            return 0;
        }
    }
    return fail(err, "there is no example '%.80s'; the name `examples` lists them", example);
}

int tool_reference(Answer *out, const char *example, Error *err)
{
    answer_begin(out);
    char *reference = example ? NULL : source_reference();
    if (reference)
        text_append_printable(&out->text, reference, true);
    free(reference);
    if (example && append_example(&out->text, example, err) < 0)
        return -1;
    cJSON_AddStringToObject(out->json, "reference", buffer_text(&out->text));
    return 0;
}

void answer_describe_plan(Answer *out, const Compiled *compiled)
{
    answer_text(out, "status", "ok");
    answer_textf(out, "plan", "%.12s", compiled->plan_hash.hex);
    answer_number(out, "params", "%.0f", (double)compiled->size.params);
    answer_number(out, "flops_per_token", "%.0f", (double)compiled->size.flops_per_token);
    answer_number(out, "tokens_per_step", "%.0f", (double)compiled->size.tokens_per_step);
    answer_number(out, "ops", "%.0f", compiled->size.ops);
    answer_number(out, "memory_mb", "%.1f", compiled->memory_bytes / 0x1p20);
}

int tool_check(Answer *out, const Bench *bench, Idea idea, Error *err)
{
    answer_begin(out);
    View view;
    Compiled compiled;
    int status = view_open(&view, bench, err) < 0 ? -1 : view_compile(&compiled, &view, idea, err);
    if (status == 0) {
        PlanSize parent = view.journal.experiments[compiled.parent].size;
        Buffer changes = {0};
        if (idea.proposal)
            proposal_append_changes(&changes, idea.proposal);
        answer_describe_plan(out, &compiled);
        answer_experiment(out, "parent", compiled.parent);
        answer_text(out, "changes", buffer_text(&changes));
        answer_number(out, "params_ratio", "%.3f", (double)compiled.size.params / (double)parent.params);
        answer_number(out, "flops_ratio", "%.3f",
                      (double)compiled.size.flops_per_token / (double)parent.flops_per_token);
        answer_experiment(out, "repeats", view_find_plan(&view, compiled.plan_hash));
        buffer_free(&changes);
    }
    view_close(&view);
    return answer_end(out, status);
}

static void show_file(Answer *out, const View *view, int number, const char *key, const char *file, size_t max_bytes)
{
    char *path = experiment_path(view->journal.dir, number, file);
    Buffer text = {0};
    bool read = file_read(&text, path, 16 << 20, &(Error){0}) == 0;
    answer_block(out, key, read ? buffer_text(&text) : "", max_bytes);
    buffer_free(&text);
    free(path);
}

// Of the training that the verdict rests on, and of any later one that failed.
static void show_log(Answer *out, const View *view, int number)
{
    const Experiment *experiment = &view->journal.experiments[number];
    char *path = experiment_path(view->journal.dir, number, LOG_FILE);
    Buffer log = {0}, kept = {0};
    file_read(&log, path, 16 << 20, &(Error){0});
    int index = 0;
    for (const char *part = buffer_text(&log); *part; index++) {
        const char *next = strstr(part, "\n=== ");
        size_t size = next ? (size_t)(next + 1 - part) : strlen(part);
        if (experiment->status == STATUS_OPEN || index >= experiment->training_count || index == experiment->shown ||
            (index > experiment->shown && experiment->trainings[index].outcome != OUTCOME_OK))
            buffer_append(&kept, part, size);
        part += size;
    }
    answer_block(out, "log", buffer_text(&kept), LOG_BYTES);
    buffer_free(&kept);
    buffer_free(&log);
    free(path);
}

static void add_outcome(Answer *row, const TrainingRecord *training)
{
    answer_number(row, "val_bpb", "%.6f", training->outcome == OUTCOME_OK ? training->val_bpb : NAN);
    answer_textf(row, "cause", "%.200s", training->cause);
}

static void show_experiment(Answer *out, const View *view, int number)
{
    const Experiment *experiment = &view->journal.experiments[number];
    view_describe(out, view, number);
    answer_text(out, "hypothesis", experiment->hypothesis);
    answer_text(out, "proposer", experiment->proposer);
    answer_text(out, "commit", experiment->commit.hex);
    for (int i = 0; i < experiment->training_count; i++) {
        Answer row = {0};
        answer_begin(&row);
        answer_text(&row, "purpose", purpose_names[experiment->trainings[i].purpose]);
        answer_number(&row, "seed", "%.0f", (double)experiment->trainings[i].seed);
        add_outcome(&row, &experiment->trainings[i]);
        answer_add_row(out, "trainings", &row);
    }
    view_describe_curves(out, view, number);
    Buffer diff = {0};
    answer_block(out, "diff", diff_file_read(&diff, view->journal.dir, number) ? buffer_text(&diff) : "", DIFF_BYTES);
    buffer_free(&diff);
    show_file(out, view, number, "profile", PROFILE_FILE, PROFILE_BYTES);
    show_file(out, view, number, "diagnostics", DIAGNOSTICS_FILE, DIAGNOSTICS_BYTES);
    show_log(out, view, number);
}

static void add_experiment_row(Answer *out, const Experiment *experiment)
{
    Answer row = {0};
    answer_begin(&row);
    answer_experiment(&row, "exp", experiment->number);
    answer_text(&row, "status", experiment_status_name(experiment->status));
    answer_number(&row, "val_bpb", "%.6f", experiment_score(experiment) > 0 ? experiment_score(experiment) : NAN);
    answer_number(&row, "judged_change", "%.6f", experiment->gain != 0 ? -experiment->gain : NAN);
    answer_text(&row, "by", experiment->proposer);
    answer_text(&row, "description", experiment->description);
    answer_add_row(out, "experiments", &row);
}

static void show_tag(Answer *out, const View *view)
{
    const Tag *tag = view_tag(view);
    Buffer protocol = {0}, final = {0};
    protocol_describe(&protocol, &tag->protocol);
    if (tag->final.seeds > 0 && tag->final.winner == tag->best)
        final_describe(&final, &tag->final);
    Words waiting = queue_list(view->journal.dir, tag->name);
    double baseline = headline_of(&view->journal, tag).baseline, noise = review_noise(&view->journal, tag);
    view_describe_best(out, view);
    answer_number(out, "baseline_val_bpb", "%.6f", baseline > 0 ? baseline : NAN);
    answer_number(out, "noise", "%.6f", noise > 0 ? noise : NAN);
    answer_text(out, "protocol", buffer_text(&protocol));
    answer_text(out, "chip", tag->chip);
    answer_number(out, "total", "%.0f", tag->experiment_count);
    answer_number(out, "kept", "%.0f", tag->kept);
    answer_number(out, "queued", "%.0f", (double)waiting.count);
    answer_text(out, "final", buffer_text(&final));
    view_warn_of_load(out, view, &view->journal.experiments[tag->best]);
    for (int i = 0, kept = 0; i < tag->experiment_count; i++) {
        const Experiment *experiment = &view->journal.experiments[tag->experiments[i]];
        bool recent_keep = experiment->status == STATUS_KEEP && tag->kept - kept++ <= LATEST_ROWS;
        if (recent_keep || tag->experiment_count - i <= LATEST_ROWS)
            add_experiment_row(out, experiment);
    }
    for (int i = tag->probe_count > LATEST_PROBES ? tag->probe_count - LATEST_PROBES : 0; i < tag->probe_count; i++) {
        Answer row = {0};
        answer_begin(&row);
        answer_text(&row, "description", tag->probes[i].description);
        answer_experiment(&row, "parent", tag->probes[i].parent);
        answer_number(&row, "length", "%.3g", tag->probes[i].length);
        add_outcome(&row, &tag->probes[i].training);
        answer_add_row(out, "probes", &row);
    }
    words_free(&waiting);
    buffer_free(&final);
    buffer_free(&protocol);
}

int tool_show(Answer *out, const Bench *bench, int number, Error *err)
{
    answer_begin(out);
    View view = {.bench = bench, .tag = -1};
    int status = number < 0 ? view_open(&view, bench, err) : journal_open(&view.journal, bench->dir, err);
    if (status == 0 && number < 0)
        show_tag(out, &view);
    else if (status == 0 && number < view.journal.experiment_count && view.journal.experiments[number].plan_hash.hex[0])
        show_experiment(out, &view, number);
    else if (status == 0)
        status = fail(err, "%s has no exp%d; its experiments are numbered below %d", bench->dir, number,
                      view.journal.experiment_count);
    view_close(&view);
    return answer_end(out, status);
}
