#include "agent/loop/run.h"
#include "base/daemon.h"
#include "base/file.h"
#include "base/text.h"
#include "cli/llm_options.h"
#include "cli/run_options.h"
#include "cli/train_options.h"
#include "prepare/prepare.h"
#include "records/git.h"
#include "report/html/report.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

static void append_option(Buffer *out, const GivenOption *given)
{
    buffer_printf(out, "%s--%s", out->size ? " " : "", given->option->name);
    if (given->text) {
        buffer_putc(out, given->text[0] == '-' ? '=' : ' ');
        text_append_shell_word(out, given->text);
    }
}

// The record of the command leaves out what does not bear on results and what may hold a secret.
static void describe_command(Buffer *command, Buffer *start, const Args *args)
{
    buffer_puts(command, "autoresearch run");
    for (size_t i = 0; i < args->given_count; i++) {
        const GivenOption *given = &args->given[i];
        const char *name = given->option->name;
        if (fnmatch("!(on-finish|detach|json)", name, FNM_EXTMATCH) == 0 &&
            !(strcmp(name, "base-url") == 0 && strpbrk(given->text, "@?")))
            append_option(command, given);
        if (fnmatch("@(rev|preset|set)", name, FNM_EXTMATCH) == 0)
            append_option(start, given);
    }
}

static int read_launch(Launch *out, const Args *args, Error *err)
{
    out->executor = strcmp(args_text(args, "executor", "local"), "slurm") == 0 ? EXECUTOR_SLURM : EXECUTOR_LOCAL;
    out->launcher = args_text(args, "launcher", NULL);
    const char *option;
    for (size_t i = 0; (option = args_nth(args, "slurm-option", i)); i++) {
        if (out->executor != EXECUTOR_SLURM)
            return fail_usage(err, "--slurm-option needs --executor slurm");
        if (option[0] != '-')
            return fail_usage(
                err, "--slurm-option '%s' is not an option; write it as in --slurm-option=--partition=gpu", option);
        words_add(&out->slurm_options, option);
    }
    return 0;
}

// This host may have no card, so a job is asked. Unless told otherwise it wants one, and fails without.
static int read_slurm_setup(TrainSetup *setup, Launch *launch, const Args *args, Error *err)
{
    const char *backend = args_text(args, "backend", env_text("AUTORESEARCH_BACKEND"));
    bool on_cpu = backend && strcmp(backend, "cpu") == 0, asks_for_card = false;
    for (size_t i = 0; i < launch->slurm_options.count; i++) {
        const char *option = launch->slurm_options.items[i];
        asks_for_card |=
            text_starts_with(option, "--gres") || text_starts_with(option, "--gpus") || text_starts_with(option, "-G");
    }
    if (!on_cpu && !asks_for_card)
        words_add(&launch->slurm_options, "--gres=gpu:1");
    Hardware hardware;
    if (launch_slurm_hardware(&hardware, launch, on_cpu ? "cpu" : "cuda", err) < 0)
        return -1;
    return train_setup_read_for(setup, args, &hardware, err);
}

static int read_options(RunOptions *out, TrainSetup *setup, const Args *args, Error *err)
{
    *out = (RunOptions){
        .tag = args_text(args, "tag", NULL),
        .rev = args_text(args, "rev", NULL),
        .max = (int)args_int(args, "max", 0),
        .max_hours = args_number(args, "max-hours", 0),
        .max_dollars = args_number(args, "max-dollars", 0),
        .judge = strcmp(args_text(args, "judge", "noise"), "strict") == 0 ? JUDGE_STRICT : JUDGE_NOISE,
        .early_stop = !args_has(args, "no-early-stop"),
        .final_seeds = (int)args_int(args, "final-seeds", 3),
        .timeout_seconds = args_number(args, "timeout", 0),
        .slots = (int)args_int(args, "parallel", 1),
        .llm = llm_options_read(args),
        .llm_share = args_number(args, "llm-share", 0),
        .out = args_has(args, "json") ? stderr : stdout,
        .interrupt = &run_interrupt,
    };
    if (out->tag && tag_check_name(out->tag, err) < 0)
        return EXIT_USAGE;
    if (out->final_seeds == 1)
        return fail_usage(err, "--final-seeds 1 cannot give an uncertainty; use 2 or more, or 0 for no final check");
    int status = read_launch(&out->launch, args, err);
    if (status == 0)
        status = out->launch.executor == EXECUTOR_SLURM ? read_slurm_setup(setup, &out->launch, args, err)
                                                        : train_setup_read(setup, args, err);
    out->hardware = setup->hardware;
    out->protocol = setup->protocol;
    out->source = &setup->source;
    out->sandbox = setup->sandbox;
    return status;
}

static void write_report(cJSON *summary, const Run *run, FILE *out)
{
    if (json_number(summary, "total", 0) == 0)
        return;
    char *path = NULL;
    Error err;
    if (report_write_for_run(&path, run_store(run)->journal.dir, run_store(run)->name, &err) < 0) {
        fprintf(stderr, "warning: no report was written: %s\n", err.message);
    } else {
        fprintf(out, "report: %s\n", path);
        cJSON_AddStringToObject(summary, "report", path);
    }
    free(path);
}

static int run_to_end(const RunOptions *options, const Args *args, int detaching, Error *err)
{
    Run *run = NULL;
    if (run_open(&run, options, err) < 0) {
        run_close(run);
        return -1;
    }
    // The first signal ends the run in good order, and a second of its kind at once.
    run_catch_signals(SIGINT, SIGTERM, SA_RESETHAND);
    if (detaching >= 0) {
        fprintf(options->out,
                "running in the background; `autoresearch status` shows it, and `autoresearch stop` ends it\n");
        if (args_has(args, "json")) {
            cJSON *status = run_summary(run);
            json_print(status);
            cJSON_Delete(status);
        }
        daemon_detach(detaching);
    }
    int status = run_experiments(run, err);
    cJSON *summary = run_summary(run);
    write_report(summary, run, options->out);
    run_close(run);

    // Whoever pressed Ctrl-C is there, and does not expect the machine to shut down.
    if (args_has(args, "on-finish") && !run_interrupt)
        run_on_finish(args_text(args, "on-finish", ""), summary, options->out);
    if (args_has(args, "json"))
        json_print(summary);
    cJSON_Delete(summary);
    if (status < 0)
        return -1;
    *err = (Error){0}; // it may hold a fault that was overcome, which main would print
    return run_interrupt ? 128 + run_interrupt : 0;
}

static bool tag_has_baseline(const RunOptions *options)
{
    char *dir = NULL;
    Error ignored; // run_open meets the same fault, and reports it
    if (results_dir_of(&dir, options->protocol.dataset, &ignored) < 0)
        return false;
    Journal journal;
    const char *name = options->tag ? options->tag : strrchr(dir, '/') + 1;
    int tag = journal_open(&journal, dir, &ignored) < 0 ? -1 : journal_find_tag(&journal, name);
    bool has_one = tag >= 0 && journal.tags[tag].baseline >= 0;
    journal_close(&journal);
    free(dir);
    return has_one;
}

// Preparing may be a long download, so the wrong folder is noticed first. A tag stays on the data that it began with,
// so only a new one asks for more.
static int prepare_lab(const RunOptions *options, Error *err)
{
    Repo *repo = NULL;
    if (repo_open(&repo, ".", err) < 0)
        return -1;
    repo_close(repo);
    const Protocol *protocol = &options->protocol;
    if (tag_has_baseline(options))
        return prepare_if_missing(protocol->dataset, err);
    return prepare_for_training(protocol->dataset, protocol_tokens_wanted(protocol, &options->hardware), err);
}

static int run(const Args *args, Error *err)
{
    run_catch_signals(SIGHUP, SIGPIPE, 0); // a closed terminal or pipe does not end a run
    // The fork comes before any thread or driver, and the checks after it, so their errors still reach the terminal.
    int detaching = -1, status = 0;
    if (args_has(args, "detach") && !daemon_fork(&detaching, &status, err))
        return status;

    RunOptions options;
    TrainSetup setup = {0};
    Buffer command = {0}, start = {0};
    status = read_options(&options, &setup, args, err);
    describe_command(&command, &start, args);
    options.command = buffer_text(&command);
    options.start = buffer_text(&start);
    if (status == 0)
        status = prepare_lab(&options, err) < 0 ? -1 : run_to_end(&options, args, detaching, err);
    buffer_free(&start);
    buffer_free(&command);
    words_free(&options.launch.slurm_options);
    source_free(&setup.source);
    return status;
}

static const Option own_options[] = {
    {"detach", OPTION_FLAG, NULL, "go on in the background once the checks have passed", 0, 0},
    {"json", OPTION_FLAG, NULL, "print the summary as JSON, and progress on standard error", 0, 0},
    {0},
};

const Command cmd_run = {
    .name = "run",
    .summary = "try changes one after another, and keep those that win",
    .details = "Trains a baseline, then asks an LLM or the built-in tuner for a change, commits it, trains it, and\n"
               "keeps it on the branch autoresearch/TAG if it wins by more than noise. Your files, index and HEAD are\n"
               "never touched. Results go to results/DATASET/. The same command resumes after any interruption.\n",
    .examples = "autoresearch run --max-hours 8 --max-dollars 10 --detach   # a night\n"
                "autoresearch run --dataset sample --budget 10 --max 6 --llm none   # a first try, with no key\n"
                "autoresearch run --tag wide --preset tuned --parallel 8   # one experiment on each card\n",
    .options = {run_options, train_options, llm_options, own_options},
    .run = run,
};
