#include "records/numbering.h"

#include "base/memory.h"
#include "base/text.h"
#include "records/git.h"
#include "records/layout.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

static void pass_name(int *next, const char *name, const Journal *journal)
{
    int number = experiment_number_in(name);
    if (number >= *next && number < journal->experiment_count + JOURNAL_LONGEST_GAP)
        *next = number + 1;
}

static void pass_folders(int *next, const Journal *journal)
{
    char *path = xformat("%s/" EXPERIMENTS_DIR, journal->dir);
    DIR *folder = opendir(path);
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        pass_name(next, entry->d_name, journal);
    if (folder)
        closedir(folder);
    free(path);
}

static void pass_refs(int *next, Repo *repo, const char *owner, const Journal *journal)
{
    char *glob = xformat(REFS_PREFIX "%s/exp*", owner);
    Words names = repo_list_refs(repo, glob, NULL);
    for (size_t i = 0; i < names.count; i++)
        pass_name(next, strrchr(names.items[i], '/') + 1, journal);
    words_free(&names);
    free(glob);
}

int numbering_next(const Journal *journal, const char *tag)
{
    int next = journal->experiment_count;
    pass_folders(&next, journal);
    Repo *repo = NULL;
    Error outside_git;
    if (repo_open(&repo, ".", &outside_git) < 0)
        return next;
    char *manual = xformat("manual/%s", strrchr(journal->dir, '/') + 1);
    pass_refs(&next, repo, manual, journal);
    if (*tag)
        pass_refs(&next, repo, tag, journal);
    free(manual);
    repo_close(repo);
    return next;
}
