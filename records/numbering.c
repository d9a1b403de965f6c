#include "records/numbering.h"

#include "base/memory.h"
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

static void pass_refs(int *next, Repo *repo, const char *folder, const char *owner, const Journal *journal)
{
    char *glob = xformat(REFS_PREFIX "%s%s/exp*", folder, owner);
    Words names = repo_list_refs(repo, glob, NULL);
    for (size_t i = 0; i < names.count; i++)
        pass_name(next, strrchr(names.items[i], '/') + 1, journal);
    words_free(&names);
    free(glob);
}

int numbering_next(const Journal *journal, Repo *repo, const char *tag)
{
    int next = journal->experiment_count;
    pass_folders(&next, journal);
    if (repo)
        pass_refs(&next, repo, "manual/", strrchr(journal->dir, '/') + 1, journal);
    if (repo && *tag)
        pass_refs(&next, repo, "", tag, journal);
    return next;
}
