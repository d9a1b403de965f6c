#include "prepare/hub/lock.h"

#include "base/progress.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static bool still_has_name(int fd, const char *path)
{
    struct stat opened, named;
    return fstat(fd, &opened) == 0 && stat(path, &named) == 0 && opened.st_ino == named.st_ino;
}

int open_locked(const char *path, Error *err)
{
    for (;;) {
        int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
        if (fd < 0)
            return fail_errno(err, "cannot write %s", path);
        // Any other failure means a file system without locks, on which a lone process still works.
        if (flock(fd, LOCK_EX | LOCK_NB) == 0 ? still_has_name(fd, path) : errno != EWOULDBLOCK)
            return fd;
        progress_note("waiting for another autoresearch, which holds %s", path);
        if (flock(fd, LOCK_EX) < 0) {
            error_set_errno(err, "cannot lock %s", path);
            close(fd);
            return -1;
        }
        if (still_has_name(fd, path))
            return fd;
        close(fd);
    }
}
