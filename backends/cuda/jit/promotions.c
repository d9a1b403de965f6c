#include "backends/cuda/jit/promotions.h"

#include "backends/cuda/jit/launches.h"
#include "backends/cuda/jit/matmul_task.h"
#include "backends/cuda/rows/result_scale.h"
#include "base/memory.h"
#include "base/progress.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// A module lasts until the process ends.
typedef struct {
    Promoted *kernel;
    void *module, *scratch;
    CandidateUse use;
    bool resting;
} Promotion;

typedef struct Promotions {
    void (*own_matmul)(Backend *self, const MatmulArgs *args);
    CudaDriver driver;
    Promoted candidate, *stored;
    size_t stored_count, count;
    Promotion *items;
    char in_force[PROMOTIONS_NAME_SIZE];
} Promotions;

static void warn(const Promoted *kernel)
{
    progress_note("Warning: the promoted kernel for %s is left out: %s. Promote it again, or use `kernels demote`.",
                  kernel->task.name, kernel->problem.message);
}

static int launch(Backend *backend, Promotion *item, const MatmulArgs *p, Error *err)
{
    const CudaDriver *driver = &backend->promotions->driver;
    Promoted *kernel = item->kernel;
    size_t scratch_bytes = (size_t)kernel->declaration.scratch_bytes;
    if (!item->module && driver_check(driver, driver->load_module(&item->module, kernel->cubin_path), "load", err) < 0)
        return -1;
    if (scratch_bytes && !item->scratch && !(item->scratch = backend->allocate(backend, scratch_bytes)))
        return fail(err, "its scratch memory does not fit");
    DeviceAddress memory[SCRATCH + 1] = {0};
    matmul_task_addresses(memory, &kernel->task, p);
    memory[SCRATCH] = (uintptr_t)item->scratch;
    // The judge only ever saw it start from such scratch memory.
    if (scratch_bytes &&
        driver_check(driver, driver->set_bytes_in(memory[SCRATCH], 0xff, scratch_bytes, backend->stream), "scratch",
                     err) < 0)
        return -1;
    BoundLaunches bound;
    if (launches_bind(&bound, driver, item->module, &kernel->declaration, &kernel->task, memory, err) < 0)
        return -1;
#ifdef AUTORESEARCH_HAVE_CUDA
    if (p->c8.format)
        cuda_write_result_scale(backend, p);
#endif
    return launches_run(driver, &bound, backend->stream, err);
}

// The engine rehearses every launch before a result counts, so a kernel that cannot be launched is dropped in time.
static void promoted_matmul(Backend *backend, const MatmulArgs *p)
{
    Promotions *all = backend->promotions;
    char name[TASK_NAME_SIZE];
    bool described = !backend->surveying && matmul_task_name(name, p), in_place = p->add == p->c;
    for (Promotion *item = all->items; described && item < all->items + all->count; item++) {
        Promoted *kernel = item->kernel;
        if (item->resting || kernel->problem.message[0] || strcmp(kernel->task.name, name) != 0 ||
            (in_place && !kernel->in_place))
            continue;
        Error why;
        if (launch(backend, item, p, &why) == 0) {
            item->use = (CandidateUse){true, in_place || item->use.ran_in_place};
            if (backend->rehearsing && kernel == &all->candidate)
                continue; // its rival must be tuned too
            return;
        }
        kernel->problem = why;
        item->use.ran = false;
        warn(kernel);
    }
    all->own_matmul(backend, p);
}

void promotions_open(Backend *backend, const Hardware *card, const Promoted *candidate)
{
    if (!backend->stream || backend->options.deterministic || backend->options.portable)
        return;
    Promotions *all = backend->promotions = xcalloc(1, sizeof *all);
    all->stored_count = promoted_load(&all->stored, card);
    all->items = xcalloc(all->stored_count + 1, sizeof *all->items);
    if (candidate) {
        all->candidate = *candidate;
        all->items[all->count++].kernel = &all->candidate;
    }
    for (Promoted *kernel = all->stored; kernel < all->stored + all->stored_count; kernel++) {
        if (!kernel->problem.message[0])
            all->items[all->count++].kernel = kernel;
        else if (backend->options.peers == NULL || backend->options.peers->rank == 0)
            warn(kernel);
    }
    Error why;
    if (all->count && driver_load(&all->driver, &why) < 0) {
        progress_note("Warning: no promoted kernel is used: %s", why.message);
    } else if (all->count) {
        all->own_matmul = backend->matmul;
        backend->matmul = promoted_matmul;
        promoted_name_all(all->in_force, all->stored, all->stored_count);
    }
}

void promotions_close(Backend *backend)
{
    Promotions *all = backend->promotions;
    if (!all)
        return;
    for (size_t i = 0; i < all->count; i++)
        if (all->items[i].scratch)
            backend->release(backend, all->items[i].scratch);
    promoted_free(all->stored, all->stored_count);
    free(all->items);
    free(all);
    backend->promotions = NULL;
}

void promotions_name_in_force(char out[PROMOTIONS_NAME_SIZE], const Backend *backend)
{
    snprintf(out, PROMOTIONS_NAME_SIZE, "%s", backend->promotions ? backend->promotions->in_force : "");
}

void promotions_name_used(char *out, size_t size, const Backend *backend)
{
    const Promotions *all = backend->promotions;
    Buffer ids = {0};
    for (size_t i = 0; all && i < all->count; i++)
        if (all->items[i].use.ran)
            buffer_printf(&ids, "%s%s", ids.size ? " " : "", all->items[i].kernel->id);
    snprintf(out, size, "%s", buffer_text(&ids));
    buffer_free(&ids);
}

static bool has_candidate(const Promotions *all)
{
    return all && all->items[0].kernel == &all->candidate;
}

CandidateUse promotions_candidate_use(const Backend *backend)
{
    return has_candidate(backend->promotions) ? backend->promotions->items[0].use : (CandidateUse){0};
}

void promotions_use_candidate(Backend *backend, bool used)
{
    if (has_candidate(backend->promotions))
        backend->promotions->items[0].resting = !used;
}
