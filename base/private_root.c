#include "base/private_root.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

// The new root is put together over a folder that every system has, and that holds nothing a child may be shown.
#define SITE "/proc"

// The child takes the steps kind by kind, so all that is created is created before any real folder is in the way.
typedef enum { MAKE_FOLDER, MAKE_FILE, MAKE_LINK, BIND, READ_ONLY, NO_PROGRAMS, STEP_KINDS } StepKind;

typedef struct {
    StepKind kind;
    char *source; // a real path outside
    char *target; // under SITE
} Step;

struct PrivateRoot {
    Step *steps;
    size_t count;
    char uid_map[32], gid_map[32];
};

static bool add_step(PrivateRoot *root, StepKind kind, const char *source, const char *place)
{
    for (size_t i = 0; i < root->count; i++)
        if (root->steps[i].kind == kind && strcmp(root->steps[i].target + strlen(SITE), place) == 0)
            return false;
    root->steps = xrealloc(root->steps, root->count + 1, sizeof *root->steps);
    root->steps[root->count++] = (Step){kind, xstrdup(source), xformat(SITE "%s", place)};
    return true;
}

static void add_parents(PrivateRoot *root, const char *path)
{
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        char *folder = xformat("%.*s", (int)(slash - path), path);
        add_step(root, MAKE_FOLDER, folder, folder);
        free(folder);
    }
}

// A path whose last name is a link, as /lib often is, is a link inside too.
static void add_link(PrivateRoot *root, const char *path, const char *real)
{
    struct stat info;
    char *parent = path_parent(path), *real_parent = realpath(parent, NULL);
    if (real_parent && lstat(path, &info) == 0 && S_ISLNK(info.st_mode)) {
        char *place = xformat("%s/%s", real_parent[1] ? real_parent : "", basename(path));
        add_parents(root, place);
        add_step(root, MAKE_LINK, real, place);
        free(place);
    }
    free(real_parent);
    free(parent);
}

// In the table of mounts, a blank or a backslash in a path is a backslash and three octal digits.
static void unescape(char *path)
{
    char *to = path;
    for (const char *at = path; *at; at++) {
        bool escaped = *at == '\\' && strspn(at + 1, "01234567") >= 3;
        *to++ = (char)(escaped ? (at[1] - '0') * 64 + (at[2] - '0') * 8 + (at[3] - '0') : *at);
        at += escaped ? 3 : 0;
    }
    *to = '\0';
}

// Each mount is made read-only by itself, and a GPU container has the driver's files mounted one by one in /usr/lib.
// getmntent will not do, since gVisor writes blanks as they are in /proc/self/mounts.
static int add_inner_mounts(PrivateRoot *root, Error *err)
{
    Buffer table = {0};
    if (file_read(&table, "/proc/self/mountinfo", 64 << 20, err) < 0) {
        buffer_free(&table);
        return -1;
    }
    size_t count = root->count;
    for (char *rest = table.data, *line; (line = strsep(&rest, "\n"));) {
        char *place = NULL;
        for (int field = 0; field < 5; field++)
            place = strsep(&line, " ");
        if (place)
            unescape(place);
        for (size_t i = 0; place && i < count; i++) {
            const char *folder = root->steps[i].source;
            if (root->steps[i].kind == READ_ONLY && text_starts_with(place, folder) && place[strlen(folder)] == '/')
                add_step(root, READ_ONLY, place, place);
        }
    }
    buffer_free(&table);
    return 0;
}

static void add_path(PrivateRoot *root, const char *path, bool writable)
{
    char *real = realpath(path, NULL);
    if (!real)
        return;
    add_link(root, path, real);
    if (add_step(root, BIND, real, real)) {
        bool is_dir = path_is_dir(real);
        add_parents(root, real);
        add_step(root, is_dir ? MAKE_FOLDER : MAKE_FILE, real, real);
        if (!writable || is_dir)
            add_step(root, writable ? NO_PROGRAMS : READ_ONLY, real, real);
    }
    free(real);
}

int private_root_prepare(PrivateRoot **out, const char *const *readable, const char *const *writable, Error *err)
{
    PrivateRoot *root = xcalloc(1, sizeof *root);
    snprintf(root->uid_map, sizeof root->uid_map, "%u %u 1", geteuid(), geteuid());
    snprintf(root->gid_map, sizeof root->gid_map, "%u %u 1", getegid(), getegid());
    while (readable && *readable)
        add_path(root, *readable++, false);
    while (writable && *writable)
        add_path(root, *writable++, true);
    if (add_inner_mounts(root, err) < 0) {
        private_root_free(root);
        return -1;
    }
    *out = root;
    return 0;
}

static int write_text(const char *path, int flags, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC | flags, 0600);
    return fd < 0 || fd_write_all(fd, text, strlen(text)) < 0 ? -1 : close(fd);
}

// Whoever lacks the right to mount gets it in a user namespace, as the same user.
static int enter_namespace(const PrivateRoot *root)
{
    if (unshare(CLONE_NEWNS) == 0)
        return 0;
    if (unshare(CLONE_NEWUSER) < 0 || write_text("/proc/self/uid_map", 0, root->uid_map) < 0)
        return -1;
    // Linux asks for this before gid_map; gVisor may have no such file.
    if (write_text("/proc/self/setgroups", 0, "deny") < 0 && errno != ENOENT)
        return -1;
    return write_text("/proc/self/gid_map", 0, root->gid_map) < 0 ? -1 : unshare(CLONE_NEWNS);
}

// A remount sets all flags anew, and a user namespace may clear none.
static int restrict_mount(const char *path, unsigned long flags)
{
    struct statfs now;
    if (statfs(path, &now) < 0)
        return -1;
    flags |= MS_NOSUID | MS_NODEV | (now.f_flags & ST_NOEXEC ? MS_NOEXEC : 0);
    return mount("none", path, "none", MS_REMOUNT | MS_BIND | flags, NULL);
}

// The outcome is checked, because a kernel that only imitates Linux could accept the call and do nothing.
static int make_read_only(const char *path)
{
    if (restrict_mount(path, MS_RDONLY) < 0)
        return -1;
    if (access(path, W_OK) < 0)
        return 0;
    errno = ENOTSUP;
    return -1;
}

static int take_step(const Step *step)
{
    switch (step->kind) {
    case MAKE_FOLDER:
        return mkdir(step->target, 0700);
    case MAKE_FILE:
        return write_text(step->target, O_CREAT, "");
    case MAKE_LINK:
        return symlink(step->source, step->target);
    case BIND:
        return mount(step->source, step->target, "none", MS_BIND | MS_REC, NULL);
    case READ_ONLY:
        return make_read_only(step->target);
    default:
        return restrict_mount(step->target, MS_NOEXEC);
    }
}

int private_root_enter(const PrivateRoot *root)
{
    char dir[PATH_MAX];
    if (!getcwd(dir, sizeof dir))
        dir[0] = '\0';
    // Private, or the mounts would appear outside too.
    if (enter_namespace(root) < 0 || mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("tmpfs", SITE, "tmpfs", MS_NOSUID | MS_NODEV, NULL) < 0)
        return -1;
    for (StepKind kind = 0; kind < STEP_KINDS; kind++)
        for (size_t i = 0; i < root->count; i++)
            if (root->steps[i].kind == kind && take_step(&root->steps[i]) < 0)
                return -1;
    if (make_read_only(SITE) < 0 || chroot(SITE) < 0)
        return -1;
    // The working folder is still the one outside.
    return chdir(dir) == 0 ? 0 : chdir("/");
}

void private_root_free(PrivateRoot *root)
{
    if (!root)
        return;
    for (size_t i = 0; i < root->count; i++) {
        free(root->steps[i].source);
        free(root->steps[i].target);
    }
    free(root->steps);
    free(root);
}
