#include "agent/jobs/lifeline.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

// The same in every container of a machine, as its locks are. It is what the file holds.
typedef struct {
    char text[36];
} BootId;

static BootId boot_id(void)
{
    BootId id = {0};
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        id = read(fd, &id, sizeof id) == sizeof id ? id : (BootId){0};
        close(fd);
    }
    return id;
}

int lifeline_hold(const char *path, Error *err)
{
    BootId id = boot_id();
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    // Where the file system has no locks, the file stays empty and so is not watched.
    if (fd >= 0 && (flock(fd, LOCK_EX) < 0 || write(fd, &id, sizeof id) == sizeof id))
        return fd;
    error_set_errno(err, "cannot write %s", path);
    if (fd >= 0)
        close(fd);
    return -1;
}

static void *watch(void *fd)
{
    int status;
    while ((status = flock((int)(intptr_t)fd, LOCK_SH)) < 0 && errno == EINTR)
        continue;
    if (status == 0)
        kill(getpid(), SIGKILL);
    return NULL;
}

int lifeline_watch(const char *path, Error *err)
{
    BootId own = boot_id(), holder;
    int fd = open(path, O_RDONLY | O_CLOEXEC), code = 0;
    if (fd < 0)
        return fail_errno(err, "cannot open %s", path);
    pthread_t thread;
    if (read(fd, &holder, sizeof holder) == sizeof holder && memcmp(&own, &holder, sizeof own) == 0 &&
        (code = pthread_create(&thread, NULL, watch, (void *)(intptr_t)fd)) == 0) {
        pthread_detach(thread);
        return 0;
    }
    close(fd);
    return code == 0 ? 0 : fail(err, "cannot start a thread: %s", strerror(code));
}
