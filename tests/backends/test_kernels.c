// Runs every kernel case and prints each tensor's error.
//
//     backends_test_kernels [--timeout SECONDS] [FILTER]...
//
// A case runs if its name, such as "portable/matmul/nt deep", contains any filter. Cases run in a child process, so
// the rest still run after a crash, a device fault or a hang: give compute-sanitizer `--target-processes all`.
#include "base/clock.h"
#include "base/memory.h"
#include "tests/backends/cases.h"
#include "tests/support/card.h"

#include <malloc.h>
#include <omp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    const char *name;
    BackendKind kind;
    BackendOptions options;
} Variant;

// The CPU is compared with itself on another number of threads, and a deterministic card with a second run as well.
static const Variant variants[] = {
    {"cpu", BACKEND_CPU, {0}},
    {"default", BACKEND_CUDA, {0}},
    {"portable", BACKEND_CUDA, {.portable = true}},
    {"deterministic", BACKEND_CUDA, {.deterministic = true}},
    {"libraries", BACKEND_CUDA, {.portable = true, .libraries_only = true}},
};

// Shared with the child.
typedef struct {
    int next, passed, failed;
    int timeout_seconds, filter_count;
    char **filters;
} Progress;

static bool is_chosen(const Progress *progress, const Variant *variant, const Case *shape)
{
    char name[128];
    snprintf(name, sizeof name, "%s/%s", variant->name, shape->name);
    for (int i = 0; i < progress->filter_count; i++)
        if (strstr(name, progress->filters[i]))
            return true;
    return progress->filter_count == 0;
}

// Returns 1 if `got` agrees with a run on `reference`, 0 if not, and -1 if the device has failed.
static int compare_with(Buffer *report, const Trial *got, const Case *shape, Backend *reference, Error *err)
{
    Trial want;
    if (case_run(&want, shape, reference, err) < 0)
        return -1;
    bool agree = trials_agree(report, got, &want, strcmp(reference->name, got->backend->name) == 0);
    trial_free(&want);
    return agree;
}

static bool took_its_route(Buffer *report, const Case *shape, const Backend *backend)
{
    Route route = case_route(shape);
    if (!backend->stream || route == ROUTE_COUNT)
        return true;
    if (backend->options.portable || !card_is_hopper()) {
        // Whether a deterministic backend takes our mma kernel depends on the card.
        bool declined = backend->options.deterministic && backend->launches[ROUTE_LIBRARY];
        route = declined || backend->options.libraries_only ? ROUTE_LIBRARY : case_portable_route(shape);
    }
    bool took = true;
    for (Route other = 0; other < ROUTE_COUNT; other++)
        took &= (backend->launches[other] > 0) == (other == route);
    buffer_printf(report, took ? "; by %s" : "; it should have been run by %s alone", route_name(route));
    return took;
}

static int check_case(Buffer *report, const Case *shape, Backend *backend, Backend *cpu, Error *err)
{
    Trial got;
    backend->slow_path = NULL;
    memset(backend->launches, 0, sizeof backend->launches);
    omp_set_num_threads(3);
    if (case_run(&got, shape, backend, err) < 0)
        return -1;
    omp_set_num_threads(1);
    int verdict = compare_with(report, &got, shape, cpu, err);
    if (verdict == 1 && backend->options.deterministic) {
        buffer_printf(report, "; again:");
        verdict = compare_with(report, &got, shape, backend, err);
    }
    if (verdict == 1 && !took_its_route(report, shape, backend))
        verdict = 0;
    if (backend->slow_path)
        buffer_printf(report, " (%s)", backend->slow_path);
    trial_free(&got);
    return verdict;
}

// Carries on from progress->next, to the end or to a device fault.
static void run_cases(Progress *progress, const Variant *variant)
{
    Error err;
    Backend *backend, *cpu;
    if (backend_open(&backend, variant->kind, variant->options, &err) < 0 ||
        backend_open(&cpu, BACKEND_CPU, (BackendOptions){0}, &err) < 0) {
        progress->failed += report_no_backend(variant->name, &err);
        progress->next = case_count;
        return;
    }
    for (int verdict = 1; verdict >= 0 && progress->next < case_count; progress->next++) {
        const Case *shape = &cases[progress->next];
        if (!is_chosen(progress, variant, shape))
            continue;
        bool needs_fp8 = strncmp(shape->name, "fp8/", 4) == 0 || shape->fp8_operands;
        if (needs_fp8 && backend->stream && !card_has_fp8()) {
            printf("%s/%s: skipped: this card has no FP8\n", variant->name, shape->name);
            continue;
        }
        Buffer report = {0};
        double start = clock_now();
        alarm(progress->timeout_seconds);
        verdict = check_case(&report, shape, backend, cpu, &err);
        alarm(0);
        printf("%s %s/%s: %s", verdict == 1 ? "ok  " : "FAIL", variant->name, shape->name,
               verdict < 0 ? err.message : report.data + 1);
        printf(clock_now() - start < 1 ? "\n" : " in %.0f s\n", clock_now() - start);
        ++*(verdict == 1 ? &progress->passed : &progress->failed);
        buffer_free(&report);
    }
    backend->close(backend);
    cpu->close(cpu);
}

static void note_death(Progress *progress, const Variant *variant, int status)
{
    progress->failed++;
    if (progress->next == case_count) {
        printf("FAIL %s: wait status %d after the last case\n", variant->name, status);
        return;
    }
    const char *name = cases[progress->next++].name;
    if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGALRM) {
        printf("FAIL %s/%s: %s\n", variant->name, name, WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "exited");
        return;
    }
    printf("FAIL %s/%s: timed out; leaving out this kernel's next cases\n", variant->name, name);
    while (progress->next < case_count && strncmp(cases[progress->next].name, name, strcspn(name, "/")) == 0)
        progress->next++;
}

static void run_variant(Progress *progress, const Variant *variant)
{
    for (progress->next = 0; progress->next < case_count;) {
        if (!is_chosen(progress, variant, &cases[progress->next])) {
            progress->next++;
            continue;
        }
        int status = -1;
        pid_t child = fork();
        if (child == 0) {
            run_cases(progress, variant);
            exit(0);
        }
        if (child < 0 || waitpid(child, &status, 0) < 0 || status != 0)
            note_death(progress, variant, status);
    }
}

int main(int argc, char **argv)
{
    Progress *progress = mmap(NULL, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    bool has_timeout = argc > 2 && strcmp(argv[1], "--timeout") == 0;
    progress->timeout_seconds = has_timeout ? atoi(argv[2]) : 0;
    progress->filters = argv + (has_timeout ? 3 : 1);
    progress->filter_count = argv + argc - progress->filters;

    // The variants choose their kernels, and no tuning or setting of the user's does.
    setenv("AUTORESEARCH_CACHE", "/dev/null", 1);
    unsetenv("AUTORESEARCH_PORTABLE");
    mallopt(M_MMAP_MAX, 0); // fresh pages for every tensor would take a third of the time
    mallopt(M_TRIM_THRESHOLD, 1 << 30);
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (size_t i = 0; i < COUNT_OF(variants); i++)
        run_variant(progress, &variants[i]);
    printf("%d passed, %d failed\n", progress->passed, progress->failed);
    return progress->failed > 0 || progress->passed == 0;
}
