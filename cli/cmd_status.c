#include "base/clock.h"
#include "base/terminal.h"
#include "cli/night_options.h"
#include "report/status.h"

#include <stdio.h>
#include <unistd.h>

enum { PIPE_COLUMNS = 240 };

static const Option options[] = {
    {.name = "json", .help = "print one JSON object; with --watch, one a line"},
    {.name = "watch", .help = "keep it up to date until Ctrl-C"},
    {"interval", OPTION_NUMBER, "SECONDS", "between updates of --watch (default 2)", 0.1, 86400},
    {0},
};

static void print_status(const Nights *nights, const Args *args)
{
    if (args_has(args, "json")) {
        cJSON *json = status_to_json(nights);
        json_print(json);
        cJSON_Delete(json);
        return;
    }
    Buffer text = {0};
    if (args_has(args, "watch"))
        buffer_puts(&text, isatty(STDOUT_FILENO) ? "\033[H\033[J" : "\n");
    if (nights->count == 0)
        buffer_puts(&text, "No results yet. `autoresearch run` starts a night of experiments.\n");
    TextStyle style = {terminal_columns(STDOUT_FILENO, PIPE_COLUMNS), terminal_has_colour(STDOUT_FILENO)};
    status_append(&text, nights, style);
    fputs(buffer_text(&text), stdout);
    buffer_free(&text);
}

static int run(const Args *args, Error *err)
{
    Nights nights;
    const char *place = args->operand_count ? args->operands[0] : ".";
    int status = night_options_read(&nights, args, err);
    if (status == 0 && (nights.dataset || nights.tag) && !args_has(args, "watch"))
        status = nights_require(&nights, place, err);
    while (status == 0) {
        print_status(&nights, args);
        if (!args_has(args, "watch") || ferror(stdout))
            break;
        clock_sleep(args_number(args, "interval", 2));
        status = nights_add(&nights, place, err);
    }
    nights_free(&nights);
    return status;
}

const Command cmd_status = {
    .name = "status",
    .summary = "show each run's progress, best score and last keeps",
    .operands = "[FILE.tsv | DIR]",
    .max_operands = 1,
    .details = "Reads the lab that the current folder is in, or the given lab, dataset folder or results file. Other "
               "projects' "
               "results.tsv files work too, also after a spreadsheet has saved them. A run that was killed shows as "
               "dead, not as running.\n",
    .examples = "autoresearch status # every dataset and tag of this lab\n"
                "autoresearch status --watch # the same, kept up to date\n"
                "autoresearch status ../autoresearch/results.tsv --json # another project's log, for a script\n",
    .options = {options, night_options},
    .run = run,
};
