// The lab's repository, through libgit2. Only objects and autoresearch's own refs are written: never the index, the
// working tree or HEAD. One thread uses a Repo at a time.
#pragma once

#include "records/auto_values.h"
#include "records/journal.h"

typedef struct Repo Repo;

// Opens the repository that holds the lab `dir`, which may be a folder within it; "." is the lab that the current
// folder is in. Release *out with repo_close.
int repo_open(Repo **out, const char *dir, Error *err);
void repo_close(Repo *repo);
// Where its objects and refs are. Valid until the next call on the Repo.
const char *repo_folder(const Repo *repo);

// `rev` is a branch, a commit or anything else that git takes for one.
int repo_resolve(CommitId *out, Repo *repo, const char *rev, Error *err);
// The source as it was trained: a commit of a run gives each AUTO its value. Release *out with source_free.
int repo_read_source(Source *out, Repo *repo, const char *rev, Error *err);
// The same, for a caller with no Repo.
int source_load_rev(Source *out, const char *dir, const char *rev, Error *err);
// Also as it is written.
int repo_read_forms(SourceForms *out, Repo *repo, const char *rev, Error *err);
int repo_read_message(Buffer *out, Repo *repo, CommitId id, Error *err);
bool repo_descends_from(Repo *repo, CommitId commit, CommitId ancestor);

// Writes a commit that is `parent` with this source. An empty `parent` starts a history. Give it a ref before writing
// another: `git gc` may remove it until then, and it is written again if need be.
int repo_commit(CommitId *out, Repo *repo, CommitId parent, const Source *source, const char *message, Error *err);
// Appends the patch from a commit's parent to it.
int repo_diff(Buffer *out, Repo *repo, CommitId commit, Error *err);

// Refs are given by their full names.
// Makes a ref. One that holds another commit is never replaced: this one then goes under NAME-COMMIT.
int repo_set_ref(Repo *repo, const char *name, CommitId commit, Error *err);
// Fails unless the ref is still at `from`, or is still absent if `from` is empty.
int repo_move_ref(Repo *repo, const char *name, CommitId from, CommitId to, Error *err);
bool repo_has_ref(Repo *repo, const char *name);
// It cannot fail: a ref that stays does no harm.
void repo_remove_ref(Repo *repo, const char *name);
// The names that match, of all refs or of those that point at *commit. Release the result with words_free.
Words repo_list_refs(Repo *repo, const char *glob, const CommitId *commit);
// True if this work tree or another has that branch checked out.
bool repo_has_checked_out(Repo *repo, const char *name);
