#include "cli/desk.h"

static int work(Answer *out, Desk *desk, Error *err)
{
    if (!desk->has_baseline)
        return fail(err, "there is no such tag with a baseline in this lab; `autoresearch status` lists its tags");
    return tool_ablate(out, &desk->bench, err);
}

static int run(const Args *args, Error *err)
{
    return desk_run(args, false, work, err);
}

static const Option options[] = {
    DESK_DATASET_OPTION,
    {"no-wait", OPTION_FLAG, NULL, "beside a run, return once they are queued; the same command gets the results", 0,
     0},
    {0},
};

const Command cmd_ablate = {
    .name = "ablate",
    .summary = "measure what each kept change is worth",
    .details =
        "Trains the tag's best on a fresh seed, and then again without each keep in turn: one full training for\n"
        "each keep, and one more. It never moves the branch. The report shows the results.\n",
    .examples = "autoresearch ablate --tag mar5\n",
    .options = {desk_options, options, serving_options},
    .run = run,
};
