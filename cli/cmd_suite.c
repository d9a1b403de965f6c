#include "base/daemon.h"
#include "base/file.h"
#include "base/memory.h"
#include "cli/llm_options.h"
#include "cli/run_options.h"
#include "cli/subcommand.h"
#include "cli/train_options.h"
#include "prepare/catalogue.h"
#include "prepare/prepare.h"
#include "records/git.h"
#include "records/layout.h"
#include "report/night/heartbeat.h"
#include "report/suite.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_TAG "suite"
#define DEFAULT_HOURS "1"
enum { KEPT_ERROR_BYTES = 8192 };

static const Option options[] = {
    {.name = "status", .help = "show how far the suite has come, and start nothing"},
    {.name = "detach", .help = "go on in the background"},
    {.name = "json", .help = "print the suite's status as JSON, and progress on standard error"},
    {0},
};

// Passes on what the child says on standard error, and keeps the end of it.
static void relay_errors(Process *process, Buffer *kept)
{
    fputs(buffer_text(&process->errors), stderr);
    if (kept->size > KEPT_ERROR_BYTES && process->errors.size > 0)
        buffer_resize(kept, 0);
    buffer_append(kept, process->errors.data, process->errors.size);
    buffer_resize(&process->errors, 0);
}

// Runs and frees `words`. Fails with the child's own message, if it left one.
static int run_step(Words *words, bool quiet, Error *err)
{
    static const char prefix[] = "autoresearch: ";
    Process process;
    Buffer errors = {0};
    int status = subcommand_start(&process, words, quiet ? OUTPUT_CAPTURE : OUTPUT_INHERIT, OUTPUT_CAPTURE, err);
    for (bool ended = status < 0, told = false; !ended;) {
        ended = process_wait(&process, 0.5);
        fputs(buffer_text(&process.out), stderr);
        buffer_resize(&process.out, 0);
        relay_errors(&process, &errors);
        if (run_interrupt && !told)
            process_signal(&process, run_interrupt);
        told = run_interrupt;
    }
    const char *message = strstr(buffer_text(&errors), prefix);
    if (status == 0 && process_check(&process, words->items[1], err) < 0)
        status =
            message ? fail(err, "%.*s", (int)strcspn(message + strlen(prefix), "\n"), message + strlen(prefix)) : -1;
    process_free(&process);
    buffer_free(&errors);
    words_free(words);
    return status;
}

typedef struct {
    Suite suite;
    Words run_options;     // what every `run` gets
    const char *on_finish; // or NULL
    bool json;
    bool stopped; // by `autoresearch stop`
} Sweep;

static int prepare_entry(const Sweep *sweep, const SuiteEntry *entry, Error *err)
{
    Words words = {0};
    words_add(&words, PROGRAM_SELF);
    words_add(&words, "prepare");
    if (*entry->from)
        words_addf(&words, "--from=%s", entry->from);
    words_add(&words, "--");
    words_add(&words, entry->dataset);
    return run_step(&words, sweep->json, err);
}

static int run_entry(const Sweep *sweep, const SuiteEntry *entry, Error *err)
{
    Words words = {0};
    char *tag = suite_run_tag(&sweep->suite, entry);
    words_add(&words, PROGRAM_SELF);
    words_add(&words, "run");
    words_addf(&words, "--dataset=%s", entry->dataset);
    words_addf(&words, "--tag=%s", tag);
    words_addf(&words, "--rev=%s", sweep->suite.base.hex);
    for (size_t i = 0; i < sweep->run_options.count; i++)
        words_add(&words, sweep->run_options.items[i]);
    free(tag);
    return run_step(&words, sweep->json, err);
}

static int enter_stage(Sweep *sweep, SuiteEntry *entry, SuiteStage stage, const char *note, Error *err)
{
    suite_set_stage(entry, stage, note);
    return suite_save(&sweep->suite, err);
}

// Files named for a dataset that exists are prepared all the same, until its run has begun: `prepare` passes if they
// are what the dataset holds, and refuses to replace it with others.
static bool needs_preparing(const Suite *suite, const SuiteEntry *entry)
{
    Nights nights = {0};
    bool needs = !dataset_exists(entry->dataset) || (*entry->from && !suite_night(&nights, suite, entry));
    nights_free(&nights);
    return needs;
}

// Fails only if the suite cannot be saved. The dataset's own failure becomes its note.
static int work_on(Sweep *sweep, SuiteEntry *entry, Error *err)
{
    Error failure = {0};
    int status = 0;
    if (needs_preparing(&sweep->suite, entry)) {
        if (enter_stage(sweep, entry, STAGE_PREPARING, "", err) < 0)
            return -1;
        status = prepare_entry(sweep, entry, &failure);
    }
    if (status == 0 && !run_interrupt) {
        if (enter_stage(sweep, entry, STAGE_RUNNING, "", err) < 0)
            return -1;
        status = run_entry(sweep, entry, &failure);
    }
    if (run_interrupt)
        return 0;
    if (status < 0)
        return enter_stage(sweep, entry, STAGE_FAILED, failure.message, err);
    Nights nights = {0};
    const Night *night = suite_night(&nights, &sweep->suite, entry);
    const char *ending = night ? night->tag->ending : "";
    Heartbeat heartbeat = night ? heartbeat_read(night) : (Heartbeat){.phase = ""};
    sweep->stopped = strcmp(heartbeat.phase, "stopped") == 0;
    heartbeat_free(&heartbeat);
    SuiteStage stage = night && night->failed ? STAGE_FAILED : sweep->stopped ? STAGE_RUNNING : STAGE_DONE;
    status = enter_stage(sweep, entry, stage, ending, err);
    nights_free(&nights);
    return status;
}

static int add_operand(Suite *suite, const char *operand, Error *err)
{
    char *name = xformat("%.*s", (int)strcspn(operand, "="), operand), *folder = NULL;
    const char *from = operand + strlen(name) + (operand[strlen(name)] == '=');
    int status = dataset_folder_name(&folder, name, err);
    if (status < 0 && path_exists(operand))
        error_set(err, "'%s' is a path; give it a name, as in mine=%s", operand, operand);
    if (status == 0) {
        SuiteEntry *entry = suite_entry(suite, name);
        free(entry->from);
        char *real = realpath(from, NULL); // the suite may be resumed from another folder
        entry->from = real ? real : xstrdup(from);
    }
    free(folder);
    free(name);
    return status;
}

// Named datasets replace the list, and keep what they had reached.
static int list_datasets(Suite *suite, const Args *args, Error *err)
{
    Suite named = {0};
    int status = 0;
    for (int i = 0; status == 0 && i < args->operand_count; i++)
        status = add_operand(&named, args->operands[i], err);
    for (size_t i = 0; status == 0 && args_nth(args, "dataset", i); i++)
        status = add_operand(&named, args_nth(args, "dataset", i), err);
    bool wants_all = named.count == 0 && suite->count == 0;
    for (const CatalogueEntry *known = catalogue; wants_all && known->name; known++)
        if (known->repo)
            suite_entry(&named, known->name);
    for (SuiteEntry *entry = named.entries; entry < named.entries + named.count; entry++) {
        const SuiteEntry *before = suite_entry(suite, entry->dataset);
        suite_set_stage(entry, before->stage, before->note);
    }
    if (named.count > 0) {
        Suite replaced = {.entries = suite->entries, .count = suite->count};
        suite->entries = named.entries;
        suite->count = named.count;
        suite_free(&replaced);
    }
    return status;
}

// The working files, or --rev, are committed once, so that later edits and one dataset's gains reach no other.
static int choose_base(Suite *suite, const Args *args, Error *err)
{
    Repo *repo = NULL;
    Source source = {0};
    CommitId given = {0};
    Error unborn;
    const char *rev = args_text(args, "rev", NULL);
    char *ref = xformat("refs/autoresearch-suite/%s", suite->tag), *lab = lab_path(".");
    int status = repo_open(&repo, lab, err) < 0 || (rev && repo_resolve(&given, repo, rev, err) < 0) ? -1 : 0;
    if (status == 0 && rev && suite->base.hex[0] && strcmp(given.hex, suite->base.hex) != 0)
        status = fail(err, "the suite '%s' started from %.12s, and --rev %s is %.12s; choose a new --tag", suite->tag,
                      suite->base.hex, rev, given.hex);
    if (status == 0 && rev) {
        suite->base = given;
    } else if (status == 0 && !suite->base.hex[0]) {
        repo_resolve(&given, repo, "HEAD", &unborn);
        if (source_load(&source, lab, err) < 0 ||
            repo_commit(&suite->base, repo, given, &source, "Start a suite from the working files\n", err) < 0)
            status = -1;
    }
    if (status == 0)
        status = repo_set_ref(repo, ref, suite->base, err);
    source_free(&source);
    repo_close(repo);
    free(ref);
    free(lab);
    return status;
}

static double suite_dollars(const Args *args)
{
    return args_number(args, "max-dollars", LLM_DEFAULT_MAX_DOLLARS);
}

// With other options, such as a higher --max, a dataset that was done may have more to do.
static void read_run_options(Sweep *sweep, const Args *args)
{
    Suite *suite = &sweep->suite;
    subcommand_add_options(&sweep->run_options, args, run_options, " tag max-dollars on-finish ");
    subcommand_add_options(&sweep->run_options, args, train_options, " rev dataset ");
    subcommand_add_options(&sweep->run_options, args, llm_options, "");
    if (!args_has(args, "max") && !args_has(args, "max-hours"))
        words_add(&sweep->run_options, "--max-hours=" DEFAULT_HOURS);
    words_addf(&sweep->run_options, "--max-dollars=%.9g", suite_dollars(args) / (double)suite->count);
    Sha256 hash = sha256_begin();
    for (size_t i = 0; i < sweep->run_options.count; i++)
        sha256_add(&hash, sweep->run_options.items[i], strlen(sweep->run_options.items[i]) + 1);
    Digest given = sha256_end(&hash);
    for (size_t i = 0; i < suite->count && strcmp(given.hex, suite->options_hash.hex) != 0; i++)
        if (suite->entries[i].stage == STAGE_DONE)
            suite_set_stage(&suite->entries[i], STAGE_WAITING, "");
    suite->options_hash = given;
}

static void print_status(const Suite *suite, bool live, bool json)
{
    if (json) {
        cJSON *status = suite_status_to_json(suite, live);
        json_print(status);
        cJSON_Delete(status);
        return;
    }
    Buffer text = {0};
    suite_append_status(&text, suite, live);
    fputs(text.data, stdout);
    buffer_free(&text);
}

static int work_through(Sweep *sweep, Error *err)
{
    Suite *suite = &sweep->suite;
    FILE *out = sweep->json ? stderr : stdout;
    run_catch_signals(SIGINT, SIGTERM, 0);
    run_catch_signals(SIGHUP, SIGPIPE, 0); // as in a run, a closed terminal or pipe ends nothing
    int failed = 0;
    for (size_t i = 0; i < suite->count && !run_interrupt && !sweep->stopped; i++) {
        SuiteEntry *entry = &suite->entries[i];
        if (entry->stage == STAGE_DONE)
            continue;
        fprintf(out, "== %s (%zu of %zu) ==\n", entry->dataset, i + 1, suite->count);
        if (work_on(sweep, entry, err) < 0)
            return -1;
        failed += entry->stage == STAGE_FAILED;
        fputc('\n', out);
    }
    print_status(suite, false, sweep->json);
    fputs("`autoresearch compare` sets the runs side by side.\n", out);
    if (sweep->on_finish && !run_interrupt) {
        cJSON *summary = suite_status_to_json(suite, false);
        run_on_finish(sweep->on_finish, summary, out);
        cJSON_Delete(summary);
    }
    if (failed > 0)
        return fail(err, "%d of %zu datasets failed; the same command tries them again", failed, suite->count);
    return run_interrupt ? 128 + run_interrupt : 0;
}

// A mistyped name would otherwise show only when its turn came, hours later.
static void warn_of_unknown(const Suite *suite)
{
    for (const SuiteEntry *entry = suite->entries; entry < suite->entries + suite->count; entry++) {
        Error why;
        if (dataset_exists(entry->dataset))
            continue;
        if (*entry->from && !path_exists(entry->from))
            fprintf(stderr, "warning: %s will fail: its path does not exist\n", entry->dataset);
        if (!*entry->from && prepare_check_name(entry->dataset, &why) < 0)
            fprintf(stderr, "warning: %s will fail: %s\n", entry->dataset, why.message);
    }
}

static int run_suite(const char *tag, const Args *args, Error *err)
{
    int detaching = -1, status = 0;
    if (args_has(args, "detach") && !daemon_fork(&detaching, &status, err))
        return status;
    Source source = {0};
    Sandbox sandbox;
    status = source_from_args(&source, &sandbox, args, err); // a misspelt --set would fail on every dataset
    source_free(&source);
    char *dir = suites_dir();
    int claim = status == 0 ? tag_claim(dir, tag, err) : -1;
    free(dir);
    if (claim < 0)
        return status ? status : -1;
    Sweep sweep = {.on_finish = args_text(args, "on-finish", NULL), .json = args_has(args, "json")};
    if (suite_load(&sweep.suite, tag, err) < 0 || choose_base(&sweep.suite, args, err) < 0)
        status = -1;
    else if (list_datasets(&sweep.suite, args, err) < 0)
        status = EXIT_USAGE;
    if (status == 0) {
        read_run_options(&sweep, args);
        warn_of_unknown(&sweep.suite);
        if (strcmp(args_text(args, "llm", ""), "none") != 0)
            fprintf(sweep.json ? stderr : stdout,
                    "A paid LLM has a cap of $%.2f for the whole suite, $%.2f for each dataset (--max-dollars).\n",
                    suite_dollars(args), suite_dollars(args) / (double)sweep.suite.count);
        status = suite_save(&sweep.suite, err);
    }
    if (status == 0 && detaching >= 0) {
        print_status(&sweep.suite, true, sweep.json);
        daemon_detach(detaching);
    }
    if (status == 0)
        status = work_through(&sweep, err);
    words_free(&sweep.run_options);
    suite_free(&sweep.suite);
    close(claim);
    return status;
}

static int show_status(const char *tag, const Args *args, Error *err)
{
    Suite suite;
    char *dir = suites_dir();
    bool live = tag_is_running(NULL, dir, tag);
    free(dir);
    int status = suite_load(&suite, tag, err) < 0 || list_datasets(&suite, args, err) < 0 ? -1 : 0;
    if (status == 0)
        print_status(&suite, live, args_has(args, "json"));
    suite_free(&suite);
    return status;
}

static int run(const Args *args, Error *err)
{
    const char *tag = args_text(args, "tag", DEFAULT_TAG);
    if (tag_check_name(tag, err) < 0)
        return EXIT_USAGE;
    return args_has(args, "status") ? show_status(tag, args, err) : run_suite(tag, args, err);
}

const Command cmd_suite = {
    .name = "suite",
    .summary = "prepare and run several datasets in turn",
    .operands = "[NAME | NAME=PATH]...",
    .max_operands = 1000,
    .details =
        "Runs the named datasets, or else all that `autoresearch prepare --list` has from the hub. NAME=PATH "
        "prepares one from your files, and never replaces one. Each starts from the same base, on the branch "
        "autoresearch/TAG-NAME; TAG is '" DEFAULT_TAG "' unless --tag gives another.\n\n"
        "The options of `run` apply to each dataset; with neither --max nor --max-hours, each gets " DEFAULT_HOURS
        " hour. But --max-dollars is for the whole suite, in equal shares, and --on-finish runs once, at its end. One "
        "dataset's failure does not end the others, and the same command resumes.\n",
    .examples = "autoresearch suite --max-hours 2 --detach # every dataset, two hours each\n"
                "autoresearch suite climbmix fineweb-edu notes=../notes --max 20\n"
                "autoresearch suite --status\n",
    .options = {options, run_options, train_options, llm_options},
    .run = run,
};
