#include "base/compiler.h"

#include "base/file.h"
#include "base/memory.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

// The system's own comes first: a `cc` earlier in PATH may be a wrapper, such as ccache, that cannot work confined.
int compiler_find_cc(char **out, Error *err)
{
    static const char *const names[] = {"/usr/bin/cc", "/usr/bin/gcc", "/usr/bin/clang", "cc", "gcc", "clang"};
    const char *chosen = env_text("AUTORESEARCH_CC");
    *out = NULL;
    for (size_t i = 0; i < COUNT_OF(names) && !*out; i++) {
        char *found = program_find(chosen ? chosen : names[i]);
        *out = found ? realpath(found, NULL) : NULL;
        free(found);
    }
    if (!*out && chosen)
        return fail(err, "AUTORESEARCH_CC is '%s', which is no program; name gcc or clang, or unset it", chosen);
    if (!*out)
        return fail(err, "experiments are compiled at run time, and there is no C compiler; install gcc and libc6-dev");
    return 0;
}

// No write to a file leaves its ctime as it was, and that is far quicker to read than a compiler's 100 MB.
void compiler_append_identity(Buffer *out, const char *path)
{
    struct stat info = {0};
    stat(path, &info);
    buffer_printf(out, "%s %lld %lld.%ld\n", path, (long long)info.st_size, (long long)info.st_ctim.tv_sec,
                  info.st_ctim.tv_nsec);
}

int compiler_write_input(const char *dir, const char *name, const void *bytes, size_t size, Error *err)
{
    char *path = xformat("%s/%s", dir, name), *folder = path_parent(path);
    int fd = -1, status = dir_make(folder, err);
    if (status == 0 &&
        ((fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600)) < 0 || fd_write_all(fd, bytes, size) < 0))
        status = fail_errno(err, "cannot write %s", path);
    if (fd >= 0)
        close(fd);
    free(folder);
    free(path);
    return status;
}

// The system's programs, libraries and headers, and those beside a compiler that is installed elsewhere.
static Words readable_paths(const char *bin, bool cuda)
{
    static const char *const system[] = {
        LOADER_PATHS, "/bin", "/usr/bin", "/usr/libexec", "/usr/include", "/usr/local/include", "/usr/local/lib"};
    static const char *const beside[] = {"bin", "lib", "lib64", "libexec", "include"};
    Words paths = {0};
    for (size_t i = 0; i < COUNT_OF(system); i++)
        words_add(&paths, system[i]);
    words_add(&paths, "/etc/alternatives"); // only links, through which some systems reach ld and gcc
    for (size_t i = 0; i < COUNT_OF(beside); i++)
        words_addf(&paths, "%s/../%s", bin, beside[i]);
    if (cuda) {
        words_addf(&paths, "%s/../nvvm", bin);
        words_addf(&paths, "%s/../targets", bin);
        words_add(&paths, "/etc/nvcc.profile"); // Debian's
    }
    return paths;
}

int compiler_run(Process *out, const CompilerRun *run, Error *err)
{
    char *bin = path_parent(run->argv[0]), *path = xformat("PATH=%s:/usr/bin:/bin", bin);
    Words readable = readable_paths(bin, run->cuda);
    Confinement confinement = {.readable = (const char *const *)readable.items,
                               .writable = (const char *const[]){run->dir, run->cuda ? "/dev/null" : NULL, NULL},
                               .may_spawn = true,
                               .cpu_seconds = run->cpu_seconds,
                               .memory_bytes = run->memory_bytes,
                               .file_bytes = run->file_bytes};
    ProcessOptions options = {.argv = run->argv,
                              .dir = run->dir,
                              .environment = ENV_EMPTY,
                              .extra_env = (char *[]){path, "TMPDIR=.", NULL},
                              .max_output_bytes = 1 << 20,
                              .timeout_seconds = run->deadline_seconds,
                              .confinement = run->confined ? &confinement : NULL};
    int status = process_run(out, &options, err);
    words_free(&readable);
    free(path);
    free(bin);
    return status;
}
