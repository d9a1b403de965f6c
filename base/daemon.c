#include "base/daemon.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static int wait_for_detach(int from_child, pid_t child)
{
    char detached;
    int how = 0;
    if (TEMP_FAILURE_RETRY(read(from_child, &detached, 1)) == 1)
        return 0;
    return waitpid(child, &how, 0) == child && WIFEXITED(how) ? WEXITSTATUS(how) : 1;
}

bool daemon_fork(int *handle, int *status, Error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) {
        *status = fail_errno(err, "cannot go into the background");
        return false;
    }
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        close(ends[0]);
        *handle = ends[1];
        return true;
    }
    if (child < 0)
        *status = fail_errno(err, "cannot go into the background");
    close(ends[1]);
    if (child > 0)
        *status = wait_for_detach(ends[0], child);
    close(ends[0]);
    return false;
}

void daemon_detach(int handle)
{
    fflush(NULL);
    setsid();
    int null = open("/dev/null", O_RDWR);
    for (int fd = 0; null >= 0 && fd <= STDERR_FILENO; fd++)
        dup2(null, fd);
    if (null > STDERR_FILENO)
        close(null);
    fd_write_all(handle, "", 1);
    close(handle);
}
