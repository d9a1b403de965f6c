#include "base/json.h"
#include "base/memory.h"
#include "kernel_search/search/tune.h"

#include <stdlib.h>

#define OURS "ours"
static const char *const modes[] = {"back_to_back", "with_pauses"};
static const Rules mode_rules[] = {{.rounds = 25}, {.rounds = 11, .mean_pause_seconds = 1e-3}};
static const LibraryKind rivals[] = {LIBRARY_LT_TUNED, LIBRARY_LT_FIRST, LIBRARY_CUBLAS, LIBRARY_TRAINER};

static void enter(Benchmark *benchmark, const cJSON *best)
{
    for (size_t i = 0; i < COUNT_OF(rivals); i++)
        if (library_can(rivals[i], &benchmark->task))
            benchmark_add(benchmark, (Implementation){.library = rivals[i]});
    benchmark->has_incumbent = benchmark->count > 0;
    if (best)
        benchmark_add(benchmark, (Implementation){.source = xstrdup(json_string(best, "source", ""))});
}

static void add_times(cJSON *row, const char *mode, const Benchmark *benchmark)
{
    cJSON *times = cJSON_AddObjectToObject(row, mode);
    for (const Implementation *who = benchmark->implementations; who < benchmark->implementations + benchmark->count;
         who++) {
        if (who->seconds > 0)
            cJSON_AddNumberToObject(times, who->library ? library_name(who->library) : OURS, 1e3 * who->seconds);
        else
            cJSON_AddStringToObject(times, "verdict", kernel_verdict_name(who->verdict));
    }
}

static void compare_with_trainer(cJSON *summary, const cJSON *rows, const char *mode)
{
    double logs = 0;
    int shapes = 0, won = 0;
    for (const cJSON *row = rows->child; row; row = row->next) {
        double ours = json_number(json_get(row, mode), OURS, 0);
        double trainer = json_number(json_get(row, mode), library_name(LIBRARY_TRAINER), 0);
        if (ours <= 0 || trainer <= 0)
            continue;
        shapes++;
        won += ours < trainer;
        logs += log(trainer / ours);
    }
    cJSON *against = cJSON_AddObjectToObject(summary, "against_trainer");
    cJSON_AddNumberToObject(against, "shapes", shapes);
    cJSON_AddNumberToObject(against, "won", won);
    cJSON_AddNumberToObject(against, "speedup", shapes ? exp(logs / shapes) : NAN);
}

// Whether ours or the fallback serves a shape was settled by the search, so these times are not the best of two.
static cJSON *summarise(const cJSON *rows, const char *mode)
{
    double logs = 0, logs_alone = 0;
    int shapes = 0, timed = 0, won = 0;
    for (const cJSON *row = rows->child; row; row = row->next) {
        double ours = json_number(json_get(row, mode), OURS, 0);
        double tuned = json_number(json_get(row, mode), library_name(LIBRARY_LT_TUNED), 0);
        shapes += tuned > 0;
        if (tuned <= 0 || ours <= 0)
            continue;
        timed++;
        won += ours < tuned;
        logs_alone += log(tuned / ours);
        logs += json_bool(row, "chosen", false) ? log(tuned / ours) : 0;
    }
    cJSON *summary = cJSON_CreateObject();
    cJSON_AddNumberToObject(summary, "shapes", shapes);
    cJSON_AddNumberToObject(summary, "won", won);
    cJSON_AddNumberToObject(summary, "speedup_with_fallback", shapes ? exp(logs / shapes) : NAN);
    cJSON_AddNumberToObject(summary, "speedup_alone", timed ? exp(logs_alone / timed) : NAN);
    compare_with_trainer(summary, rows, mode);
    return summary;
}

int bench_tasks(cJSON **out, const Task *tasks, size_t count, const Archive *archive, const Testbed *testbed,
                Error *err)
{
    *out = cJSON_CreateObject();
    cJSON_AddStringToObject(*out, "card", testbed->card.chip);
    cJSON *rows = cJSON_AddArrayToObject(*out, "tasks");
    Benchmark *benchmarks = xcalloc(count, sizeof *benchmarks);
    int status = 0;
    for (size_t i = 0; i < count; i++) {
        const cJSON *best = NULL;
        archive_best(&best, 1, archive, tasks[i].name, testbed->card.chip);
        benchmarks[i].task = tasks[i];
        enter(&benchmarks[i], best);
        cJSON *row = json_add_item(rows);
        cJSON_AddStringToObject(row, "task", tasks[i].name);
        cJSON_AddItemToObject(row, "id", best ? cJSON_CreateString(json_string(best, "id", "")) : cJSON_CreateNull());
        cJSON_AddBoolToObject(row, "chosen", json_number(best, "speedup", 0) > 1);
        if (status == 0 && benchmarks[i].count == 0)
            status = fail(
                err,
                "nothing can be timed at %s: %s has no correct kernel for it on this card, and this build no library",
                tasks[i].name, archive->path);
    }
    for (size_t mode = 0; status == 0 && mode < COUNT_OF(modes); mode++) {
        status = benchmarks_run(benchmarks, count, &mode_rules[mode], testbed, err);
        for (size_t i = 0; i < count; i++)
            add_times(cJSON_GetArrayItem(rows, (int)i), modes[mode], &benchmarks[i]);
        cJSON_AddItemToObject(*out, modes[mode], summarise(rows, modes[mode]));
    }
    for (size_t i = 0; i < count; i++)
        benchmark_free(&benchmarks[i]);
    free(benchmarks);
    return status;
}

static void append_time(Buffer *out, const cJSON *times, const char *name)
{
    if (json_number(times, name, 0) > 0)
        buffer_printf(out, " %14.1f", 1e3 * json_number(times, name, 0));
    else
        buffer_printf(out, " %14s", strcmp(name, OURS) == 0 ? json_string(times, "verdict", "-") : "-");
}

void bench_append_table(Buffer *out, const cJSON *bench)
{
    static const char *const titles[] = {"microseconds, back to back", "microseconds, with pauses"};
    buffer_printf(out, "%s\n", json_string(bench, "card", ""));
    for (size_t mode = 0; mode < COUNT_OF(modes); mode++) {
        buffer_printf(out, "\n%-40s %14s", titles[mode], OURS);
        for (size_t i = 0; i < COUNT_OF(rivals); i++)
            buffer_printf(out, " %14s", library_name(rivals[i]));
        for (const cJSON *row = json_get(bench, "tasks")->child; row; row = row->next) {
            buffer_printf(out, "\n%-40s", json_string(row, "task", ""));
            append_time(out, json_get(row, modes[mode]), OURS);
            for (size_t i = 0; i < COUNT_OF(rivals); i++)
                append_time(out, json_get(row, modes[mode]), library_name(rivals[i]));
        }
        const cJSON *summary = json_get(bench, modes[mode]);
        if (json_number(summary, "speedup_alone", NAN) > 0)
            buffer_printf(
                out,
                "\nours beat tuned cuBLASLt at %g of %g shapes; geometric mean %.3fx alone, and %.3fx with it "
                "as the fallback where the search lost",
                json_number(summary, "won", 0), json_number(summary, "shapes", 0),
                json_number(summary, "speedup_alone", 0), json_number(summary, "speedup_with_fallback", 0));
        const cJSON *against = json_get(summary, "against_trainer");
        if (json_number(against, "shapes", 0) > 0)
            buffer_printf(out, "\nours beat the trainer's kernel at %g of %g shapes; geometric mean %.3fx",
                          json_number(against, "won", 0), json_number(against, "shapes", 0),
                          json_number(against, "speedup", 0));
        buffer_putc(out, '\n');
    }
}
