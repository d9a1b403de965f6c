#include "records/tag_refs.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

#define REPLACED_BASE "-replaced" // after expN, in the ref of a baseline that the user changed before it had a score

static char *branch_name(const TagStore *store)
{
    return xformat("refs/heads/autoresearch/%s", store->name);
}

int refs_check_free(TagStore *store, Error *err)
{
    char *branch = branch_name(store), *best = xformat(REFS_PREFIX "%s/best", store->name);
    CommitId commit;
    Error absent;
    int status = 0;
    bool has_branch = repo_resolve(&commit, store->repo, branch, &absent) == 0;
    if (has_branch || repo_resolve(&commit, store->repo, best, &absent) == 0) {
        const char *name = has_branch ? branch + strlen("refs/heads/") : best;
        status = fail(err,
                      "the %s %s exists, and %s/%s has no record of it, so it may be another dataset's or work tree's; "
                      "choose another --tag, with --rev %s to start from there",
                      has_branch ? "branch" : "ref", name, store->journal.dir, JOURNAL_FILE, name);
    }
    free(best);
    free(branch);
    return status;
}

static int set_own_ref(TagStore *store, const char *leaf, CommitId commit, Error *err)
{
    char *name = xformat(REFS_PREFIX "%s/%s", store->name, leaf);
    int status = repo_set_ref(store->repo, name, commit, err);
    free(name);
    return status;
}

int refs_hold(TagStore *store, CommitId commit, Error *err)
{
    char leaf[32];
    snprintf(leaf, sizeof leaf, "pending-%.12s", commit.hex);
    return set_own_ref(store, leaf, commit, err);
}

void refs_release(TagStore *store, const CommitId *commit)
{
    char *glob = xformat(REFS_PREFIX "%s/pending-%.12s*", store->name, commit ? commit->hex : "");
    Words names = repo_list_refs(store->repo, glob, NULL);
    for (size_t i = 0; i < names.count; i++)
        repo_remove_ref(store->repo, names.items[i]);
    words_free(&names);
    free(glob);
}

int refs_keep_former(TagStore *store, const Experiment *experiment, Error *err)
{
    char leaf[48];
    if (experiment->parent >= 0)
        snprintf(leaf, sizeof leaf, "exp%d-on-exp%d", experiment->number, experiment->parent);
    else
        snprintf(leaf, sizeof leaf, "exp%d" REPLACED_BASE, experiment->number);
    return set_own_ref(store, leaf, experiment->commit, err);
}

// The ref expN moves only from a commit that this experiment had before, and that another ref of its own now holds.
int refs_set_experiment(TagStore *store, const Experiment *experiment, Error *err)
{
    char *name = xformat(REFS_PREFIX "%s/exp%d", store->name, experiment->number);
    CommitId current = {0};
    Words holders = {0};
    if (repo_resolve(&current, store->repo, name, err) == 0 && strcmp(current.hex, experiment->commit.hex) != 0) {
        char *glob = xformat("%s-[or]*", name); // -on-expM or REPLACED_BASE
        holders = repo_list_refs(store->repo, glob, &current);
        free(glob);
    }
    int status = holders.count ? repo_move_ref(store->repo, name, current, experiment->commit, err)
                               : repo_set_ref(store->repo, name, experiment->commit, err);
    words_free(&holders);
    free(name);
    return status;
}

// The journal may have forgotten it, if the baseline was changed or lines were lost; its ref then speaks for it.
static bool is_own_commit(TagStore *store, CommitId commit)
{
    const Tag *tag = store_tag(store);
    bool own = strcmp(tag->base.hex, commit.hex) == 0;
    for (int i = 0; i < tag->experiment_count && !own; i++)
        own = strcmp(store_experiment(store, tag->experiments[i])->commit.hex, commit.hex) == 0;
    char *glob = xformat(REFS_PREFIX "%s/exp*", store->name);
    Words names = own ? (Words){0} : repo_list_refs(store->repo, glob, &commit);
    for (size_t i = 0; i < names.count && !own; i++) {
        const char *leaf = strrchr(names.items[i], '/') + 1;
        own = strstr(leaf, REPLACED_BASE) || repo_descends_from(store->repo, commit, tag->base);
    }
    words_free(&names);
    free(glob);
    return own;
}

// Moving a ref that the user has checked out or committed to, or that another run has made, would change their work.
static int follow_best(TagStore *store, const char *name, Error *err)
{
    const Tag *tag = store_tag(store);
    CommitId target = tag->best >= 0 ? store_experiment(store, tag->best)->commit : tag->base, current = {0};
    bool exists = repo_resolve(&current, store->repo, name, err) == 0;
    if (strcmp(current.hex, target.hex) == 0)
        return 0;
    const char *obstacle = !exists                                   ? NULL
                           : !is_own_commit(store, current)          ? "has commits of yours or of another run"
                           : repo_has_checked_out(store->repo, name) ? "is checked out"
                                                                     : NULL;
    if (!obstacle)
        return repo_move_ref(store->repo, name, current, target, err);
    activity_say(&store->activity, "%s %s, so it stays where it is; the best is the commit %.12s", name, obstacle,
                 target.hex);
    return 0;
}

int refs_move_branch(TagStore *store, Error *err)
{
    char *branch = branch_name(store), *best = xformat(REFS_PREFIX "%s/best", store->name);
    int status = follow_best(store, best, err) < 0 ? -1 : follow_best(store, branch, err);
    free(best);
    free(branch);
    return status;
}

bool refs_branch_is_at_best(TagStore *store)
{
    char *branch = branch_name(store);
    CommitId commit = {0};
    Error absent;
    repo_resolve(&commit, store->repo, branch, &absent);
    free(branch);
    return strcmp(commit.hex, store_experiment(store, store_tag(store)->best)->commit.hex) == 0;
}
