#include "base/memory.h"
#include "cli/desk.h"

#include <stdlib.h>
#include <string.h>

static int work(Answer *out, Desk *desk, Error *err)
{
    const Args *args = desk->args;
    char *text = xstrdup(args->operands[0]), *rest = text;
    const char *name = strsep(&rest, "=");
    Words values = {0};
    for (const char *value; (value = strsep(&rest, ","));)
        words_add(&values, value);
    double length = args_number(args, "length", args_has(args, "probe") ? PROBE_LENGTH : 1);
    Idea idea;
    int status = values.count == 0 || values.count > SWEEP_MAX_VALUES
                     ? fail_usage(err, "'%.200s' is not a setting with 1 to %d values, as in MATRIX_LR=0.02,0.04,0.08",
                                  args->operands[0], SWEEP_MAX_VALUES)
                     : desk_need_baseline(desk, err);
    if (status == 0 && (status = desk_read_idea(&idea, desk, err)) == 0)
        status = tool_sweep(out, &desk->bench, idea, name, &values, length, err);
    words_free(&values);
    free(text);
    return status;
}

static int run(const Args *args, Error *err)
{
    return desk_run(args, false, work, err);
}

static const Option options[] = {
    {"probe", OPTION_FLAG, NULL, "short trainings, as in `try --probe`", 0, 0},
    {"length", OPTION_NUMBER, "FRACTION", "of each, as a part of the full training (1; with --probe, 0.25)", 0.01, 1},
    {"no-wait", OPTION_FLAG, NULL, "beside a run, return once they are queued; the same command gets the results", 0,
     0},
    {0},
};

const Command cmd_sweep = {
    .name = "sweep",
    .summary = "train the working files with several values of a setting",
    .operands = "NAME=VALUE,VALUE...",
    .min_operands = 1,
    .max_operands = 1,
    .details =
        "Prints each value's score beside that of the tag's best at the same length. It never moves the branch:\n"
        "`try --set` the value that you choose.\n",
    .examples = "autoresearch sweep MATRIX_LR=0.02,0.04,0.08 --probe\n",
    .options = {desk_options, options, train_options, serving_options},
    .run = run,
};
