#include "records/tag_commits.h"

#include "base/memory.h"
#include "base/text.h"
#include "records/records.h"
#include "records/tag_refs.h"

#include <stdlib.h>
#include <string.h>

#define HYPOTHESIS_LINE "Hypothesis: "
#define PROPOSER_LINE "Proposed by "

static int commit_forms(CommitId *out, TagStore *store, CommitId parent, const SourceForms *forms, const char *text,
                        Error *err)
{
    Buffer values = {0};
    auto_values_describe(&values, forms);
    char *message = xformat("%s%s%s", text, values.size ? "\n" : "", buffer_text(&values));
    int status = repo_commit(out, store->repo, parent, &forms->written, message, err);
    free(message);
    buffer_free(&values);
    return status < 0 ? -1 : refs_hold(store, *out, err);
}

static char *base_message(const Tag *start)
{
    Buffer message = {0};
    buffer_printf(&message, "Base of %s\n\n", start->name);
    protocol_describe(&message, &start->protocol);
    buffer_printf(&message, "\n%s\nDataset %.12s\n", start->chip, start->dataset_hash.hex);
    return buffer_take(&message);
}

int commits_write_base(CommitId *out, TagStore *store, const Tag *start, const char *rev, const Source *written,
                       const Source *resolved, Error *err)
{
    CommitId parent = {0}; // a new repository has no HEAD yet
    if (repo_resolve(&parent, store->repo, rev ? rev : "HEAD", err) < 0 && rev)
        return -1;
    SourceForms origin = {0};
    if (rev && repo_read_forms(&origin, store->repo, parent.hex, err) < 0)
        return -1;
    SourceForms base = {source_copy(written), *resolved};
    if (rev)
        auto_values_restore(&base.written, &origin);
    char *message = base_message(start);
    int status = commit_forms(out, store, parent, &base, message, err);
    free(message);
    source_free(&base.written);
    source_forms_free(&origin);
    return status;
}

void commits_list_changes(Experiment *experiment, const Settings *before, const Settings *after)
{
    experiment->changes = xcalloc(after->count, sizeof *experiment->changes);
    for (size_t i = 0; i < after->count; i++) {
        const Setting *now = &after->items[i], *was = settings_find(before, now->name);
        if (!was || strcmp(was->value, now->value) != 0)
            experiment->changes[experiment->change_count++] =
                (SettingChange){now->name, was ? was->value : "", now->value};
    }
}

static char *commit_message(const Experiment *experiment)
{
    Buffer text = {0}, message = {0};
    buffer_printf(&text, "exp%d: %s\n\n", experiment->number, experiment->description);
    if (*experiment->hypothesis)
        buffer_printf(&text, HYPOTHESIS_LINE "%s\n\n", experiment->hypothesis);
    for (int i = 0; i < experiment->change_count; i++) {
        const SettingChange *change = &experiment->changes[i];
        buffer_printf(&text, "%s: %s -> %s\n", change->name, *change->from ? change->from : "(new)", change->to);
    }
    buffer_printf(&text, PROPOSER_LINE "%s.\n", experiment->proposer);
    text_append_printable(&message, text.data, true);
    buffer_free(&text);
    return buffer_take(&message);
}

int commits_write_experiment(TagStore *store, Experiment *experiment, const SourceForms *forms, Error *err)
{
    char *message = commit_message(experiment);
    CommitId parent = store_experiment(store, experiment->parent)->commit;
    int status = commit_forms(&experiment->commit, store, parent, forms, message, err);
    free(message);
    return status;
}

int commits_mend_start(TagStore *store, const Tag *now, Error *err)
{
    if (store->tag < 0 || !store_tag(store)->start_lost || store_tag(store)->baseline < 0)
        return 0;
    Tag start = *store_tag(store);
    Buffer was = {0};
    char *is = base_message(now);
    int status = repo_read_message(&was, store->repo, start.base, err);
    if (status == 0 && !text_starts_with(was.data, is))
        status = fail(err,
                      "the tag %s was started with another protocol, card or dataset, so scores would not compare; "
                      "`git show -s %.12s` says which",
                      start.name, start.base.hex);
    start.protocol = now->protocol;
    start.dataset_hash = now->dataset_hash;
    start.chip = now->chip;
    start.start = now->start;
    if (status == 0)
        status = journal_write(&store->journal, record_start(&start), err);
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
static int find_parent(TagStore *store, const Experiment *experiment)
{
    const Tag *tag = store_tag(store);
    for (int i = tag->experiment_count - 1; i >= 0; i--) {
        const Experiment *other = store_experiment(store, tag->experiments[i]);
        if (other->status != STATUS_BASELINE && other->status != STATUS_KEEP)
            continue;
        if (repo_descends_from(store->repo, experiment->commit, other->commit))
            return other->number;
    }
    return -1;
}

static int write_again(TagStore *store, Experiment *mended, const char *message, Error *err)
{
    char *subject = xformat("exp%d: ", mended->number);
    char *texts[] = {line_after(message, subject, 0), line_after(message, HYPOTHESIS_LINE, 0),
                     line_after(message, PROPOSER_LINE, 1)};
    mended->description = mended->parent < 0 ? "baseline" : texts[0];
    mended->hypothesis = texts[1];
    mended->proposer = texts[2];
    int status = journal_write(&store->journal, record_experiment(store->name, mended), err);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        free(texts[i]);
    free(subject);
    return status;
}

int commits_mend_experiment(TagStore *store, int number, const Source *source, Digest plan_hash, PlanSize size,
                            Error *err)
{
    const Experiment *lost = store_experiment(store, number);
    Experiment mended = {.number = number, .parent = find_parent(store, lost), .commit = lost->commit};
    CommitId parent_commit = mended.parent < 0 ? mended.commit : store_experiment(store, mended.parent)->commit;
    Source parent = {0};
    Settings before = {0}, after = {0};
    Buffer message = {0};
    int status = -1;
    if (repo_read_source(&parent, store->repo, parent_commit.hex, err) == 0 &&
        repo_read_message(&message, store->repo, mended.commit, err) == 0 &&
        source_settings(&before, &parent, err) == 0 && source_settings(&after, source, err) == 0) {
        mended.plan_hash = plan_hash;
        mended.size = size;
        mended.edits_code = !source_same_code(&parent, source);
        commits_list_changes(&mended, &before, &after);
        status = write_again(store, &mended, message.data, err);
    }
    free(mended.changes);
    buffer_free(&message);
    settings_free(&after);
    settings_free(&before);
    source_free(&parent);
    return status;
}
