#include "base/text.h"
#include "cli/night_options.h"
#include "report/html/report.h"
#include "report/status.h"

#include <stdio.h>
#include <stdlib.h>

static const Option options[] = {
    {"output", OPTION_TEXT, "FILE",
     "where to write it (default: the dataset's folder; for a results file, ./report.html)", 0, 0},
    {.name = "json", .help = "print the run's figures and the report's path as one JSON object"},
    {0},
};

static void print_outcome(const Nights *nights, const Night *night, const char *path, const Args *args)
{
    if (args_has(args, "json")) {
        cJSON *json = night_to_json(night);
        cJSON_AddNumberToObject(json, "skipped_lines", night->skipped_lines);
        cJSON_AddStringToObject(json, "report", path);
        json_print(json);
        cJSON_Delete(json);
        return;
    }
    Buffer text = {0};
    if (nights->count > 1) {
        buffer_puts(&text, night->name);
        buffer_printf(&text, " is the newest of %zu runs; --dataset and --tag choose another.\n", nights->count);
    }
    if (night->skipped_lines > 0)
        buffer_printf(&text, "Broken lines skipped: %d.\n", night->skipped_lines);
    buffer_printf(&text, "Wrote %s\n", path);
    text_print(stdout, text.data);
    buffer_free(&text);
}

static int run(const Args *args, Error *err)
{
    Nights nights;
    int status = night_options_require(&nights, args, err);
    if (status == 0) {
        const Night *night = nights_newest(&nights);
        char *usual = report_default_path(night), *path = output_path(args, "report.html", usual);
        status = report_write(night, path, err);
        if (status == 0)
            print_outcome(&nights, night, path, args);
        free(usual);
        free(path);
    }
    nights_free(&nights);
    return status;
}

const Command cmd_report = {
    .name = "report",
    .summary = "write the morning report, as one HTML file",
    .operands = "[FILE.tsv | DIR]",
    .max_operands = 1,
    .details = "The page opens with the gain and how sure it is, what changed, what it cost and the command that "
               "reproduces it. It needs no network. Its charts are also saved as SVG files beside it. Every run writes "
               "one when it ends.\n",
    .examples = "autoresearch report # the newest run of this lab\n"
                "autoresearch report --tag mar8 --output mar8.html\n"
                "autoresearch report ../autoresearch/results.tsv # another project's log\n",
    .options = {options, night_options},
    .run = run,
};
