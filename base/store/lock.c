#include "base/store/lock.h"

#include "base/progress.h"

#include <errno.h>
#include <stdbool.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static bool still_has_name(int fd, const char *path)
{
    struct stat opened, named;
    return fstat(fd, &opened) == 0 && stat(path, &named) == 0 && opened.st_ino == named.st_ino;
}

static int take(int fd, const char *path, int how)
{
    if (flock(fd, LOCK_EX | LOCK_NB) == 0)
        return 0;
    if (errno != EWOULDBLOCK)
        return how & LOCK_REQUIRED ? -1 : 0;
    if (how & LOCK_AT_ONCE)
        return -1;
    if (how & LOCK_ANNOUNCED)
        progress_note("waiting for another autoresearch, which holds %s", path);
    return (int)TEMP_FAILURE_RETRY(flock(fd, LOCK_EX));
}

int lock_open(const char *path, int open_flags, int how, Error *err)
{
    for (;;) {
        int fd = open(path, open_flags | O_CLOEXEC, 0666);
        if (fd < 0)
            return fail_errno(err, "cannot %s %s", open_flags & O_CREAT ? "write" : "open", path);
        if (take(fd, path, how) < 0) {
            int cause = errno;
            error_set_errno(err, "cannot lock %s", path);
            close(fd);
            errno = cause;
            return -1;
        }
        if (still_has_name(fd, path))
            return fd;
        close(fd);
    }
}
