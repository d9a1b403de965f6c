#include "kernel_search/judge/schedule.h"

#include "base/memory.h"
#include "base/parallel.h"
#include "kernel_search/task/reference.h"

#include <stdio.h>
#include <stdlib.h>

enum { START_SECONDS = 300 };       // for the context, and for libraries to tune themselves
enum { CHECK_SECONDS = 60 };        // for comparing one call's outputs
enum { BACKLOG_BYTES = 512 << 20 }; // of outputs that wait to be compared; until then, the worker has the cores

bool schedule_add_entry(Schedule *schedule, Implementation *who, const Task *task, const Testbed *testbed)
{
    schedule->entries = array_grow(schedule->entries, schedule->entry_count, sizeof(WorkerEntry));
    WorkerEntry *entry = &schedule->entries[schedule->entry_count];
    entry->task = *task;
    entry->library = who->library;
    if (who->verdict != KERNEL_CORRECT ||
        (!who->library && !implementation_declare(&entry->declaration, who, task, testbed)))
        return false;
    snprintf(entry->cubin, sizeof entry->cubin, "%s", who->library ? "" : who->cubin_path);
    schedule->entry_count++;
    return true;
}

void schedule_add_turn(Schedule *schedule, WorkerCall call, ScheduledCall turn)
{
    schedule->calls = array_grow(schedule->calls, schedule->count, sizeof call);
    schedule->turns = array_grow(schedule->turns, schedule->count, sizeof turn);
    schedule->calls[schedule->count] = call;
    schedule->turns[schedule->count++] = turn;
}

typedef struct {
    Schedule *schedule;
    size_t first;
    bool confined;
} CallBatch;

static int compare_turn(void *context, size_t index, int worker, Error *err)
{
    (void)worker;
    const CallBatch *batch = context;
    const Schedule *s = batch->schedule;
    ScheduledCall *turn = &s->turns[batch->first + index];
    const WorkerCall *call = &s->calls[batch->first + index];
    const Task *task = &s->entries[call->entry].task;
    if (!call->compared || turn->answer.outcome != CALL_RAN)
        return 0;
    size_t bytes = 0;
    for (int i = task->input_count; task->kind == TASK_FOLDER && i < task->tensor_count; i++)
        bytes += reference_output_bytes(&task->tensors[i]);
    if (turn->answer.output_bytes != bytes)
        return fail(err, "the worker's answer has the wrong length");
    if (bytes && reference_compare_folder(turn->answer.tallies, s->worker.out.data + turn->outputs, task, call->seed,
                                          turn->program, batch->confined, err) < 0)
        return -1;
    for (int i = task->input_count; i < task->tensor_count; i++)
        if (turn->answer.tallies[i].count != task->tensors[i].rows * task->tensors[i].cols)
            return fail(err, "the worker did not compare every element of %s", task->tensors[i].name);
    return 0;
}

// Removes the whole answers from the worker's output.
static int take_answers(Schedule *schedule, const Testbed *testbed, Error *err)
{
    Buffer *out = &schedule->worker.out;
    CallBatch batch = {schedule, schedule->answered, testbed->confined};
    size_t at = 0;
    for (; schedule->answered < schedule->count && out->size - at >= sizeof(Answer); schedule->answered++) {
        ScheduledCall *turn = &schedule->turns[schedule->answered];
        memcpy(&turn->answer, out->data + at, sizeof(Answer));
        turn->outputs = at + sizeof(Answer);
        if (turn->answer.output_bytes > out->size - turn->outputs)
            break;
        at = turn->outputs + turn->answer.output_bytes;
    }
    if (at == 0)
        return 0;
    int status = parallel_for(schedule->answered - batch.first, parallel_default_threads(), compare_turn, &batch, err);
    memmove(out->data, out->data + at, out->size - at);
    buffer_resize(out, out->size - at);
    return status;
}

int schedule_run(Schedule *schedule, const Words *tool, const Testbed *testbed, Error *err)
{
    char *harness = NULL;
    if (harness_build(&harness, testbed, err) < 0)
        return -1;
    Order order = {.timeout_seconds = testbed->timeout_seconds,
                   .entry_count = schedule->entry_count,
                   .call_count = schedule->count};
    snprintf(order.harness, sizeof order.harness, "%s", harness);
    Buffer input = {0};
    buffer_append(&input, &order, sizeof order);
    buffer_append(&input, schedule->entries, schedule->entry_count * sizeof(WorkerEntry));
    buffer_append(&input, schedule->calls, schedule->count * sizeof(WorkerCall));

    Words argv = {0};
    words_add_all(&argv, (const char *const *)tool->items);
    char *self = tool->count ? realpath(PROGRAM_SELF, NULL) : NULL; // to a tool, /proc/self is the tool
    words_add_all(&argv, WORDS(self ? self : PROGRAM_SELF, "kernels", "worker"));
    ProcessOptions options = {.argv = argv.items,
                              .input = input.data,
                              .input_size = input.size,
                              .max_output_bytes = (size_t)4 << 30,
                              .timeout_seconds =
                                  START_SECONDS + (double)schedule->count * (testbed->timeout_seconds + CHECK_SECONDS)};
    int status = process_start(&schedule->worker, &options, err);
    for (bool ended = false; status == 0 && !ended;) {
        ended = process_wait(&schedule->worker, 0.1);
        if (ended || schedule->worker.out.size >= BACKLOG_BYTES)
            status = take_answers(schedule, testbed, err);
    }
    words_free(&argv);
    buffer_free(&input);
    free(self);
    free(harness);
    return status;
}

void schedule_free(Schedule *schedule)
{
    free(schedule->entries);
    free(schedule->calls);
    free(schedule->turns);
    process_free(&schedule->worker);
}
