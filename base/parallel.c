#include "base/parallel.h"

#include "base/file.h"
#include "base/text.h"

#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

// A container may see every core of its host and be paid for a few. Returns MAX_THREADS where there is no quota.
static int64_t quota_cores(void)
{
    Buffer text = {0};
    int64_t cores = MAX_THREADS;
    if (file_read(&text, "/sys/fs/cgroup/cpu.max", 256, &(Error){0}) == 0) {
        char *rest = NULL;
        int64_t quota = strtoll(buffer_text(&text), &rest, 10), period = strtoll(rest, NULL, 10);
        if (quota > 0 && period > 0)
            cores = (quota + period - 1) / period;
    }
    buffer_free(&text);
    return cores;
}

int parallel_default_threads(void)
{
    const char *chosen = env_text("OMP_NUM_THREADS");
    int64_t threads = 0;
    if (!chosen || !text_to_int(&threads, chosen) || threads < 1) {
        cpu_set_t allowed;
        threads = quota_cores();
        if (sched_getaffinity(0, sizeof allowed, &allowed) == 0 && CPU_COUNT(&allowed) < threads)
            threads = CPU_COUNT(&allowed);
    }
    return threads < MAX_THREADS ? (int)threads : MAX_THREADS;
}

typedef struct {
    ParallelTask *task;
    void *context;
    size_t count;
    atomic_size_t next;
    atomic_int workers;
    pthread_mutex_t lock;
    size_t failed; // the lowest index that failed, or count
    Error *err;
} TaskQueue;

static void *work(void *argument)
{
    TaskQueue *team = argument;
    int worker = team->workers++;
    Error err;
    for (size_t index = team->next++; index < team->count; index = team->next++) {
        if (team->task(team->context, index, worker, &err) >= 0)
            continue;
        team->next = team->count;
        pthread_mutex_lock(&team->lock);
        if (index < team->failed) {
            team->failed = index;
            *team->err = err;
        }
        pthread_mutex_unlock(&team->lock);
    }
    return NULL;
}

int parallel_for(size_t count, int threads, ParallelTask *task, void *context, Error *err)
{
    assert(threads >= 1 && threads <= MAX_THREADS);
    TaskQueue team = {task, context, count, .lock = PTHREAD_MUTEX_INITIALIZER, .failed = count, .err = err};
    pthread_t helpers[MAX_THREADS];
    int started = 0;
    // If the system refuses a thread, the others do its share.
    while (started + 1 < threads && (size_t)started + 1 < count &&
           !pthread_create(&helpers[started], NULL, work, &team))
        started++;
    work(&team);
    for (int i = 0; i < started; i++)
        pthread_join(helpers[i], NULL);
    return team.failed < count ? -1 : 0;
}
