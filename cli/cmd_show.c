#include "cli/desk.h"

static int work(Answer *out, Desk *desk, Error *err)
{
    int number = -1;
    if (desk->args->operand_count > 0 && desk_read_number(&number, desk->args->operands[0], err) != 0)
        return EXIT_USAGE;
    if (!desk->bench.dir || (number < 0 && !desk->bench.tag))
        return fail(err,
                    "this lab has no such experiments yet; `autoresearch try --description baseline` makes the first");
    return tool_show(out, &desk->bench, number, err);
}

static int run(const Args *args, Error *err)
{
    return desk_run(args, true, work, err);
}

static const Option options[] = {DESK_DATASET_OPTION, {0}};

const Command cmd_show = {
    .name = "show",
    .summary = "show an experiment: its change, verdict, curve, profile, norms and log",
    .operands = "[EXP]",
    .max_operands = 1,
    .details = "Also gives the noise, and an estimate of how much of the change was speed and how much was learning.\n"
               "With no experiment, shows the tag: its best, its keeps, and its latest experiments and probes.\n",
    .examples = "autoresearch show exp7\n"
                "autoresearch show --json   # the tag at a glance\n",
    .options = {desk_options, options},
    .run = run,
};
