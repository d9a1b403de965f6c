#include "records/tag_git.h"

#include "base/memory.h"
#include "base/text.h"
#include "records/record_fields.h"
#include "records/records.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

// ---- Refs ----

#define REPLACED_BASE "-replaced" // after expN, in the ref of a baseline that the user changed before it had a score

typedef struct {
    char text[256]; // a tag's name has at most 128 bytes
} RefName;

static RefName branch_name(const TagStore *store)
{
    RefName name;
    snprintf(name.text, sizeof name.text, "refs/heads/autoresearch/%s", store->name);
    return name;
}

static PRINTF_LIKE(2) RefName own_ref(const TagStore *store, const char *leaf, ...)
{
    RefName name;
    size_t length = (size_t)snprintf(name.text, sizeof name.text, REFS_PREFIX "%s/", store->name);
    va_list args;
    va_start(args, leaf);
    vsnprintf(name.text + length, sizeof name.text - length, leaf, args);
    va_end(args);
    return name;
}

// Empty if there is no such ref.
static CommitId commit_at(TagStore *store, RefName name)
{
    CommitId commit = {0};
    Error absent;
    repo_resolve(&commit, store->repo, name.text, &absent);
    return commit;
}

int refs_check_free(TagStore *store, Error *err)
{
    RefName branch = branch_name(store), best = own_ref(store, "best");
    bool has_branch = commit_at(store, branch).hex[0];
    if (!has_branch && !commit_at(store, best).hex[0])
        return 0;
    const char *name = has_branch ? branch.text + strlen("refs/heads/") : best.text;
    return fail(err,
                "the %s %s exists, and %s/%s has no record of it, so it may be another dataset's or work tree's; "
                "choose another --tag, with --rev %s to start from there",
                has_branch ? "branch" : "ref", name, store->journal.dir, JOURNAL_FILE, name);
}

// Keeps a new commit from `git gc` until it has its experiment's ref, which must wait for the journal's line.
static int refs_hold(TagStore *store, CommitId commit, Error *err)
{
    return repo_set_ref(store->repo, own_ref(store, "pending-%.12s", commit.hex).text, commit, err);
}

void refs_release(TagStore *store, const CommitId *commit)
{
    if (commit) { // by name, as listing reads every experiment's ref
        repo_remove_ref(store->repo, own_ref(store, "pending-%.12s", commit->hex).text);
        return;
    }
    Words names = repo_list_refs(store->repo, own_ref(store, "pending-*").text, NULL);
    for (size_t i = 0; i < names.count; i++)
        repo_remove_ref(store->repo, names.items[i]);
    words_free(&names);
}

int refs_keep_former(TagStore *store, const Experiment *experiment, Error *err)
{
    RefName name = experiment->parent >= 0 ? own_ref(store, "exp%d-on-exp%d", experiment->number, experiment->parent)
                                           : own_ref(store, "exp%d" REPLACED_BASE, experiment->number);
    return repo_set_ref(store->repo, name.text, experiment->commit, err);
}

// The ref expN moves only from a commit that this experiment had before, and that another ref of its own now holds.
int refs_set_experiment(TagStore *store, const Experiment *experiment, Error *err)
{
    RefName name = own_ref(store, "exp%d", experiment->number);
    CommitId current = commit_at(store, name);
    Words holders = {0}; // -on-expM or REPLACED_BASE
    if (current.hex[0] && strcmp(current.hex, experiment->commit.hex) != 0)
        holders = repo_list_refs(store->repo, own_ref(store, "exp%d-[or]*", experiment->number).text, &current);
    int status = holders.count ? repo_move_ref(store->repo, name.text, current, experiment->commit, err)
                               : repo_set_ref(store->repo, name.text, experiment->commit, err);
    words_free(&holders);
    return status;
}

// The journal may have forgotten it, if the baseline was changed or lines were lost; its ref then speaks for it.
static bool is_own_commit(TagStore *store, CommitId commit)
{
    const Tag *tag = store_tag(store);
    bool own = strcmp(tag->base.hex, commit.hex) == 0;
    for (int i = 0; i < tag->experiment_count && !own; i++)
        own = strcmp(store_experiment(store, tag->experiments[i])->commit.hex, commit.hex) == 0;
    Words names = own ? (Words){0} : repo_list_refs(store->repo, own_ref(store, "exp*").text, &commit);
    for (size_t i = 0; i < names.count && !own; i++) {
        const char *leaf = strrchr(names.items[i], '/') + 1;
        own = strstr(leaf, REPLACED_BASE) || repo_descends_from(store->repo, commit, tag->base);
    }
    words_free(&names);
    return own;
}

// Moving a ref that the user has checked out or committed to, or that another run has made, would change their work.
static int follow_best(TagStore *store, RefName name, Error *err)
{
    const Tag *tag = store_tag(store);
    CommitId target = tag->best >= 0 ? store_experiment(store, tag->best)->commit : tag->base;
    CommitId current = commit_at(store, name);
    if (strcmp(current.hex, target.hex) == 0)
        return 0;
    const char *obstacle = !current.hex[0]                                ? NULL
                           : !is_own_commit(store, current)               ? "has commits of yours or of another run"
                           : repo_has_checked_out(store->repo, name.text) ? "is checked out"
                                                                          : NULL;
    if (!obstacle)
        return repo_move_ref(store->repo, name.text, current, target, err);
    activity_say(&store->activity, "%s %s, so it stays where it is; the best is the commit %.12s", name.text, obstacle,
                 target.hex);
    return 0;
}

int refs_move_branch(TagStore *store, Error *err)
{
    return follow_best(store, own_ref(store, "best"), err) < 0 ? -1 : follow_best(store, branch_name(store), err);
}

bool refs_branch_is_at_best(TagStore *store)
{
    const Experiment *best = store_experiment(store, store_tag(store)->best);
    return strcmp(commit_at(store, branch_name(store)).hex, best->commit.hex) == 0;
}

// ---- Commits ----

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

int commits_write_probe(CommitId *out, TagStore *store, const Probe *probe, const Source *source, Error *err)
{
    char *message = xformat(PROBE_SUBJECT "%s\n", probe->description);
    int status = repo_commit(out, store->repo, store_experiment(store, probe->parent)->commit, source, message, err);
    free(message);
    return status < 0 ? -1 : repo_set_ref(store->repo, own_ref(store, "probe-%.12s", out->hex).text, *out, err);
}

int commits_list_changes(TagStore *store, Experiment *experiment, const Source *parent, const Source *source,
                         Error *err)
{
    Journal *journal = &store->journal;
    Settings before = {0}, after = {0};
    int status = source_settings(&before, parent, err) < 0 ? -1 : source_settings(&after, source, err);
    experiment->edits_code = !source_same_code(parent, source);
    experiment->changes = xcalloc(after.count, sizeof *experiment->changes);
    for (size_t i = 0; i < after.count; i++) {
        const Setting *now = &after.items[i], *was = settings_find(&before, now->name);
        if (!was || strcmp(was->value, now->value) != 0)
            experiment->changes[experiment->change_count++] =
                (SettingChange){record_text_keep(journal, now->name), record_text_keep(journal, was ? was->value : ""),
                                record_text_keep(journal, now->value)};
    }
    settings_free(&after);
    settings_free(&before);
    return status;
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
    Experiment mended = {.number = number,
                         .parent = find_parent(store, lost),
                         .commit = lost->commit,
                         .plan_hash = plan_hash,
                         .size = size};
    CommitId parent_commit = mended.parent < 0 ? mended.commit : store_experiment(store, mended.parent)->commit;
    Source parent = {0};
    Buffer message = {0};
    bool failed = repo_read_source(&parent, store->repo, parent_commit.hex, err) < 0 ||
                  repo_read_message(&message, store->repo, mended.commit, err) < 0 ||
                  commits_list_changes(store, &mended, &parent, source, err) < 0 ||
                  write_again(store, &mended, message.data, err) < 0;
    free(mended.changes);
    buffer_free(&message);
    source_free(&parent);
    return failed ? -1 : 0;
}
