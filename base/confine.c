#include "base/confine.h"

#include "base/memory.h"
#include "base/private_root.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <seccomp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

struct Cell {
    int ruleset;       // Landlock's
    PrivateRoot *root; // in its place, where there is no Landlock
    struct sock_fprog filter;
    rlim_t cpu_seconds, memory_bytes, file_bytes;
};

// Every right of Landlock's first version. What later versions add (moving between folders, truncating by name,
// ioctl, sockets, signals) the system call filter refuses.
#define ALL_ACCESS (LANDLOCK_ACCESS_FS_MAKE_SYM * 2 - 1)
#define FILE_ACCESS (LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE)
#define READ_ACCESS (LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define WRITE_ACCESS                                                                              \
    (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR | LANDLOCK_ACCESS_FS_WRITE_FILE | \
     LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_REMOVE_FILE)

// Enough to load a program, compute, print and leave.
static const char basic_calls[] = "access arch_prctl brk close execve exit exit_group faccessat faccessat2 fstat futex "
                                  "getpid gettid lseek madvise mmap mprotect mremap munmap newfstatat pread64 read "
                                  "readv rseq rt_sigaction rt_sigprocmask rt_sigreturn set_robust_list "
                                  "set_tid_address write writev";
// What gcc, clang and the linkers need besides.
static const char spawn_calls[] = "clock_gettime clone dup dup2 dup3 fcntl fork fstatfs getcwd getdents64 getegid "
                                  "geteuid getgid getrandom getrusage getuid lstat pipe pipe2 readlink readlinkat "
                                  "sched_getaffinity sigaltstack stat statfs statx sysinfo times umask uname vfork "
                                  "wait4 waitid";
static const char write_calls[] = "fallocate ftruncate open openat pwrite64 unlink unlinkat";

static bool has_landlock(void)
{
    return syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) >= 1;
}

// Whether namespaces are allowed depends on the kernel, its settings, the container and the security modules, so a
// child tries: it must get in, and find no way to the files or the calls that it was not given.
static int try_private_root(Error *err)
{
    Confinement confinement = {.readable = (const char *const[]){"/usr/lib", NULL}, .cpu_seconds = 10};
    Cell *cell = NULL;
    if (cell_prepare(&cell, &confinement, err) < 0)
        return -1;
    cell->memory_bytes = RLIM_INFINITY;
    pid_t pid = fork();
    if (pid == 0) {
        int cause = cell_enter(cell) < 0 ? errno : 0;
        if (!cause && (access("/usr/lib", F_OK) < 0 || access("/../dev", F_OK) == 0 || syscall(SYS_getppid) >= 0))
            cause = ENOTSUP;
        syscall(SYS_exit_group, cause);
    }
    int ending = 0, status = pid < 0 || TEMP_FAILURE_RETRY(waitpid(pid, &ending, 0)) < 0 ? -1 : 0;
    if (status == 0 && ending != 0)
        errno = WIFEXITED(ending) ? WEXITSTATUS(ending) : EPERM;
    if (status < 0 || ending != 0)
        status = fail_errno(err, "this kernel offers no Landlock (Linux 5.13 or later, with `landlock` in its lsm "
                                 "list), and a mount namespace cannot be set up in its place");
    cell_free(cell);
    return status;
}

static struct {
    pthread_once_t once;
    int status;
    Error why_not;
} support = {.once = PTHREAD_ONCE_INIT};

static void find_support(void)
{
    // A kernel that has filters gets as far as reading this one.
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, NULL, 0, 0) < 0 && errno != EFAULT)
        support.status = fail_errno(&support.why_not, "this kernel offers no seccomp filters");
    else if (!has_landlock())
        support.status = try_private_root(&support.why_not);
}

int confine_probe(Error *err)
{
    pthread_once(&support.once, find_support);
    return support.status < 0 ? fail(err, "%s", support.why_not.message) : 0;
}

const char *confine_mechanism(void)
{
    return has_landlock() ? "Landlock and seccomp" : "a mount namespace and seccomp";
}

static int allow_paths(int ruleset, const char *const *paths, uint64_t access, Error *err)
{
    for (; paths && *paths; paths++) {
        int fd = open(*paths, O_PATH | O_CLOEXEC);
        if (fd < 0)
            continue;
        struct stat info;
        bool is_dir = fstat(fd, &info) == 0 && S_ISDIR(info.st_mode);
        struct landlock_path_beneath_attr rule = {is_dir ? access : access & FILE_ACCESS, fd};
        int status = 0;
        if (syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) < 0)
            status = fail_errno(err, "cannot give the sandbox access to %s", *paths);
        close(fd);
        if (status < 0)
            return -1;
    }
    return 0;
}

static int prepare_ruleset(Cell *cell, const Confinement *confinement, Error *err)
{
    struct landlock_ruleset_attr handled = {.handled_access_fs = ALL_ACCESS};
    cell->ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    if (cell->ruleset < 0)
        return fail_errno(err, "cannot make a Landlock rule set");
    if (allow_paths(cell->ruleset, confinement->readable, READ_ACCESS, err) < 0)
        return -1;
    return allow_paths(cell->ruleset, confinement->writable, WRITE_ACCESS, err);
}

// Names that this architecture lacks are passed over.
static bool allow_calls(scmp_filter_ctx filter, const char *names)
{
    char *copy = xstrdup(names), *rest = copy;
    bool added = true;
    for (const char *name; added && (name = strsep(&rest, " "));) {
        int number = seccomp_syscall_resolve_name(name);
        added = number < 0 || seccomp_rule_add(filter, SCMP_ACT_ALLOW, number, 0) == 0;
    }
    free(copy);
    return added;
}

static bool add_rules(scmp_filter_ctx filter, const Confinement *confinement)
{
    // gVisor can kill only the thread that calls. The call is refused either way.
    uint32_t killing = seccomp_api_get() >= 3 ? SCMP_ACT_KILL_PROCESS : SCMP_ACT_KILL;
    // Limits may be read and not set: root could raise them.
    if (!allow_calls(filter, basic_calls) ||
        seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(prlimit64), 1, SCMP_A2(SCMP_CMP_EQ, 0, 0)) < 0 ||
        seccomp_rule_add(filter, killing, SCMP_SYS(socket), 0) < 0)
        return false;
    if (confinement->may_spawn && !allow_calls(filter, spawn_calls))
        return false;
    if (confinement->writable)
        return allow_calls(filter, write_calls);
    // Landlock's first two versions would let O_TRUNC empty a file that is only readable.
    struct scmp_arg_cmp only_reads = SCMP_A2(SCMP_CMP_MASKED_EQ, O_ACCMODE | O_TRUNC | O_CREAT, O_RDONLY);
    return seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(openat), 1, only_reads) == 0;
}

// The filter is compiled here, because libseccomp allocates and so cannot run after fork.
static int prepare_filter(Cell *cell, const Confinement *confinement, Error *err)
{
    // ENOSYS, since on that answer a C library falls back from a new call to an old one.
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    int fd = memfd_create("filter", MFD_CLOEXEC);
    ssize_t bytes = -1;
    if (filter && fd >= 0 && add_rules(filter, confinement) && seccomp_export_bpf(filter, fd) == 0) {
        cell->filter.filter = xcalloc(BPF_MAXINSNS, sizeof *cell->filter.filter);
        bytes = pread(fd, cell->filter.filter, BPF_MAXINSNS * sizeof *cell->filter.filter, 0);
    }
    if (fd >= 0)
        close(fd);
    if (filter)
        seccomp_release(filter);
    if (bytes <= 0)
        return fail(err, "cannot build the sandbox's system call filter");
    cell->filter.len = (unsigned short)((size_t)bytes / sizeof *cell->filter.filter);
    return 0;
}

int cell_prepare(Cell **out, const Confinement *confinement, Error *err)
{
    Cell *cell = xmalloc(sizeof *cell);
    *cell = (Cell){.ruleset = -1,
                   .cpu_seconds = (rlim_t)confinement->cpu_seconds,
                   .memory_bytes = confinement->memory_bytes,
                   .file_bytes = confinement->file_bytes};
    int status = has_landlock() ? prepare_ruleset(cell, confinement, err)
                                : private_root_prepare(&cell->root, confinement->readable, confinement->writable, err);
    if (status < 0 || prepare_filter(cell, confinement, err) < 0) {
        cell_free(cell);
        return -1;
    }
    *out = cell;
    return 0;
}

// Never above the limit that is already in force.
static int lower_limit(int resource, rlim_t soft, rlim_t hard)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) < 0)
        return -1;
    limit.rlim_max = hard < limit.rlim_max ? hard : limit.rlim_max;
    limit.rlim_cur = soft < limit.rlim_max ? soft : limit.rlim_max;
    return setrlimit(resource, &limit);
}

int cell_enter(const Cell *cell)
{
    if (cell->root && private_root_enter(cell->root) < 0)
        return -1;
    // The mounts are not the child's doing, and under gVisor on a busy host they count for seconds.
    struct timespec used = {0};
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    rlim_t cpu_seconds = cell->cpu_seconds + (rlim_t)used.tv_sec + (used.tv_nsec > 100000000);
    // SIGXCPU comes first, so that the parent can name the cause; SIGKILL follows a second later.
    if (lower_limit(RLIMIT_CPU, cpu_seconds, cpu_seconds + 1) < 0 ||
        lower_limit(RLIMIT_AS, cell->memory_bytes, cell->memory_bytes) < 0 ||
        lower_limit(RLIMIT_FSIZE, cell->file_bytes, cell->file_bytes) < 0 || lower_limit(RLIMIT_CORE, 0, 0) < 0)
        return -1;
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        (!cell->root && syscall(SYS_landlock_restrict_self, cell->ruleset, 0) < 0))
        return -1;
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &cell->filter, 0, 0);
}

void cell_free(Cell *cell)
{
    if (!cell)
        return;
    if (cell->ruleset >= 0)
        close(cell->ruleset);
    private_root_free(cell->root);
    free(cell->filter.filter);
    free(cell);
}
