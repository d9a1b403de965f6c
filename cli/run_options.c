#include "cli/run_options.h"

#include "base/text.h"
#include "report/html/report.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

const Option run_options[] = {
    {"tag", OPTION_TEXT, "TAG", "the name of this line of experiments and of its branch (default: the dataset's)", 0,
     0},
    {"max", OPTION_INT, "N", "end once the tag has N experiments, the baseline included", 1, 1e8},
    {"max-hours", OPTION_NUMBER, "HOURS", "end before the tag has run this long, the final check included", 1e-5, 1e6},
    {"max-dollars", OPTION_NUMBER, "DOLLARS", "end once the LLM has cost the tag this much (default: 20)", 1e-6, 1e9},
    {"judge", OPTION_TEXT, "noise|strict", "keep wins that stand out from the noise (default), or any lower score", 0,
     0},
    {"final-seeds", OPTION_INT, "N", "seeds of the final check on held-out rows: 2 or more, or 0 for none (3)", 0,
     MAX_FINAL_SEEDS},
    {"no-early-stop", OPTION_FLAG, NULL, "let hopeless trainings run to their end", 0, 0},
    {"llm-share", OPTION_NUMBER, "FRACTION", "the LLM's share of the trials, at most; 1 leaves the tuner none", 0.01,
     1},
    {"timeout", OPTION_NUMBER, "SECONDS",
     "kill a training after this long (default: from the budget and the best's time)", 0.1, 1e8},
    {"parallel", OPTION_INT, "N", "train N experiments at once, one on each card", 1, MAX_SLOTS},
    {"executor", OPTION_TEXT, "local|slurm", "train in child processes (default), or in Slurm jobs", 0, 0},
    {"slurm-option", OPTION_TEXT, "OPTION",
     "for sbatch and srun, as in --slurm-option=--partition=gpu; may be repeated", 0, 0},
    {"launcher", OPTION_TEXT, "COMMAND", "start each trainer through this, such as 'numactl --localalloc'", 0, 0},
    {"on-finish", OPTION_TEXT, "COMMAND", "run this at the end, with the summary as JSON on its standard input", 0, 0},
    {0},
};

volatile sig_atomic_t run_interrupt;

static void on_signal(int number)
{
    if (number == SIGINT || number == SIGTERM)
        run_interrupt = number;
}

void run_catch_signals(int first, int second, int flags)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART | flags};
    sigaction(first, &action, NULL);
    sigaction(second, &action, NULL);
}

void run_on_finish(const char *command, const cJSON *summary, FILE *out)
{
    enum { TIMEOUT_SECONDS = 3600 };
    Buffer input = {0};
    json_append(&input, summary);
    buffer_putc(&input, '\n');
    char *argv[] = {"/bin/sh", "-c", (char *)command, NULL};
    ProcessOptions options = {.argv = argv,
                              .environment = ENV_NO_KEYS,
                              .input = input.data,
                              .input_size = input.size,
                              .timeout_seconds = TIMEOUT_SECONDS};
    Process process;
    Error err;
    if (process_run(&process, &options, &err) < 0 || process_check(&process, "the --on-finish command", &err) < 0)
        fprintf(stderr, "warning: %s\n", err.message);
    else
        fputs(buffer_text(&process.errors), stderr);
    fputs(buffer_text(&process.out), out);
    process_free(&process);
    buffer_free(&input);
}

static void append_option(Buffer *out, const GivenOption *given)
{
    buffer_printf(out, "%s--%s", out->size ? " " : "", given->option->name);
    if (given->text) {
        buffer_putc(out, given->text[0] == '-' ? '=' : ' ');
        text_append_shell_word(out, given->text);
    }
}

void run_describe_command(Buffer *command, Buffer *start, const Args *args, const char *starting)
{
    buffer_printf(command, "autoresearch %s", args->command->name);
    for (size_t i = 0; i < args->given_count; i++) {
        const GivenOption *given = &args->given[i];
        const char *name = given->option->name;
        if (fnmatch("!(on-finish|agent|detach|json)", name, FNM_EXTMATCH) == 0 &&
            !(strcmp(name, "base-url") == 0 && strpbrk(given->text, "@?")))
            append_option(command, given);
        if (fnmatch(starting, name, FNM_EXTMATCH) == 0)
            append_option(start, given);
    }
}

void run_write_report(cJSON *summary, const Run *run, FILE *out)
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
