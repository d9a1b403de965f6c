#include "kernel_search/search/survey.h"

#include "backends/cuda/jit/matmul_task.h"
#include "base/clock.h"
#include "base/memory.h"
#include "train/profile.h"
#include "train/stepper.h"

#include <stdio.h>
#include <stdlib.h>

// Two of the backend's kernels are replaced with ones that time them. Those get no context, hence this variable.
static struct {
    Backend original;
    const Hardware *hardware;
    SurveyRow *rows;
    size_t count;
} watch;

// A failure sticks, and is reported by the profile's own wait.
static double once_idle(Backend *backend)
{
    backend->wait(backend, EVERYTHING, &(Error){0});
    return clock_now();
}

static void count_call(const char *name, double seconds)
{
    Task task;
    if (task_open(&task, name, &(Error){0}) < 0)
        return;
    size_t i = 0;
    while (i < watch.count && strcmp(watch.rows[i].task, task.name) != 0)
        i++;
    if (i == watch.count) {
        watch.rows = array_grow(watch.rows, watch.count++, sizeof *watch.rows);
        memcpy(watch.rows[i].task, task.name, sizeof task.name);
    }
    watch.rows[i].calls++;
    watch.rows[i].seconds += seconds;
    watch.rows[i].limit_seconds += task_limit_seconds(&task, watch.hardware);
}

static void watch_matmul(Backend *backend, const MatmulArgs *p)
{
    double start = once_idle(backend);
    watch.original.matmul(backend, p);
    double seconds = once_idle(backend) - start;
    char name[TASK_NAME_SIZE];
    if (matmul_task_name(name, p))
        count_call(name, seconds);
}

static void watch_attention(Backend *backend, const AttentionArgs *a)
{
    double start = once_idle(backend);
    watch.original.attention_forward(backend, a);
    double seconds = once_idle(backend) - start;
    char name[128];
    snprintf(name, sizeof name, "attention:%lldx%dx%dx%d:w%d", (long long)(a->tokens / a->layout.seq), a->layout.heads,
             a->layout.seq, a->layout.head_dim, a->window);
    if (a->layout.heads == a->layout.kv_heads && value_dim_of(&a->layout) == a->layout.head_dim && !a->documents &&
        !a->sinks)
        count_call(name, seconds);
}

static int more_to_gain_first(const void *left, const void *right)
{
    const SurveyRow *a = left, *b = right;
    double gain_a = a->seconds - a->limit_seconds, gain_b = b->seconds - b->limit_seconds;
    return (gain_a < gain_b) - (gain_a > gain_b);
}

static int run_watched(const Instance *instance, Error *err)
{
    Stepper stepper = stepper_new(instance, NULL);
    stepper_draw_tokens(&stepper, instance->plan->vocab, 0);
    Profile profile;
    int status = profile_measure(&profile, instance, stepper.tokens, 1, err); // to warm up
    watch.original = *instance->backend;
    watch.hardware = instance->hardware;
    instance->backend->matmul = watch_matmul;
    instance->backend->attention_forward = watch_attention;
    if (status == 0)
        status = profile_measure(&profile, instance, stepper.tokens, 1, err);
    stepper_free(&stepper);
    return status;
}

int survey_plan(SurveyRow **rows, size_t *count, const Plan *plan, const Hardware *hardware, Error *err)
{
    Instance instance = {0};
    int status = instance_open(&instance, plan, hardware, (InstanceOptions){.engine.last_phase_only = true}, err);
    if (status == 0)
        status = run_watched(&instance, err);
    instance_close(&instance);
    if (watch.count)
        qsort(watch.rows, watch.count, sizeof *watch.rows, more_to_gain_first);
    *rows = watch.rows;
    *count = watch.count;
    memset(&watch, 0, sizeof watch);
    return status;
}
