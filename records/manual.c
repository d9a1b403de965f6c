#include "records/manual.h"

#include "base/memory.h"
#include "base/text.h"
#include "records/conditions.h"
#include "records/layout.h"
#include "records/records.h"
#include "records/tag_store.h"

#include <stdlib.h>
#include <string.h>

// A score is worth recording even where git cannot help, so on any failure the commit stays empty.
static CommitId commit_source(Repo *repo, const Source *source, const char *dataset, const Experiment *experiment)
{
    Error err;
    CommitId head = {0}, commit = {0};
    if (!repo)
        return commit;
    repo_resolve(&head, repo, "HEAD", &err);
    Buffer message = {0};
    buffer_printf(&message, "exp%d: ", experiment->number);
    text_append_printable(&message, experiment->description, false);
    buffer_putc(&message, '\n');
    char *ref = xformat("refs/autoresearch/manual/%s/exp%d", dataset, experiment->number);
    if (repo_commit(&commit, repo, head, source, message.data, &err) < 0 || repo_set_ref(repo, ref, commit, &err) < 0) {
        fprintf(stderr, "warning: the source of this run was not committed: %s\n", err.message);
        commit = (CommitId){0};
    }
    free(ref);
    buffer_free(&message);
    return commit;
}

// The last manual run with a score, or NULL.
static const Experiment *previous_run(const Journal *journal)
{
    for (int i = journal->row_count - 1; i >= 0; i--) {
        if (journal->experiments[journal->rows[i]].status == STATUS_MANUAL)
            return &journal->experiments[journal->rows[i]];
    }
    return NULL;
}

// Whoever trains by hand compares by eye, so the row and the terminal say where that stops being fair.
static void note_change(Buffer *notes, const Journal *journal, const Experiment *experiment,
                        const TrainingRecord *training)
{
    const Experiment *previous = previous_run(journal);
    Buffer what = {0}, printable = {0};
    if (previous)
        conditions_describe_difference(&what, conditions_of(journal, previous, experiment_result(previous)),
                                       conditions_of(journal, experiment, training));
    if (what.size) {
        text_append_printable(&printable, what.data, false);
        buffer_printf(notes, "; does not compare with exp%d: %s changed", previous->number, printable.data);
        fprintf(stderr,
                "This score does not compare with exp%d's, as %s changed. Train your best again to compare with it.\n",
                previous->number, printable.data);
    }
    buffer_free(&printable);
    buffer_free(&what);
}

static int append_run(Journal *journal, Repo *repo, const Source *source, const TrainSummary *summary,
                      const char *description, Error *err)
{
    TrainingRecord training = training_from_summary(summary);
    Buffer notes = {0};
    protocol_describe(&notes, &summary->protocol);
    Experiment experiment = {
        .number = numbering_next(journal, repo, ""),
        .tag = -1,
        .parent = -1,
        .status = training.outcome == OUTCOME_OK ? STATUS_MANUAL : STATUS_CRASH,
        .description = description,
        .plan_hash = summary->plan_hash,
        .dataset_hash = summary->dataset_hash.hex,
        .protocol = (Protocol *)&summary->protocol,
        .size = {.params = summary->num_params},
    };
    if (training.outcome == OUTCOME_OK)
        note_change(&notes, journal, &experiment, &training);
    experiment.notes = training.outcome == OUTCOME_OK ? notes.data : training.cause;
    experiment.commit = training.commit = commit_source(repo, source, strrchr(journal->dir, '/') + 1, &experiment);

    ResultsTable table = {0};
    bool failed = journal_append(journal, record_experiment("", &experiment), err) < 0 ||
                  journal_append(journal, record_training("", experiment.number, &training), err) < 0 ||
                  journal_append(journal, record_verdict("", &experiment), err) < 0 ||
                  results_table_write(&table, journal, err) < 0;
    if (table.aside)
        fprintf(stderr, RESULTS_ASIDE_NOTICE "\n", journal->dir);
    buffer_free(&notes);
    return failed ? -1 : experiment.number;
}

int manual_run_record(const Source *source, const TrainSummary *summary, const char *description, Error *err)
{
    char *dir = NULL;
    if (results_dir_of(&dir, summary->protocol.dataset, err) < 0)
        return -1;
    Repo *repo = NULL;
    Error outside_git;
    repo_open(&repo, ".", &outside_git);
    Journal journal;
    int number = -1;
    if (journal_open(&journal, dir, err) == 0 && journal_lock(&journal, err) == 0)
        number = append_run(&journal, repo, source, summary, description, err);
    journal_close(&journal);
    repo_close(repo);
    free(dir);
    return number;
}
