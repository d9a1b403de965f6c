#include "cli/desk.h"

static int work(Answer *out, Desk *desk, Error *err)
{
    if (!desk->has_baseline)
        return desk_check_alone(out, desk, err);
    desk_detect_hardware(desk, &(Error){0}); // a run on Slurm has none here, and the memory is then left out
    Idea idea;
    int status = desk_read_idea(&idea, desk, err);
    return status ? status : tool_check(out, &desk->bench, idea, err);
}

static int run(const Args *args, Error *err)
{
    return desk_run(args, true, work, err);
}

static const Option options[] = {DESK_FROM_OPTION, {0}};

const Command cmd_check = {
    .name = "check",
    .summary = "compile the working files, and train nothing",
    .details = "Prints the errors, or else the model's size and memory, how it differs from the tag's best, and which\n"
               "experiment it repeats, if any. It takes `try`'s protocol options.\n",
    .examples = "autoresearch check   # the working files\n"
                "autoresearch check --set DEPTH=12 --json   # whether a deeper model fits\n",
    .options = {desk_options, options, train_options},
    .run = run,
};
