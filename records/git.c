#include "records/git.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "records/layout.h"

#include <git2.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define AUTHOR_EMAIL "autoresearch@localhost"

// `git gc` moves objects, removes empty folders and holds locks, each for an instant, so what fails is tried again.
enum { TRIES = 40, READ_TRIES = 4 };
static const double PAUSE_SECONDS = 0.05;

// All that it takes to write a commit again, under the same id.
typedef struct {
    CommitId id, parent;
    Source source;
    char *message;
    git_signature *author;
} CommitRecipe;

struct Repo {
    git_repository *git;
    char *paths[2]; // of config.h and model.c, from the top of the repository
    CommitRecipe latest;
};

static void recipe_free(CommitRecipe *recipe)
{
    source_free(&recipe->source);
    free(recipe->message);
    git_signature_free(recipe->author);
    *recipe = (CommitRecipe){0};
}

static int fail_git(Error *err, const char *action, const char *name)
{
    const git_error *last = git_error_last();
    return fail(err, "cannot %s %s: %s", action, name, last ? last->message : "git gave no reason");
}

static CommitId commit_id(const git_oid *oid)
{
    CommitId id;
    git_oid_tostr(id.hex, sizeof id.hex, oid);
    return id;
}

// The path of one of the lab's files from the top of the work tree.
static char *path_in_tree(git_repository *git, const char *dir, const char *file)
{
    const char *work_tree = git_repository_workdir(git);
    char *top = work_tree ? realpath(work_tree, NULL) : NULL, *lab = realpath(dir, NULL);
    bool within = top && lab && text_starts_with(lab, top) && lab[strlen(top)] == '/';
    char *path = within ? xformat("%s/%s", lab + strlen(top) + 1, file) : xstrdup(file);
    free(top);
    free(lab);
    return path;
}

static int fail_to_open(Error *err, int code, const char *dir)
{
    if (code == GIT_ENOTFOUND)
        return fail(err, "this folder is in no git repository; `autoresearch init` makes a lab here");
    fail_git(err, "open the git repository of", dir);
    const char *remedy = strcasestr(err->message, "refstorage") ? "run `git refs migrate --ref-format=files`, or "
                         : strcasestr(err->message, "relativeworktrees")
                             ? "run `git worktree repair --no-relative-paths`, then `git config --unset "
                               "extensions.relativeWorktrees` and set worktree.useRelativePaths to false, or "
                             : "";
    if (*remedy || strstr(err->message, "unsupported"))
        error_set(err,
                  "%s. This libgit2 cannot read such a repository: %smake a lab outside it with "
                  "`autoresearch init DIR`",
                  err->message, remedy);
    return -1;
}

int repo_open(Repo **out, const char *dir, Error *err)
{
    git_libgit2_init();
    // The journal names commits, so they must reach the disk first. A cache would only grow through the night.
    git_libgit2_opts(GIT_OPT_ENABLE_FSYNC_GITDIR, 1);
    git_libgit2_opts(GIT_OPT_ENABLE_CACHING, 0);
    git_repository *git = NULL;
    char *lab = strcmp(dir, ".") == 0 ? lab_path(".") : xstrdup(dir);
    int code = git_repository_open_ext(&git, lab, 0, NULL);
    if (code < 0) {
        fail_to_open(err, code, lab);
        git_libgit2_shutdown();
    } else {
        *out = xcalloc(1, sizeof **out);
        (*out)->git = git;
        (*out)->paths[0] = path_in_tree(git, lab, SOURCE_CONFIG_PATH);
        (*out)->paths[1] = path_in_tree(git, lab, SOURCE_MODEL_PATH);
    }
    free(lab);
    return code < 0 ? -1 : 0;
}

void repo_close(Repo *repo)
{
    if (!repo)
        return;
    recipe_free(&repo->latest);
    git_repository_free(repo->git);
    git_libgit2_shutdown();
    free(repo->paths[0]);
    free(repo->paths[1]);
    free(repo);
}

const char *repo_folder(const Repo *repo)
{
    return git_repository_commondir(repo->git);
}

// So that a pack which has been removed is no longer read through its old descriptor.
static void reopen(Repo *repo)
{
    git_repository *fresh = NULL;
    if (git_repository_open(&fresh, git_repository_path(repo->git)) == 0) {
        git_repository_free(repo->git);
        repo->git = fresh;
    }
}

// Returns false once the tries are used up.
static bool try_again(Repo *repo, int *tries, int most)
{
    if (++*tries >= most)
        return false;
    clock_sleep(PAUSE_SECONDS * (*tries > 1));
    reopen(repo);
    return true;
}

static int find_commit(git_commit **out, Repo *repo, const char *rev, Error *err)
{
    git_object *named = NULL;
    int status = 0;
    if (git_revparse_single(&named, repo->git, rev) < 0 ||
        git_object_peel((git_object **)out, named, GIT_OBJECT_COMMIT) < 0)
        status = fail_git(err, "find the commit", rev);
    git_object_free(named);
    return status;
}

int repo_resolve(CommitId *out, Repo *repo, const char *rev, Error *err)
{
    git_commit *commit = NULL;
    for (int tries = 0; find_commit(&commit, repo, rev, err) < 0;) {
        if (!try_again(repo, &tries, 2)) // a ref is often absent for good reason
            return -1;
    }
    *out = commit_id(git_commit_id(commit));
    git_commit_free(commit);
    return 0;
}

static int read_text(char **out, const git_tree *tree, const char *path, Error *err)
{
    git_blob *blob = NULL;
    if (git_object_lookup_bypath((git_object **)&blob, (const git_object *)tree, path, GIT_OBJECT_BLOB) < 0)
        return fail_git(err, "read", path);
    size_t size = (size_t)git_blob_rawsize(blob);
    int status = 0;
    if (size > SOURCE_MAX_BYTES) {
        status = fail(err, "%s is larger than the limit of %d bytes", path, SOURCE_MAX_BYTES);
    } else if (source_decode(out, git_blob_rawcontent(blob), size, err) < 0) {
        status = fail_within(err, "%s", path);
    }
    git_blob_free(blob);
    return status;
}

static int read_forms(SourceForms *out, Repo *repo, const char *rev, Error *err)
{
    git_commit *commit = NULL;
    if (find_commit(&commit, repo, rev, err) < 0)
        return -1;
    git_tree *tree = NULL;
    SourceForms forms = {0};
    int status = git_commit_tree(&tree, commit) < 0 ? fail_git(err, "read", "its tree") : 0;
    if (status == 0 && (read_text(&forms.written.config, tree, repo->paths[0], err) < 0 ||
                        read_text(&forms.written.model, tree, repo->paths[1], err) < 0))
        status = -1;
    if (status == 0)
        forms.resolved = source_copy(&forms.written);
    // A commit that the user has amended or picked keeps the message, but may have another config.h.
    if (status == 0 && strcmp(git_commit_committer(commit)->email, AUTHOR_EMAIL) == 0)
        status = auto_values_apply(&forms.resolved, git_commit_message(commit), err);
    if (status < 0)
        source_forms_free(&forms);
    else
        *out = forms;
    git_tree_free(tree);
    git_commit_free(commit);
    return status < 0 ? fail_within(err, "commit %s", rev) : 0;
}

int repo_read_forms(SourceForms *out, Repo *repo, const char *rev, Error *err)
{
    for (int tries = 0; read_forms(out, repo, rev, err) < 0;) {
        if (!try_again(repo, &tries, READ_TRIES))
            return -1;
    }
    return 0;
}

int repo_read_source(Source *out, Repo *repo, const char *rev, Error *err)
{
    SourceForms forms;
    if (repo_read_forms(&forms, repo, rev, err) < 0)
        return -1;
    *out = forms.resolved;
    source_free(&forms.written);
    return 0;
}

int repo_read_message(Buffer *out, Repo *repo, CommitId id, Error *err)
{
    git_commit *commit = NULL;
    for (int tries = 0; find_commit(&commit, repo, id.hex, err) < 0;) {
        if (!try_again(repo, &tries, READ_TRIES))
            return -1;
    }
    buffer_puts(out, git_commit_message(commit));
    git_commit_free(commit);
    return 0;
}

bool repo_descends_from(Repo *repo, CommitId commit, CommitId ancestor)
{
    git_oid later, earlier;
    return git_oid_fromstr(&later, commit.hex) == 0 && git_oid_fromstr(&earlier, ancestor.hex) == 0 &&
           git_graph_descendant_of(repo->git, &later, &earlier) == 1;
}

int source_load_rev(Source *out, const char *dir, const char *rev, Error *err)
{
    Repo *repo = NULL;
    int status = repo_open(&repo, dir, err) < 0 ? -1 : repo_read_source(out, repo, rev, err);
    repo_close(repo);
    return status;
}

// The parent's tree, or an empty one, with the source put in. The index used is one of our own, in memory.
static int write_tree(git_oid *out, Repo *repo, const git_commit *parent, const Source *source)
{
    const char *texts[] = {source->config, source->model};
    git_index *index = NULL;
    git_tree *old = NULL;
    bool good = git_index_new(&index) == 0 &&
                (!parent || (git_commit_tree(&old, parent) == 0 && git_index_read_tree(index, old) == 0));
    for (size_t i = 0; i < COUNT_OF(texts) && good; i++) {
        git_index_entry entry = {.path = repo->paths[i], .mode = GIT_FILEMODE_BLOB};
        good = git_blob_create_from_buffer(&entry.id, repo->git, texts[i], strlen(texts[i])) == 0 &&
               git_index_add(index, &entry) == 0;
    }
    good = good && git_index_write_tree_to(out, index, repo->git) == 0;
    git_tree_free(old);
    git_index_free(index);
    return good ? 0 : -1;
}

static int write_commit(Repo *repo, CommitRecipe *recipe, Error *err)
{
    git_commit *parent = NULL;
    if (recipe->parent.hex[0] && find_commit(&parent, repo, recipe->parent.hex, err) < 0)
        return -1;
    git_oid tree_oid, oid;
    git_tree *tree = NULL;
    int status = 0;
    if (write_tree(&tree_oid, repo, parent, &recipe->source) < 0 || git_tree_lookup(&tree, repo->git, &tree_oid) < 0 ||
        git_commit_create_v(&oid, repo->git, NULL, recipe->author, recipe->author, NULL, recipe->message, tree,
                            parent ? 1 : 0, parent) < 0)
        status = fail_git(err, "write a commit to", git_repository_path(repo->git));
    else
        recipe->id = commit_id(&oid);
    git_tree_free(tree);
    git_commit_free(parent);
    return status;
}

int repo_commit(CommitId *out, Repo *repo, CommitId parent, const Source *source, const char *message, Error *err)
{
    CommitRecipe *recipe = &repo->latest;
    recipe_free(recipe);
    *recipe = (CommitRecipe){.parent = parent, .source = source_copy(source), .message = xstrdup(message)};
    if (git_signature_now(&recipe->author, "autoresearch", AUTHOR_EMAIL) < 0)
        return fail_git(err, "sign a commit to", git_repository_path(repo->git));
    for (int tries = 0; write_commit(repo, recipe, err) < 0;) {
        if (!try_again(repo, &tries, TRIES))
            return -1;
    }
    *out = recipe->id;
    return 0;
}

static int write_diff(Buffer *out, Repo *repo, CommitId commit_id, Error *err)
{
    git_commit *commit = NULL, *parent = NULL;
    if (find_commit(&commit, repo, commit_id.hex, err) < 0)
        return -1;
    git_tree *before = NULL, *after = NULL;
    git_diff *diff = NULL;
    git_buf patch = {0};
    int status = 0;
    if ((git_commit_parentcount(commit) > 0 &&
         (git_commit_parent(&parent, commit, 0) < 0 || git_commit_tree(&before, parent) < 0)) ||
        git_commit_tree(&after, commit) < 0 || git_diff_tree_to_tree(&diff, repo->git, before, after, NULL) < 0 ||
        git_diff_to_buf(&patch, diff, GIT_DIFF_FORMAT_PATCH) < 0)
        status = fail_git(err, "make the diff of", commit_id.hex);
    else
        buffer_append(out, patch.ptr, patch.size);
    git_buf_dispose(&patch);
    git_diff_free(diff);
    git_tree_free(before);
    git_tree_free(after);
    git_commit_free(parent);
    git_commit_free(commit);
    return status;
}

int repo_diff(Buffer *out, Repo *repo, CommitId commit, Error *err)
{
    for (int tries = 0; write_diff(out, repo, commit, err) < 0;) {
        if (!try_again(repo, &tries, READ_TRIES))
            return -1;
        if (strcmp(commit.hex, repo->latest.id.hex) == 0)
            write_commit(repo, &repo->latest, err);
    }
    return 0;
}

static int write_pack(Repo *repo, const CommitRecipe *recipe, Error *err)
{
    git_packbuilder *pack = NULL;
    git_revwalk *walk = NULL;
    git_oid oid, parent;
    bool good = git_packbuilder_new(&pack, repo->git) == 0 && git_revwalk_new(&walk, repo->git) == 0 &&
                git_oid_fromstr(&oid, recipe->id.hex) == 0 && git_revwalk_push(walk, &oid) == 0 &&
                (!recipe->parent.hex[0] ||
                 (git_oid_fromstr(&parent, recipe->parent.hex) == 0 && git_revwalk_hide(walk, &parent) == 0)) &&
                git_packbuilder_insert_walk(pack, walk) == 0 && git_packbuilder_write(pack, NULL, 0, NULL, NULL) == 0;
    int status = good ? 0 : fail_git(err, "pack the commit", recipe->id.hex);
    git_revwalk_free(walk);
    git_packbuilder_free(pack);
    return status;
}

// A `git gc --prune=now` that began before a new commit had its ref may still remove its loose objects, but will not
// touch a pack that is made after. Any gc that begins later sees the ref. It may take the index of a pack that is half
// in place for garbage, so the result is read back.
static int secure_latest(Repo *repo, Error *err)
{
    char *lock = xformat("%sgc.pid", repo_folder(repo));
    bool collecting = path_exists(lock);
    free(lock);
    if (collecting && write_pack(repo, &repo->latest, err) < 0)
        return -1;
    reopen(repo);
    SourceForms forms = {0};
    int status = read_forms(&forms, repo, repo->latest.id.hex, err);
    source_forms_free(&forms);
    return status;
}

// Empty if there is no such ref.
static CommitId ref_target(Repo *repo, const char *name)
{
    git_oid oid;
    return git_reference_name_to_id(&oid, repo->git, name) == 0 ? commit_id(&oid) : (CommitId){0};
}

// Returns libgit2's code. A ref that is at `to` already is fine.
static int swap_ref(Repo *repo, const char *name, CommitId from, CommitId to, Error *err)
{
    git_oid was = {0}, oid;
    git_reference *ref = NULL;
    int code = (from.hex[0] && git_oid_fromstr(&was, from.hex) < 0) ? GIT_ERROR : git_oid_fromstr(&oid, to.hex);
    if (code == 0 && strcmp(ref_target(repo, name).hex, to.hex) != 0)
        code = git_reference_create_matching(&ref, repo->git, name, &oid, true, &was, "autoresearch");
    if (code < 0)
        fail_git(err, "write", name);
    git_reference_free(ref);
    return code;
}

// A lock that stays was left by a run that was killed.
static void break_lock(const Repo *repo, const char *name)
{
    char *lock = xformat("%s%s.lock", repo_folder(repo), name);
    unlink(lock);
    free(lock);
}

// Returns GIT_EMODIFIED if the ref is not at `from`.
static int write_ref(Repo *repo, const char *name, CommitId from, CommitId to, Error *err)
{
    bool is_latest = strcmp(to.hex, repo->latest.id.hex) == 0;
    for (int tries = 0;;) {
        int code = swap_ref(repo, name, from, to, err);
        if (code == 0 && is_latest)
            code = secure_latest(repo, err);
        if (code == 0 || code == GIT_EMODIFIED || !try_again(repo, &tries, TRIES))
            return code;
        if (is_latest)
            write_commit(repo, &repo->latest, err);
        if (code == GIT_ELOCKED && tries == TRIES - 2)
            break_lock(repo, name);
    }
}

int repo_set_ref(Repo *repo, const char *name, CommitId commit, Error *err)
{
    int code = write_ref(repo, name, (CommitId){0}, commit, err);
    if (code == GIT_EMODIFIED) {
        char *other = xformat("%s-%.12s", name, commit.hex);
        code = write_ref(repo, other, (CommitId){0}, commit, err);
        free(other);
    }
    return code < 0 ? -1 : 0;
}

int repo_move_ref(Repo *repo, const char *name, CommitId from, CommitId to, Error *err)
{
    return write_ref(repo, name, from, to, err) < 0 ? -1 : 0;
}

bool repo_has_ref(Repo *repo, const char *name)
{
    return ref_target(repo, name).hex[0];
}

void repo_remove_ref(Repo *repo, const char *name)
{
    for (int tries = 0; git_reference_remove(repo->git, name) == GIT_ELOCKED && try_again(repo, &tries, READ_TRIES);) {
        if (tries == READ_TRIES - 1)
            break_lock(repo, name);
    }
}

Words repo_list_refs(Repo *repo, const char *glob, const CommitId *commit)
{
    Words names = {0};
    for (int tries = 0, code = 0; code != GIT_ITEROVER && (code == 0 || try_again(repo, &tries, READ_TRIES));) {
        git_reference_iterator *refs = NULL;
        const char *name = NULL;
        words_free(&names);
        code = git_reference_iterator_glob_new(&refs, repo->git, glob);
        while (code == 0 && (code = git_reference_next_name(&name, refs)) == 0) {
            if (!commit || strcmp(ref_target(repo, name).hex, commit->hex) == 0)
                words_add(&names, name);
        }
        git_reference_iterator_free(refs);
    }
    return names;
}

bool repo_has_checked_out(Repo *repo, const char *name)
{
    git_reference *branch = NULL;
    bool checked_out = git_reference_lookup(&branch, repo->git, name) == 0 && git_branch_is_checked_out(branch) == 1;
    git_reference_free(branch);
    return checked_out;
}
