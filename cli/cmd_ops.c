#include "base/json.h"
#include "cli/command.h"
#include "plan/source.h"

#include <stdio.h>
#include <stdlib.h>

static int run(const Args *args, Error *err)
{
    (void)err;
    char *reference = source_reference();
    if (args_has(args, "json")) {
        cJSON *json = cJSON_CreateObject();
        cJSON_AddStringToObject(json, "reference", reference);
        json_print(json);
        cJSON_Delete(json);
    } else {
        fputs(reference, stdout);
    }
    free(reference);
    return 0;
}

static const Option options[] = {
    {"json", OPTION_FLAG, NULL, "print it as the member \"reference\" of a JSON object", 0, 0},
    {0},
};

const Command cmd_ops = {
    .name = "ops",
    .summary = "print the reference to everything that train/model.c can say",
    .operands = "",
    .details = "This is the text that an LLM is given: the declarations of ops.h and of its parts.\n",
    .examples = "autoresearch ops | less\n"
                "autoresearch ops --json\n",
    .options = {options},
    .run = run,
};
