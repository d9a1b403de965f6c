#include "agent/judge/final_check.h"
#include "cli/desk.h"

static int run(const Args *args, Error *err)
{
    return desk_run(args, false, desk_finish, err);
}

static const Option options[] = {
    DESK_DATASET_OPTION,
    {"final-seeds", OPTION_INT, "N", "seeds of the final check (3)", 2, MAX_FINAL_SEEDS},
    {0},
};

const Command cmd_finish = {
    .name = "finish",
    .summary = "check a tag's winner on held-out rows, and write the report",
    .details =
        "Does what `run` does at its end, for a tag that was driven with `try` or was stopped: trains baseline and\n"
        "winner on fresh seeds, unless this winner has been checked. The tag can go on afterwards.\n",
    .examples = "autoresearch finish --tag mar5\n",
    .options = {desk_options, options, serving_options},
    .run = run,
};
