#include "base/file.h"
#include "base/text.h"
#include "cli/night_options.h"
#include "records/layout.h"
#include "report/compare.h"

#include <stdio.h>
#include <stdlib.h>

static const Option options[] = {
    {"by", OPTION_TEXT, "dataset|tag|card|model", "colour the runs by this, and give each group's mean gain", 0, 0},
    {"output", OPTION_TEXT, "FILE",
     "where to write the charts (default: results/compare.html; for named files, ./compare.html)", 0, 0},
    {.name = "json", .help = "print the comparison as one JSON object"},
    {0},
};

static int show(const Comparison *comparison, const char *path, const Args *args, Error *err)
{
    if (comparison->count == 0)
        return fail(err, "no run has a score to compare yet; `autoresearch status` shows how they stand");
    Buffer text = {0};
    if (!args_has(args, "json"))
        comparison_append_text(&text, comparison);
    int status = comparison_write_page(comparison, path, err);
    if (status == 0 && args_has(args, "json")) {
        cJSON *json = comparison_to_json(comparison);
        cJSON_AddStringToObject(json, "report", path);
        json_print(json);
        cJSON_Delete(json);
    } else if (status == 0) {
        buffer_puts(&text, "Wrote ");
        text_append_printable(&text, path, false);
        buffer_putc(&text, '\n');
    }
    fputs(buffer_text(&text), stdout);
    buffer_free(&text);
    return status;
}

static int run(const Args *args, Error *err)
{
    Nights nights;
    int status = night_options_require(&nights, args, err);
    if (status == 0) {
        char *results = lab_path(RESULTS_DIR), *usual = lab_path(RESULTS_DIR "/compare.html");
        bool in_lab = args->operand_count == 0 && path_is_dir(results);
        char *path = output_path(args, "compare.html", in_lab ? usual : "compare.html");
        Comparison comparison = comparison_of(&nights, (Grouping)(1 + args_choice(args, "by", -1)));
        status = show(&comparison, path, args, err);
        comparison_free(&comparison);
        free(path);
        free(usual);
        free(results);
    }
    nights_free(&nights);
    return status;
}

const Command cmd_compare = {
    .name = "compare",
    .summary = "compare runs across datasets, tags, cards or LLMs",
    .operands = "[FILE.tsv | DIR]...",
    .max_operands = 200,
    .details =
        "Prints a table, and writes a page with charts of convergence, baseline against best, memory, and the "
        "settings that won. Runs are ranked, and val_bpb is shown, only where they share their data, protocol, "
        "card, build and promoted kernels. Otherwise it says what differs, and gives each run's gain over its own "
        "baseline.\n",
    .examples = "autoresearch compare # every run of this lab\n"
                "autoresearch compare --dataset climbmix --by model # the mean gain of each LLM\n"
                "autoresearch compare h100-lab rtx4090-lab old/results.tsv --by card\n",
    .options = {options, night_options},
    .run = run,
};
