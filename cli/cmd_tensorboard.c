#include "base/memory.h"
#include "base/text.h"
#include "cli/night_options.h"
#include "records/tensorboard.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int update(const Nights *nights, Error *err)
{
    const char *shown = NULL;
    for (const Night *night = nights->items; night < nights->items + nights->count; night++) {
        if (!night->journal)
            continue;
        if (night->tag && tensorboard_update(&(TensorboardMark){0}, night->journal,
                                             (int)(night->tag - night->journal->tags), err) < 0)
            return -1;
        if (shown && strcmp(shown, night->dir) == 0)
            continue;
        shown = night->dir;
        Buffer line = {0};
        char *folder = xformat("%s/" TENSORBOARD_DIR, night->dir);
        buffer_puts(&line, "tensorboard --logdir ");
        text_append_shell_word(&line, folder);
        buffer_putc(&line, '\n');
        text_print(stdout, line.data);
        free(folder);
        buffer_free(&line);
    }
    return shown ? 0 : fail(err, "a results file holds no curves; name a lab, or a folder with a journal.jsonl");
}

static int run(const Args *args, Error *err)
{
    Nights nights;
    int status = night_options_require(&nights, args, err) < 0 ? -1 : update(&nights, err);
    nights_free(&nights);
    return status;
}

const Command cmd_tensorboard = {
    .name = "tensorboard",
    .summary = "write any curves that TensorBoard lacks, and say how to open them",
    .operands = "[DIR]",
    .max_operands = 1,
    .details =
        "`run` and `train` write their curves to results/DATASET/tensorboard as they go. This adds those of a tag "
        "that has none there, from its records, and prints the command that shows each dataset.\n",
    .examples = "autoresearch tensorboard # every tag of this lab\n"
                "autoresearch tensorboard --tag mar8\n",
    .options = {night_options},
    .run = run,
};
