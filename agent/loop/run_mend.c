// A commit says most of what the journal's line about it said, so a damaged line is written again from it.
#include "agent/loop/run_state.h"

#include "base/memory.h"
#include "base/text.h"
#include "records/layout.h"
#include "records/records.h"

#include <stdlib.h>
#include <string.h>

int mend_start(Run *run, Error *err)
{
    if (run->tag < 0 || !run_tag(run)->start_lost || run_tag(run)->baseline < 0)
        return 0;
    Tag start = *run_tag(run);
    Buffer was = {0};
    char *is = record_base_message(run);
    int status = repo_read_message(&was, run->repo, start.base, err);
    if (status == 0 && !text_starts_with(was.data, is))
        status = fail(err,
                      "the tag %s was started with another protocol, card or dataset, so scores would not compare; "
                      "`git show -s %.12s` says which",
                      start.name, start.base.hex);
    start.protocol = run->options.protocol;
    start.dataset_hash = run->dataset_hash;
    start.chip = run->options.hardware.chip;
    start.start = run->options.start;
    if (status == 0)
        status = journal_write(&run->journal, record_start(&start), err);
    free(is);
    buffer_free(&was);
    return status;
}

// The rest of the last line that starts so, less its last `cut` bytes; or "". The caller frees it.
static char *line_after(const char *message, const char *start, int cut)
{
    const char *found = NULL;
    for (const char *line = message; line; line = strchr(line, '\n') ? strchr(line, '\n') + 1 : NULL)
        found = text_starts_with(line, start) ? line + strlen(start) : found;
    int length = found ? (int)strcspn(found, "\n") - cut : 0;
    return length > 0 ? xformat("%.*s", length, found) : xstrdup("");
}

// The latest best that the commit builds on, or -1.
static int find_parent(Run *run, const Experiment *experiment)
{
    const Tag *tag = run_tag(run);
    for (int i = tag->experiment_count - 1; i >= 0; i--) {
        const Experiment *other = run_experiment(run, tag->experiments[i]);
        if (other->status != STATUS_BASELINE && other->status != STATUS_KEEP)
            continue;
        if (repo_descends_from(run->repo, experiment->commit, other->commit))
            return other->number;
    }
    return -1;
}

static int write_again(Run *run, Experiment *mended, const char *message, Error *err)
{
    char *subject = xformat("exp%d: ", mended->number);
    char *texts[] = {line_after(message, subject, 0), line_after(message, HYPOTHESIS_LINE, 0),
                     line_after(message, PROPOSER_LINE, 1)};
    mended->description = mended->parent < 0 ? "baseline" : texts[0];
    mended->hypothesis = texts[1];
    mended->proposer = texts[2];
    int status = journal_write(&run->journal, record_experiment(run->tag_name, mended), err);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        free(texts[i]);
    free(subject);
    return status;
}

int mend_experiment(Run *run, int number, Error *err)
{
    const Experiment *lost = run_experiment(run, number);
    Experiment mended = {.number = number, .parent = find_parent(run, lost), .commit = lost->commit};
    CommitId parent_commit = mended.parent < 0 ? mended.commit : run_experiment(run, mended.parent)->commit;
    Source source = {0}, parent = {0};
    Settings before = {0}, after = {0};
    Buffer message = {0};
    Candidate compiled = {0};
    int status = -1;
    if (repo_read_source(&source, run->repo, mended.commit.hex, err) == 0 &&
        repo_read_source(&parent, run->repo, parent_commit.hex, err) == 0 &&
        repo_read_message(&message, run->repo, mended.commit, err) == 0 &&
        source_settings(&before, &parent, err) == 0 && source_settings(&after, &source, err) == 0 &&
        vetter_check(&compiled, &(Vetter){.compile = run->compile, .trusted = &run->base}, &source, err) == 0) {
        mended.plan_hash = compiled.plan_hash;
        mended.size = compiled.size;
        mended.edits_code = !source_same_code(&parent, &source);
        record_list_changes(&mended, &before, &after);
        status = write_again(run, &mended, message.data, err);
    }
    free(mended.changes);
    buffer_free(&message);
    settings_free(&after);
    settings_free(&before);
    source_free(&parent);
    source_free(&source);
    return status < 0 ? fail_within(err, "the damaged record of exp%d cannot be written again", number) : 0;
}
