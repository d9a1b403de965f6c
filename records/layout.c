#include "records/layout.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/store/lock.h"
#include "base/text.h"
#include "data/dataset.h"
#include "plan/source.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LOCK_FILE "lock"

// A relative path is short in messages, and holds nothing that a glob or a trainer's command could trip over.
char *lab_path(const char *name)
{
    char *root = source_lab_root(), *lab = root ? realpath(root, NULL) : NULL, *here = realpath(".", NULL);
    Buffer path = {0};
    if (lab && here && strcmp(lab, here) != 0) {
        for (const char *at = here + strlen(lab) - 1; *at; at++)
            buffer_puts(&path, *at == '/' ? "../" : "");
    }
    if (path.size && strcmp(name, ".") == 0)
        buffer_resize(&path, path.size - 1);
    else
        buffer_puts(&path, name);
    free(here);
    free(lab);
    free(root);
    return buffer_take(&path);
}

int results_dir_of(char **out, const char *dataset, Error *err)
{
    char *folder = NULL;
    if (dataset_folder_name(&folder, dataset, err) < 0)
        return -1;
    char *results = lab_path(RESULTS_DIR);
    *out = xformat("%s/%s", results, folder);
    free(results);
    free(folder);
    return 0;
}

int dataset_dir_make(const char *dir, Error *err)
{
    static const char everything[] = "*\n";
    char *parent = path_parent(dir), *ignore = xformat("%s/.gitignore", parent);
    int status = dir_make(dir, err);
    if (status == 0 && !path_exists(ignore))
        status = file_replace(ignore, everything, strlen(everything), 0644, err);
    free(ignore);
    free(parent);
    return status;
}

char *experiment_path(const char *dir, int number, const char *file)
{
    return xformat("%s/" EXPERIMENTS_DIR "/exp%d%s%s", dir, number, file ? "/" : "", file ? file : "");
}

int experiment_number_in(const char *name)
{
    if (!text_starts_with(name, "exp") || !isdigit((unsigned char)name[3]))
        return -1;
    long number = strtol(name + 3, NULL, 10);
    return number < INT_MAX ? (int)number : -1;
}

char *tag_path(const char *dir, const char *tag, const char *file)
{
    return xformat("%s/tags/%s%s%s", dir, tag, file ? "/" : "", file ? file : "");
}

int path_move_aside(const char *path, const char *stem, const char *ending, Error *err)
{
    char *name = NULL;
    for (int copy = 1; !name || path_exists(name); copy++) {
        free(name);
        name = xformat("%s%d%s", stem, copy, ending);
    }
    int status = rename(path, name) < 0 ? fail_errno(err, "cannot move %s", path) : 0;
    free(name);
    return status;
}

int tag_check_name(const char *tag, Error *err)
{
    enum { LONGEST = 128 };
    bool good = isalnum((unsigned char)tag[0]) && strlen(tag) <= LONGEST && !strstr(tag, "..") &&
                !text_ends_with(tag, ".") && !text_ends_with(tag, ".lock");
    for (const char *at = tag; good && *at; at++)
        good = isalnum((unsigned char)*at) || strchr("._-+", *at);
    if (!good)
        return fail(
            err,
            "the tag '%.200s' cannot name a branch: use up to %d letters, digits, '.', '_', '+' and '-', starting "
            "with a letter or digit, as in mar5",
            tag, LONGEST);
    if (strcmp(tag, "manual") == 0)
        return fail(err, "the tag 'manual' is taken by the runs of `autoresearch train`; choose another");
    return 0;
}

// A POSIX lock: children do not inherit it, it names its holder, and it works over NFS.
static int lock_or_name_holder(int fd, const char *tag, Error *err)
{
    enum { TRIES = 10 }; // a run that was killed a moment ago may not have let go yet
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    for (int i = 0; i < TRIES; i++) {
        if (fcntl(fd, F_SETLK, &lock) == 0)
            return 0;
        if (errno != EACCES && errno != EAGAIN)
            return fail_errno(err, "cannot lock the tag %s", tag);
        clock_sleep(0.05);
    }
    fcntl(fd, F_GETLK, &lock);
    return fail(err, "the tag %s is already running (pid %d); choose another --tag, or end it with `autoresearch stop`",
                tag, (int)lock.l_pid);
}

int tag_claim(const char *dir, const char *tag, Error *err)
{
    char *folder = tag_path(dir, tag, NULL), *path = tag_path(dir, tag, LOCK_FILE);
    int fd = -1;
    if (dataset_dir_make(dir, err) == 0 && dir_make(folder, err) == 0) {
        fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
        if (fd < 0)
            error_set_errno(err, "cannot open %s", path);
    }
    if (fd >= 0 && lock_or_name_holder(fd, tag, err) < 0) {
        close(fd);
        fd = -1;
    }
    free(path);
    free(folder);
    return fd;
}

int tag_take_turn(const char *dir, const char *tag, int how, Error *err)
{
    char *folder = tag_path(dir, tag, NULL), *path = tag_path(dir, tag, "turn");
    int fd =
        dataset_dir_make(dir, err) < 0 || dir_make(folder, err) < 0 ? -1 : lock_open(path, O_RDWR | O_CREAT, how, err);
    free(path);
    free(folder);
    return fd;
}

bool tag_is_running(pid_t *pid, const char *dir, const char *tag)
{
    char *path = tag_path(dir, tag, LOCK_FILE);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    free(path);
    if (fd < 0)
        return false;
    struct flock lock = {.l_type = F_RDLCK, .l_whence = SEEK_SET};
    bool held = fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
    close(fd);
    if (held && pid)
        *pid = lock.l_pid > 0 ? lock.l_pid : 0;
    return held;
}
