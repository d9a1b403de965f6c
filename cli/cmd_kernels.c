#include "backends/cuda/jit/promoted.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/progress.h"
#include "base/text.h"
#include "cli/llm_options.h"
#include "cli/train_options.h"
#include "kernel_search/judge/worker.h"
#include "kernel_search/search/export.h"
#include "kernel_search/search/promote.h"
#include "kernel_search/search/search.h"
#include "kernel_search/search/survey.h"
#include "kernel_search/search/tune.h"
#include "kernel_search/task/toolchain.h"
#include "prepare/prepare.h"
#include "records/layout.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ACTION_NAMES "list|check|search|bench|promote|demote|export"
enum { DEFAULT_TIMEOUT_SECONDS = 10, DEFAULT_TURNS = 8, ASSUMED_SMS = 132 };

typedef struct {
    const Args *args;
    Testbed testbed;
    Archive archive;
    Task *tasks;
    size_t task_count;
} Session;

static void print_safely(Buffer *text)
{
    text_print(stdout, buffer_text(text));
    buffer_free(text);
}

// Prints whichever form was asked for, and releases the text.
static void print_result(const Session *session, const cJSON *json, Buffer *text)
{
    if (args_has(session->args, "json"))
        json_print(json);
    else
        text_print(stdout, buffer_text(text));
    buffer_free(text);
}

static int find_card(Session *session, Error *err)
{
    if (hardware_find_card(&session->testbed.card, 0, err) < 0)
        return fail_within(err, "kernels run on an NVIDIA card (`kernels check --compile-for 90` needs none)");
    archive_set_aside_stale(&session->archive, &session->testbed.card);
    return 0;
}

// Says nothing of whether it is right, so it leaves no record.
static int check_without_card(Session *session, Implementation *who, Error *err)
{
    session->testbed.card =
        (Hardware){.capability = (int)args_int(session->args, "compile-for", 0), .processors = ASSUMED_SMS};
    if (implementation_build(who, session->tasks, &session->testbed, err) < 0)
        return -1;
    const char *verdict = who->verdict ? kernel_verdict_name(who->verdict) : "compiled";
    Buffer text = {0};
    text_append_printable(&text, who->verdict ? who->reason.message : buffer_text(&who->compiler_log), true);
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "verdict", verdict);
    cJSON_AddStringToObject(json, who->verdict ? "error" : "compiler", buffer_text(&text));
    if (args_has(session->args, "json"))
        json_print(json);
    else
        printf("%s: %s\n", verdict, buffer_text(&text));
    cJSON_Delete(json);
    buffer_free(&text);
    return who->verdict != KERNEL_CORRECT;
}

static KernelSearch search_of(Session *session)
{
    const Args *args = session->args;
    return (KernelSearch){.archive = &session->archive,
                          .testbed = &session->testbed,
                          .against = args_text(args, "against", NULL),
                          .hint = args_text(args, "hint", NULL),
                          .use_tools = !args_has(args, "no-tools"),
                          .turns = (int)args_int(args, "turns", DEFAULT_TURNS),
                          .max_hours = args_number(args, "max-hours", 0),
                          .started = clock_now()};
}

// Judges a file, and archives the attempt.
static int judge_file(cJSON **record, Session *session, const Task *task, const char *path, Error *err)
{
    KernelSearch search = search_of(session);
    char *source = NULL;
    if (toolchain_read_source(&source, path, err) < 0 || kernel_judge(record, &search, task, source, "check", err) < 0)
        return -1;
    return archive_append(&session->archive, *record, err);
}

static int check(Session *session, Error *err)
{
    const char *path = session->args->operands[2];
    if (args_has(session->args, "compile-for")) {
        Implementation who = {0};
        int status = toolchain_read_source(&who.source, path, err) < 0 ? -1 : check_without_card(session, &who, err);
        implementation_free(&who);
        return status;
    }
    cJSON *record = NULL;
    int status = find_card(session, err) < 0 ? -1 : judge_file(&record, session, session->tasks, path, err);
    if (record) {
        Buffer text = {0};
        attempt_append_feedback(&text, record);
        print_result(session, record, &text);
    }
    return status < 0 ? -1 : !json_bool(record, "correct", false);
}

static void print_winner(const Session *session, const Benchmark *benchmark)
{
    Buffer text = {0};
    const Implementation *who =
        benchmark->count > benchmark->has_incumbent ? &benchmark->implementations[benchmark->count - 1] : NULL;
    Knobs knobs = {0};
    if (who)
        declaration_knobs(&knobs, who->source, &(Error){0});
    buffer_printf(&text, "%-40s", benchmark->task.name);
    for (int i = 0; i < knobs.count; i++)
        buffer_printf(&text, " %s=%lld", knobs.items[i].name, (long long)knobs.items[i].choices[0]);
    if (!who)
        buffer_printf(&text, " no setting was correct; see %s", session->archive.path);
    else if (who->verdict != KERNEL_CORRECT)
        buffer_printf(&text, " %s: %s", kernel_verdict_name(who->verdict), who->reason.message);
    else
        buffer_printf(&text, " %.4g ms", 1e3 * who->seconds);
    if (who && benchmark_speedup(benchmark, who) > 0)
        buffer_printf(&text, ", %.3fx the incumbent", benchmark_speedup(benchmark, who));
    buffer_putc(&text, '\n');
    print_safely(&text);
}

static int search_settings(Session *session, Error *err)
{
    const char *from = args_text(session->args, "from", NULL);
    if (!from && session->testbed.card.capability != 90)
        return fail(err, "the built-in kernels are for Hopper; name one with `//@ tune` lines in --from");
    char *source = NULL;
    Benchmark *benchmarks = xcalloc(session->task_count, sizeof *benchmarks);
    int status = from ? toolchain_read_source(&source, from, err) : 0;
    bool found = false;
    for (size_t i = 0; status == 0 && i < session->task_count; i++) {
        benchmarks[i].task = session->tasks[i];
        status = benchmark_add_incumbent(&benchmarks[i], args_text(session->args, "against", NULL), err);
    }
    if (status == 0)
        status = tune_benchmarks(benchmarks, session->task_count, source, &session->archive, &session->testbed, err);
    for (Benchmark *benchmark = benchmarks; benchmark < benchmarks + session->task_count; benchmark++) {
        if (status == 0)
            print_winner(session, benchmark);
        found |=
            benchmark->count > benchmark->has_incumbent && benchmark->implementations[benchmark->count - 1].seconds > 0;
        benchmark_free(benchmark);
    }
    free(benchmarks);
    free(source);
    return status < 0 ? -1 : !found;
}

// Returns whether the archive has a correct kernel for the task.
static bool print_best(const Session *session, const Task *task)
{
    const cJSON *best = NULL;
    Buffer text = {0};
    archive_best(&best, 1, &session->archive, task->name, session->testbed.card.chip);
    buffer_printf(&text, "%s: %s", task->name, best ? "the best is " : "no correct kernel yet\n");
    if (best) {
        buffer_printf(&text, "%s in %s\n", json_string(best, "id", ""), session->archive.path);
        attempt_append_feedback(&text, best);
    }
    print_safely(&text);
    return best != NULL;
}

static int search_with_llm(Session *session, Llm *llm, Error *err)
{
    KernelSearch search = search_of(session);
    const char *from = args_text(session->args, "from", NULL);
    LlmReply reply = {0};
    cJSON *record = NULL;
    bool found = false;
    search.llm = llm;
    int status = llm_check(&reply, llm, err);
    llm_reply_free(&reply);
    if (status == 0)
        llm_say_cap(llm);
    for (const Task *task = session->tasks; status == 0 && task < session->tasks + session->task_count; task++) {
        status = remeasure_attempts(&session->archive, task, search.against, &session->testbed, err);
        if (status == 0 && from)
            status = judge_file(&record, session, task, from, err);
        if (status == 0)
            status = kernel_search(&search, task, record, err);
        found |= status == 0 && print_best(session, task);
    }
    if (llm_spent(llm).dollars > 0)
        progress_note("%s cost $%.2f", llm_model(llm), llm_spent(llm).dollars);
    return status < 0 ? -1 : !found;
}

static int search(Session *session, Error *err)
{
    LlmOptions options = llm_options_read(session->args);
    Llm *llm = NULL;
    if (find_card(session, err) < 0 || llm_open(&llm, &options, err) < 0)
        return -1;
    if (!llm && !options.service)
        progress_note("No LLM is configured (see `autoresearch key`), so only a kernel's settings are searched");
    if (!llm)
        return search_settings(session, err);
    int status = search_with_llm(session, llm, err);
    llm_close(llm);
    return status;
}

static int export(Session *session, Error *err)
{
    if (archive_export(&session->archive, args_text(session->args, "format", "sakana")) == 0)
        return fail(err, "%s has no attempt that makes such a row; `kernels search` adds some", session->archive.path);
    return fflush(stdout) != 0 || ferror(stdout) ? fail_errno(err, "cannot write the rows") : 0;
}

static void print_survey(const Session *session, const SurveyRow *rows, size_t count, const Hardware *hardware)
{
    cJSON *json = cJSON_CreateArray();
    Buffer text = {0};
    buffer_printf(&text, "One micro-batch on %s\n%-46s %5s %9s %9s %9s\n", hardware->chip, "task", "calls", "ms",
                  "limit ms", "best found");
    for (const SurveyRow *row = rows; row < rows + count; row++) {
        const cJSON *best = NULL;
        archive_best(&best, 1, &session->archive, row->task, hardware->chip);
        double limit = row->limit_seconds > 0 ? 1e3 * row->limit_seconds : NAN;
        double speedup = json_number(best, "speedup", NAN);
        cJSON *item = json_add_item(json);
        cJSON_AddStringToObject(item, "task", row->task);
        cJSON_AddNumberToObject(item, "calls", row->calls);
        cJSON_AddNumberToObject(item, "ms", 1e3 * row->seconds);
        cJSON_AddNumberToObject(item, "limit_ms", limit);
        cJSON_AddNumberToObject(item, "best_speedup", speedup);
        buffer_printf(&text, "%-46s %5d %9.3f", row->task, row->calls, 1e3 * row->seconds);
        if (limit > 0)
            buffer_printf(&text, " %9.3f", limit);
        if (speedup > 0)
            buffer_printf(&text, " %9.3fx", speedup);
        buffer_putc(&text, '\n');
    }
    buffer_puts(&text, "\nOther sizes, and folders of your own, are tasks too: see `autoresearch kernels --help`.\n");
    print_result(session, json, &text);
    cJSON_Delete(json);
}

// The model that `train` would run. The caller releases *out, which starts as NULL, also on failure.
static int plan_from_args(Plan **out, Hardware *hardware, const Args *args, Error *err)
{
    const char *name = args_text(args, "dataset", NULL);
    TrainSetup setup = {0};
    Dataset *dataset = NULL;
    int status = train_setup_read(&setup, args, err);
    if (status == 0 && name && (prepare_if_missing(name, err) < 0 || dataset_open(&dataset, name, err) < 0))
        status = -1;
    CompileOptions compile = {setup.protocol.seq, dataset ? dataset_info(dataset)->vocab : DEFAULT_VOCAB, setup.sandbox,
                              &setup.hardware};
    if (status == 0)
        status = source_resolve(out, &setup.source, &compile, err);
    *hardware = setup.hardware;
    if (dataset)
        dataset_close(dataset);
    source_free(&setup.source);
    return status;
}

static int list_trainers_tasks(Session *session, Error *err)
{
    Hardware hardware;
    Plan *plan = NULL;
    SurveyRow *rows = NULL;
    size_t count = 0;
    int status = plan_from_args(&plan, &hardware, session->args, err);
    if (status == 0)
        status = survey_plan(&rows, &count, plan, &hardware, err);
    if (status == 0) {
        archive_set_aside_stale(&session->archive, &hardware);
        print_survey(session, rows, count, &hardware);
    }
    free(rows);
    plan_free(plan);
    return status;
}

static int list(Session *session, Error *err)
{
    if (session->task_count == 0)
        return list_trainers_tasks(session, err);
    if (args_has(session->args, "json"))
        return fail_usage(err, "`kernels list TASK` is text alone, and takes no --json");
    Buffer text = {0};
    task_describe(&text, session->tasks);
    print_safely(&text);
    return 0;
}

static int bench(Session *session, Error *err)
{
    cJSON *result = NULL;
    Buffer text = {0};
    int status = find_card(session, err);
    for (size_t i = 0; status == 0 && i < session->task_count; i++)
        status = remeasure_attempts(&session->archive, &session->tasks[i], NULL, &session->testbed, err);
    if (status == 0)
        status = bench_tasks(&result, session->tasks, session->task_count, &session->archive, &session->testbed, err);
    if (status == 0) {
        bench_append_table(&text, result);
        print_result(session, result, &text);
    }
    cJSON_Delete(result);
    return status;
}

static void print_promoted(const Hardware *card)
{
    Promoted *all = NULL;
    size_t count = promoted_load(&all, card);
    Buffer text = {0};
    if (count == 0)
        buffer_printf(&text, "No kernel is promoted on %s.\n", card->chip);
    for (const Promoted *kernel = all; kernel < all + count; kernel++) {
        buffer_printf(&text, "%-46s %s ", kernel->task.name, kernel->id);
        if (kernel->problem.message[0])
            buffer_printf(&text, "left out: %s\n", kernel->problem.message);
        else
            buffer_printf(&text, "took a step from %.4f to %.4f ms\n", kernel->before_ms, kernel->after_ms);
    }
    print_safely(&text);
    promoted_free(all, count);
}

static int promote(Session *session, Error *err)
{
    if (find_card(session, err) < 0)
        return -1;
    if (session->task_count == 0) {
        print_promoted(&session->testbed.card);
        return 0;
    }
    Hardware hardware;
    Plan *plan = NULL;
    bool any = false;
    int status = plan_from_args(&plan, &hardware, session->args, err);
    for (size_t i = 0; status == 0 && i < session->task_count; i++) {
        Buffer text = {0};
        int outcome = kernel_promote(&text, &session->tasks[i], plan, &session->archive, &session->testbed, err);
        any |= outcome > 0;
        status = outcome < 0 ? -1 : 0;
        print_safely(&text);
    }
    plan_free(plan);
    return status ? status : !any;
}

static int demote(Session *session, Error *err)
{
    int status = find_card(session, err);
    for (size_t i = 0; status == 0 && i < session->task_count; i++)
        status = promoted_remove(&session->tasks[i], &session->testbed.card, err);
    return status;
}

typedef struct {
    const char *name, *operands;
    int least, most, files; // of operands; the last `files` of them are not tasks
    const char *options;    // each between spaces
    int (*run)(Session *session, Error *err);
} KernelAction;

#define JUDGING " archive no-sandbox call-timeout "
#define LLM "llm model base-url effort reply-tokens llm-timeout llm-idle input-price output-price "
static const KernelAction actions[] = {
    {"list", "[TASK]", 0, 1, 0, " archive json dataset preset set seq backend rev no-sandbox ", list},
    {"export", "[--format " EXPORT_FORMATS "]", 0, 0, 0, " archive format ", export},
    {"check", "TASK FILE.cu", 2, 2, 1, JUDGING "against compile-for no-tools json ", check},
    {"search", "TASK...", 1, 1000, 0, JUDGING LLM "against from hint turns max-dollars max-hours no-tools ", search},
    {"bench", "TASK...", 1, 1000, 0, JUDGING "json ", bench},
    {"promote", "[TASK...]", 0, 1000, 0, JUDGING "dataset preset set seq rev ", promote},
    {"demote", "TASK...", 1, 1000, 0, " ", demote},
};

static int check_usage(const KernelAction *action, const Args *args, Error *err)
{
    int count = args->operand_count - 1;
    if (count < action->least || count > action->most)
        return fail(err, "write `autoresearch kernels %s %s`", action->name, action->operands);
    for (size_t i = 0; i < args->given_count; i++)
        if (!text_lists(action->options, args->given[i].option->name))
            return fail(err, "`kernels %s` takes no --%s", action->name, args->given[i].option->name);
    return 0;
}

static int perform(const KernelAction *action, const Args *args, Error *err)
{
    if (check_usage(action, args, err) < 0)
        return EXIT_USAGE;
    Session session = {
        .args = args,
        .testbed = {.confined = !args_has(args, "no-sandbox"),
                    .timeout_seconds = (unsigned)args_int(args, "call-timeout", DEFAULT_TIMEOUT_SECONDS)},
        .tasks = xcalloc((size_t)args->operand_count, sizeof(Task))};
    int status = 0;
    for (int i = 1; status == 0 && i < args->operand_count - action->files; i++)
        status = task_open(&session.tasks[session.task_count++], args->operands[i], err) < 0 ? EXIT_USAGE : 0;
    char *labs_archive = lab_path(DEFAULT_ARCHIVE);
    if (status == 0)
        status = archive_open(&session.archive, args_text(args, "archive", labs_archive), err);
    if (status == 0)
        status = action->run(&session, err);
    archive_close(&session.archive);
    free(labs_archive);
    free(session.tasks);
    return status;
}

static int run(const Args *args, Error *err)
{
    if (strcmp(args->operands[0], "worker") == 0)
        return worker_main(err);
    for (size_t i = 0; i < COUNT_OF(actions); i++)
        if (strcmp(actions[i].name, args->operands[0]) == 0)
            return perform(&actions[i], args, err);
    return fail_usage(err, "'%s' is not one of " ACTION_NAMES, args->operands[0]);
}

static const Option options[] = {
    {"against", OPTION_TEXT, "FILE.cu", "the kernel to beat, or cublaslt (default: the trainer's own)", 0, 0},
    {"from", OPTION_TEXT, "FILE.cu", "search: the kernel to start from", 0, 0},
    {"hint", OPTION_TEXT, "TEXT", "search: your own advice to the LLM", 0, 0},
    {"turns", OPTION_INT, "N", "search: how many kernels to ask the LLM for, at each task (8)", 1, 1e6},
    {"max-dollars", OPTION_NUMBER, "DOLLARS", "search: ask no more once the LLM has cost this much (20)", 1e-6, 1e9},
    {"max-hours", OPTION_NUMBER, "HOURS", "search: ask no more after this long", 1e-5, 1e6},
    {"compile-for", OPTION_INT, "SM", "check: only compile and inspect, as for a card such as 90", 80, 199},
    {"call-timeout", OPTION_INT, "SECONDS", "after this long, one call of a kernel is a hang (10)", 1, 3600},
    {"no-tools", OPTION_FLAG, NULL, "do not run Nsight Compute or compute-sanitizer", 0, 0},
    {"archive", OPTION_TEXT, "FILE", "the record of attempts (" DEFAULT_ARCHIVE ")", 0, 0},
    {"format", OPTION_TEXT, EXPORT_FORMATS, "export: a row for each attempt, chats, or scored groups (sakana)", 0, 0},
    {"json", OPTION_FLAG, NULL, "print the result as JSON", 0, 0},
    {0},
};

const Command cmd_kernels = {
    .name = "kernels",
    .summary = "search for faster CUDA kernels, under a judge that checks every element",
    .operands = ACTION_NAMES " [TASK...] [FILE.cu]",
    .min_operands = 1,
    .max_operands = 1001,
    .details = "A task is " MATMUL_FORM ",\n"
               "attention:BxHxSxD[:wWINDOW], or a folder of your own. A kernel is device code, with `//@` lines that\n"
               "declare its launches. check exits with 1 if the kernel is rejected, and promote if it promoted none.\n",
    .examples =
        "autoresearch kernels list   # the trainer's kernels, by their time above the card's limit\n"
        "autoresearch kernels search attention:8x4x2048x128 --turns 20 --max-dollars 5\n"
        "autoresearch kernels export --format chat > rows.jsonl   # for fine-tuning\n"
        "autoresearch kernels check product:4096x4096x512 mine.cu   # judge one kernel\n"
        "autoresearch kernels search product:131072x512x2048:nn --llm none   # tiles, stages and clusters\n"
        "autoresearch kernels bench product:131072x512x2048:nn   # the best so far beside cuBLAS and cuBLASLt\n"
        "autoresearch kernels promote product:131072x512x2048:nn --preset original   # use it, if a step is faster\n",
    .options = {options, llm_options, plan_options},
    .run = run,
};
