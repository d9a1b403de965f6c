#include "kernel_search/judge/worker.h"

#include "backends/cuda/jit/launches.h"
#include "backends/cuda/jit/replay.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "kernel_search/task/reference.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// Every byte of a guard band, an output and the scratch starts as 0xff, which is NaN in each type.
enum { GUARD_BYTES = 1 << 16, BLANK = 0xff, HARNESS_THREADS = 256, HARNESS_BLOCKS = 2048, MAX_ITEMS = 1 << 20 };
enum { CHECK_BLOCKS = 256, MAX_TALLIES = 2 * CHECK_BLOCKS * HARNESS_THREADS };

typedef struct {
    void *module;
    LibraryCall *library;
} Loaded;

// The card's memory and modules go with the process.
typedef struct {
    Order order;
    WorkerEntry *entries;
    WorkerCall *calls;
    Loaded *loaded;
    CudaDriver driver;
    Replay kernels, libraries; // each on its stream
    void *harness;
    DeviceAddress memory[SCRATCH + 1], findings, check, tallies; // a tensor starts at memory[i], after a guard band
    int status;                                                  // the first failure of the harness's own work
} Worker;

static int64_t count_of(const WorkerEntry *entry, int tensor)
{
    return entry->task.tensors[tensor].rows * entry->task.tensors[tensor].cols;
}

// A tensor that the task lacks has none.
static size_t bytes_of(const WorkerEntry *entry, int memory)
{
    if (memory == SCRATCH)
        return (size_t)entry->declaration.scratch_bytes;
    return (size_t)count_of(entry, memory) * element_bytes(entry->task.tensors[memory].type);
}

static bool is_used(const WorkerEntry *entry, int memory)
{
    return memory < entry->task.tensor_count || memory == SCRATCH;
}

static bool is_in_place(const Worker *w, const WorkerCall *call)
{
    return call->in_place || w->entries[call->entry].task.in_place;
}

static void note(Worker *w, int status)
{
    w->status = w->status ? w->status : status;
}

static int read_order(Worker *w, Error *err)
{
    Order *order = &w->order;
    if (!isatty(STDIN_FILENO) && fread(order, sizeof *order, 1, stdin) == 1 && order->entry_count < MAX_ITEMS &&
        order->call_count < MAX_ITEMS) {
        w->entries = xcalloc(order->entry_count, sizeof *w->entries);
        w->calls = xcalloc(order->call_count, sizeof *w->calls);
        w->loaded = xcalloc(order->entry_count, sizeof *w->loaded);
        if (fread(w->entries, sizeof *w->entries, order->entry_count, stdin) == order->entry_count &&
            fread(w->calls, sizeof *w->calls, order->call_count, stdin) == order->call_count)
            return 0;
    }
    return fail(err, "`kernels worker` is started by the judge; use `kernels check`");
}

static int set_up(Worker *w, Error *err)
{
    if (driver_open(&w->driver, err) < 0 || replay_open(&w->kernels, NULL, err) < 0 ||
        driver_check(&w->driver, w->driver.load_module(&w->harness, w->order.harness), "the harness", err) < 0)
        return -1;
    for (int memory = 0; memory <= SCRATCH; memory++) {
        size_t most = 0;
        for (size_t i = 0; i < w->order.entry_count; i++)
            most = bytes_of(&w->entries[i], memory) > most ? bytes_of(&w->entries[i], memory) : most;
        note(w, w->driver.allocate(&w->memory[memory], most + 2 * (size_t)GUARD_BYTES));
        w->memory[memory] += GUARD_BYTES;
    }
    note(w, w->driver.allocate(&w->findings, sizeof(Findings)));
    note(w, w->driver.allocate(&w->check, sizeof(CardCheck)));
    note(w, w->driver.allocate(&w->tallies, MAX_TALLIES * sizeof(ErrorTally)));
    return driver_check(&w->driver, w->status, "the task's tensors", err);
}

// Each of the harness's kernels takes an address and a count, and then some of `more`.
static void run_blocks(Worker *w, const char *name, int64_t blocks, DeviceAddress address, int64_t count,
                       const uint64_t more[5])
{
    LaunchShape launch = {.grid = {blocks, 1, 1}, .block = {HARNESS_THREADS, 1, 1}};
    void *function = NULL, *arguments[MAX_ARGUMENTS + 1] = {&address, &count};
    for (int i = 0; i < 5; i++)
        arguments[2 + i] = (void *)&more[i];
    note(w, w->driver.find_function(&function, w->harness, name));
    if (w->status == 0)
        note(w, driver_launch(&w->driver, function, &launch, arguments, NULL));
}

static int64_t blocks_for(int64_t count, int64_t most)
{
    int64_t blocks = (count + HARNESS_THREADS - 1) / HARNESS_THREADS;
    return blocks < most ? blocks : most;
}

static void run_harness(Worker *w, const char *name, DeviceAddress address, int64_t count, const uint64_t more[5])
{
    run_blocks(w, name, blocks_for(count, HARNESS_BLOCKS), address, count, more);
}

static void visit_input(Worker *w, const char *kernel, const WorkerCall *call, int i, DeviceAddress at)
{
    const WorkerEntry *entry = &w->entries[call->entry];
    const TaskTensor *t = &entry->task.tensors[i];
    run_harness(w, kernel, at, count_of(entry, i),
                (uint64_t[5]){t->type, input_seed(call->seed, i), (uint64_t)t->exponent, (uint64_t)t->positive,
                              w->findings + offsetof(Findings, changed) + (size_t)i * sizeof(int64_t)});
}

static int lay_out_memory(Worker *w, const WorkerCall *call, Error *err)
{
    const WorkerEntry *entry = &w->entries[call->entry];
    for (int i = 0; i <= SCRATCH; i++)
        if (is_used(entry, i))
            note(w,
                 w->driver.set_bytes(w->memory[i] - GUARD_BYTES, BLANK, bytes_of(entry, i) + 2 * (size_t)GUARD_BYTES));
    CallScales scales = input_scales(&entry->task, call->seed);
    for (int i = 0; i < entry->task.input_count; i++) {
        if (entry->task.tensors[i].is_scale)
            note(w, w->driver.upload(w->memory[i], &scales.of[i], sizeof(Fp8Scale)));
        else
            visit_input(w, "harness_fill", call, i, w->memory[i]);
    }
    if (is_in_place(w, call))
        visit_input(w, "harness_fill", call, MATMUL_OTHER, w->memory[entry->task.input_count]);
    note(w, w->driver.synchronise());
    return driver_check(&w->driver, w->status, "filling the inputs", err);
}

// The trainer's kernel works out its result's scale again, and may differ in the last bit of the reach.
static void find_changed_scales(Findings *findings, Worker *w, const WorkerCall *call)
{
    const WorkerEntry *entry = &w->entries[call->entry];
    CallScales scales = input_scales(&entry->task, call->seed);
    for (int i = 0; i < entry->task.input_count; i++) {
        Fp8Scale now = {0};
        if (!entry->task.tensors[i].is_scale)
            continue;
        note(w, w->driver.download(&now, w->memory[i], sizeof now));
        if (now.unit != scales.of[i].unit || (now.reach != scales.of[i].reach && !entry->library))
            findings->changed[i] = now.unit == scales.of[i].unit;
    }
}

static void compare_on_card(ErrorTally *out, Worker *w, const Task *task, uint64_t seed)
{
    const void *tensors[MAX_TENSORS];
    memcpy((void *)tensors, w->memory, sizeof tensors);
    CardCheck check = reference_card_check(task, tensors, seed);
    int64_t blocks = blocks_for(check.count, CHECK_BLOCKS);
    size_t outputs = (size_t)(task->tensor_count - task->input_count);
    size_t count = (size_t)blocks * HARNESS_THREADS * outputs;
    ErrorTally *tallies = xcalloc(count, sizeof *tallies);
    note(w, w->driver.upload(w->check, &check.arguments, sizeof check.arguments));
    run_blocks(w, check.kernel, blocks, w->tallies, check.count, (uint64_t[5]){w->check});
    note(w, w->driver.download(tallies, w->tallies, count * sizeof *tallies));
    for (size_t i = 0; i < count; i++)
        tally_merge(&out[(size_t)task->input_count + i % outputs], &tallies[i]);
    free(tallies);
}

// The last few bytes of each may be its guard band's.
static void download_outputs(Buffer *out, Worker *w, const WorkerEntry *entry)
{
    for (int i = entry->task.input_count; i < entry->task.tensor_count; i++) {
        size_t at = out->size, bytes = reference_output_bytes(&entry->task.tensors[i]);
        buffer_reserve(out, bytes);
        note(w, w->driver.download(out->data + at, w->memory[i], bytes));
        buffer_resize(out, at + bytes);
    }
}

// Nothing that this needs is on the card until the kernel has ended.
static int inspect(Answer *answer, Buffer *outputs, Worker *w, const WorkerCall *call, Error *err)
{
    const WorkerEntry *entry = &w->entries[call->entry];
    note(w, w->driver.set_bytes(w->findings, BLANK, sizeof(Findings)));
    for (int i = 0; i <= SCRATCH; i++) {
        DeviceAddress found = w->findings + (size_t)i * sizeof(int64_t);
        if (is_used(entry, i))
            run_harness(w, "harness_find_touched", w->memory[i] - GUARD_BYTES, GUARD_BYTES,
                        (uint64_t[5]){w->memory[i] + bytes_of(entry, i), found + offsetof(Findings, touched)});
        if (i < entry->task.input_count && !entry->task.tensors[i].is_scale)
            visit_input(w, "harness_find_changed", call, i, w->memory[i]);
        else if (i >= entry->task.input_count && i < entry->task.tensor_count)
            run_harness(w, "harness_find_not_finite", w->memory[i], count_of(entry, i),
                        (uint64_t[5]){entry->task.tensors[i].type, found + offsetof(Findings, not_finite)});
    }
    note(w, w->driver.download(&answer->findings, w->findings, sizeof(Findings)));
    find_changed_scales(&answer->findings, w, call);
    if (call->compared && entry->task.kind == TASK_FOLDER)
        download_outputs(outputs, w, entry);
    else if (call->compared)
        compare_on_card(answer->tallies, w, &entry->task, call->seed);
    answer->output_bytes = outputs->size;
    return driver_check(&w->driver, w->status, "reading the outputs", err);
}

// Entries of one cubin share its module, and so its kernels' allowance of shared memory: it is set for every call.
static int bind(BoundLaunches *out, Worker *w, const WorkerCall *call, Error *err)
{
    WorkerEntry *entry = &w->entries[call->entry];
    Loaded *loaded = &w->loaded[call->entry];
    DeviceAddress given[SCRATCH + 1]; // what the kernel gets for each tensor
    memcpy(given, w->memory, sizeof given);
    if (is_in_place(w, call))
        given[MATMUL_OTHER] = w->memory[entry->task.input_count];
    for (size_t i = 0; !loaded->module && i < w->order.entry_count; i++)
        if (strcmp(w->entries[i].cubin, entry->cubin) == 0)
            loaded->module = w->loaded[i].module;
    if (!loaded->module && driver_check(&w->driver, w->driver.load_module(&loaded->module, entry->cubin), "load", err))
        return -1;
    return launches_bind(out, &w->driver, loaded->module, &entry->declaration, &entry->task, given, err);
}

typedef struct {
    const CudaDriver *driver;
    const LibraryCall *library;
    BoundLaunches launches; // if there is none
} Work;

static int queue_work(void *context, void *stream, Error *err)
{
    Work *work = context;
    return work->library ? library_run(work->library, err) : launches_run(work->driver, &work->launches, stream, err);
}

// A graph holds one call, so that every call gets new inputs, and is checked.
static void time_call(Answer *answer, Worker *w, const WorkerCall *call)
{
    Work work = {&w->driver, .library = w->loaded[call->entry].library};
    Replay *replay = work.library ? &w->libraries : &w->kernels;
    Error why = {0};
    answer->outcome = CALL_NOT_LAUNCHED;
    if ((work.library || bind(&work.launches, w, call, &why) == 0) &&
        replay_record(replay, queue_work, &work, &why) == 0) {
        if (call->pause_seconds > 0)
            clock_sleep(call->pause_seconds);
        alarm(w->order.timeout_seconds);
        answer->outcome = replay_time(&answer->seconds, replay, &why) < 0 ? CALL_FAULTED : CALL_RAN;
        alarm(0);
    }
    snprintf(answer->message, sizeof answer->message, "%s", why.message);
}

static int prepare_library(Worker *w, const WorkerCall *call, Error *err)
{
    const WorkerEntry *entry = &w->entries[call->entry];
    LibraryCall **library = &w->loaded[call->entry].library;
    if (!entry->library || *library)
        return 0;
    void *tensors[MAX_TENSORS];
    memcpy(tensors, w->memory, sizeof tensors);
    if (lay_out_memory(w, call, err) < 0 || library_prepare(library, entry->library, &entry->task, tensors, err) < 0)
        return -1;
    return w->libraries.stream ? 0 : replay_open(&w->libraries, library_stream(*library), err);
}

// Returns 1 if the worker can go on.
static int serve(Worker *w, const WorkerCall *call, Error *err)
{
    if (prepare_library(w, call, err) < 0 || lay_out_memory(w, call, err) < 0)
        return -1;
    Answer answer = {0};
    Buffer outputs = {0};
    time_call(&answer, w, call);
    int status = answer.outcome == CALL_RAN ? inspect(&answer, &outputs, w, call, err) : 0;
    if (status == 0 && (fd_write_all(STDOUT_FILENO, &answer, sizeof answer) < 0 ||
                        fd_write_all(STDOUT_FILENO, buffer_text(&outputs), outputs.size) < 0))
        status = fail_errno(err, "cannot answer the judge");
    buffer_free(&outputs);
    return status < 0 ? -1 : answer.outcome == CALL_RAN;
}

int worker_main(Error *err)
{
    Worker worker = {0};
    int status = read_order(&worker, err) < 0 || set_up(&worker, err) < 0 ? -1 : 1;
    for (size_t i = 0; status == 1 && i < worker.order.call_count; i++)
        status = serve(&worker, &worker.calls[i], err);
    free(worker.entries);
    free(worker.calls);
    free(worker.loaded);
    return status < 0 ? -1 : 0;
}
