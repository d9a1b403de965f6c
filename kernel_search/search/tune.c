#include "kernel_search/search/tune.h"

#include "base/memory.h"
#include "base/progress.h"

#include <stdlib.h>

enum { MAX_SETTINGS = 256 };

extern const char kernel_matmul_text[], kernel_matmul_f32_text[];

// Enough to rank; only the winner gets the full rules.
static const Rules screening_rules = {.rounds = 7};

// Its `require` lines say whether it can do the task.
static const char *kernel_built_in(const Task *task)
{
    return task->tensors[task->input_count].type == ELEMENT_F32 ? kernel_matmul_f32_text : kernel_matmul_text;
}

// Settings that the file's own requirements rule out are left out.
static int add_settings(Benchmark *screening, const char *source, const Testbed *testbed, Error *err)
{
    Knobs knobs;
    if (declaration_knobs(&knobs, source, err) < 0)
        return -1;
    int total = 1;
    for (int i = 0; i < knobs.count; i++)
        total *= knobs.items[i].count;
    if (total > MAX_SETTINGS)
        return fail(err, "the `tune` lines give %d settings; the limit is %d", total, MAX_SETTINGS);
    Error why = {0};
    for (int setting = 0; setting < total; setting++) {
        int chosen[MAX_KNOBS];
        for (int i = 0, rest = setting; i < knobs.count; rest /= knobs.items[i++].count)
            chosen[i] = rest % knobs.items[i].count;
        char *text = declaration_with_choices(source, &knobs, chosen);
        Declaration declaration;
        if (declaration_resolve(&declaration, text, &screening->task, testbed->card.processors, &why) == 0)
            benchmark_add(screening, (Implementation){.source = text});
        else
            free(text);
    }
    if (screening->count == 0)
        progress_note("%s: no setting of the kernel fits: %s", screening->task.name, why.message);
    return 0;
}

static int archive_entrants(Archive *archive, const Benchmark *benchmark, bool only_failures, const Testbed *testbed,
                            Error *err)
{
    for (size_t i = benchmark->has_incumbent; i < benchmark->count; i++) {
        const Implementation *who = &benchmark->implementations[i];
        if ((!only_failures || who->verdict != KERNEL_CORRECT) &&
            archive_append(archive, attempt_record(benchmark, who, "tune", testbed), err) < 0)
            return -1;
    }
    return 0;
}

static void advance_fastest(Benchmark *final, const Benchmark *screening)
{
    const Implementation *best = NULL;
    for (const Implementation *who = screening->implementations; who < screening->implementations + screening->count;
         who++)
        if (who->seconds > 0 && (!best || who->seconds < best->seconds))
            best = who;
    if (best)
        benchmark_add(final, (Implementation){.source = xstrdup(best->source)});
}

int tune_benchmarks(Benchmark *benchmarks, size_t count, const char *source, Archive *archive, const Testbed *testbed,
                    Error *err)
{
    Benchmark *screenings = xcalloc(count, sizeof *screenings);
    int status = 0;
    for (size_t i = 0; status == 0 && i < count; i++) {
        // No incumbent runs here to set the bound, so precision is left to the final.
        screenings[i].task = benchmarks[i].task;
        for (int j = 0; j < screenings[i].task.tensor_count; j++)
            screenings[i].task.tensors[j].tolerance = 0.02;
        if (!source && element_is_fp8(screenings[i].task.tensors[0].type))
            status = fail(err, "no built-in kernel takes FP8; use an LLM, or --from a file with `//@ tune` lines");
        else
            status = add_settings(&screenings[i], source ? source : kernel_built_in(&screenings[i].task), testbed, err);
    }
    if (status == 0)
        status = benchmarks_run(screenings, count, &screening_rules, testbed, err);
    for (size_t i = 0; status == 0 && i < count; i++) {
        advance_fastest(&benchmarks[i], &screenings[i]);
        status = archive_entrants(archive, &screenings[i], true, testbed, err);
    }
    if (status == 0)
        status = benchmarks_run(benchmarks, count, &full_rules, testbed, err);
    for (size_t i = 0; i < count; i++) {
        if (status == 0)
            status = archive_entrants(archive, &benchmarks[i], false, testbed, err);
        benchmark_free(&screenings[i]);
    }
    free(screenings);
    return status;
}
