#include "base/store/json_log.h"

#include "base/file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int json_log_read(const char *path, off_t from, JsonLogReader *take, void *context, Error *err)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return errno == ENOENT ? 0 : fail_errno(err, "cannot read %s", path);
    int status = from && fseeko(file, from, SEEK_SET) < 0 ? fail_errno(err, "cannot read %s", path) : 0;
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; status == 0 && !feof(file) && (size = getline(&line, &capacity, file)) > 0;)
        status = take(context, line, (size_t)size, err);
    if (ferror(file))
        status = fail_errno(err, "cannot read %s", path);
    fclose(file);
    free(line);
    return status;
}

int json_log_lock(const char *path, off_t known_bytes, int how, Error *err)
{
    char *folder = path_parent(path);
    bool is_new = known_bytes == 0 && !path_exists(path);
    int fd = -1, status = 0;
    if (!is_new || dir_make(folder, err) == 0)
        fd = lock_open(path, O_RDWR | O_APPEND | (known_bytes ? 0 : O_CREAT), how, err);
    if (fd >= 0 && known_bytes && lseek(fd, 0, SEEK_END) < known_bytes)
        status = fail(err, "%s was cut short while it was in use; run the command again", path);
    else if (fd >= 0 && is_new)
        status = dir_sync(folder, err);
    if (status < 0)
        close(fd);
    free(folder);
    return status < 0 ? -1 : fd;
}

int json_log_append(int fd, const Buffer *line)
{
    off_t size = lseek(fd, 0, SEEK_END);
    char last = '\n';
    if (size > 0 && pread(fd, &last, 1, size - 1) < 0)
        return -1;
    // A line that a crash left unfinished must not swallow this one. A device, such as /dev/null, cannot be synced.
    if ((last == '\n' || fd_write_all(fd, "\n", 1) == 0) && fd_write_all(fd, line->data, line->size) == 0 &&
        (fdatasync(fd) == 0 || errno == EINVAL))
        return 0;
    int cause = errno, status = ftruncate(fd, size) == 0 ? -1 : JSON_LOG_TORN;
    errno = cause;
    return status;
}
