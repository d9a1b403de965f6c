#include "agent/loop/outside_agent.h"
#include "agent/loop/run.h"
#include "base/daemon.h"
#include "base/file.h"
#include "base/progress.h"
#include "base/store/lock.h"
#include "base/text.h"
#include "cli/llm_options.h"
#include "cli/run_options.h"
#include "cli/train_options.h"
#include "prepare/prepare.h"
#include "records/git.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { AGENT_HOURS = 12, AGENT_RESTARTS = 12 };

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

// Nothing here can count what an outside agent spends, so its time is always bounded.
static int read_agent(RunOptions *out, const Args *args, Error *err)
{
    out->agent = args_text(args, "agent", NULL);
    out->agent_restarts = (int)args_int(args, "agent-restarts", AGENT_RESTARTS);
    if (env_text(AGENT_TAG_VARIABLE))
        return fail_usage(err,
                          "an agent that `run` started cannot start another run; `autoresearch try` joins its own");
    if (!out->agent)
        return args_has(args, "agent-restarts") ? fail_usage(err, "--agent-restarts needs --agent COMMAND") : 0;
    if (!out->agent[strspn(out->agent, " \t\n")])
        return fail_usage(err, "--agent needs a command, such as 'codex exec'");
    if (!out->llm.service && !out->llm.model && !out->llm.base_url)
        out->llm.service = "none";
    if (out->max_hours == 0) {
        out->max_hours = AGENT_HOURS;
        progress_note("With --agent, the tag ends after %d hours unless --max-hours says otherwise.", AGENT_HOURS);
    }
    return 0;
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
    int status = read_agent(out, args, err);
    if (status == 0)
        status = read_launch(&out->launch, args, err);
    if (status == 0)
        status = out->launch.executor == EXECUTOR_SLURM ? read_slurm_setup(setup, &out->launch, args, err)
                                                        : train_setup_read(setup, args, err);
    out->hardware = setup->hardware;
    out->protocol = setup->protocol;
    out->source = &setup->source;
    out->sandbox = setup->sandbox;
    return status;
}

// It waits for a command that is serving the tag's queue.
static int open_in_turn(Run **out, const RunOptions *options, Error *err)
{
    char *dir = NULL;
    if (results_dir_of(&dir, options->protocol.dataset, err) < 0)
        return -1;
    const char *tag = options->tag ? options->tag : strrchr(dir, '/') + 1;
    int turn = tag_check_name(tag, err) < 0 ? -1 : tag_take_turn(dir, tag, LOCK_ANNOUNCED, err);
    int status = turn < 0 ? -1 : run_open(out, options, err);
    if (turn >= 0)
        close(turn);
    free(dir);
    return status;
}

static int run_to_end(const RunOptions *options, const Args *args, int detaching, Error *err)
{
    Run *run = NULL;
    if (open_in_turn(&run, options, err) < 0) {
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
    run_write_report(summary, run, options->out);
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
    run_describe_command(&command, &start, args, "@(rev|preset|set)");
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
    {"agent", OPTION_TEXT, "COMMAND", "let this coding agent do the research, outside the sandbox and --max-dollars", 0,
     0},
    {"agent-restarts", OPTION_INT, "N", "give it up after N restarts in a row in which it asks for no training (12)", 0,
     1000},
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
                "autoresearch run --tag wide --preset tuned --parallel 8   # one experiment on each card\n"
                "autoresearch run --max-hours 8 --agent ./my-agent.sh   # a coding agent does the research\n",
    .options = {run_options, train_options, llm_options, own_options},
    .run = run,
};
