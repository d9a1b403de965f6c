#include "cli/night_options.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/progress.h"
#include "base/text.h"
#include "records/layout.h"

#include <stdlib.h>

const Option night_options[] = {
    {.name = "dataset", .type = OPTION_TEXT, .value = "NAME", .help = "only this dataset"},
    {.name = "tag", .type = OPTION_TEXT, .value = "TAG", .help = "only this tag"},
    {0},
};

int night_options_read(Nights *out, const Args *args, Error *err)
{
    *out = (Nights){.dataset = args_text(args, "dataset", NULL), .tag = args_text(args, "tag", NULL)};
    for (int i = 0; i < args->operand_count; i++)
        if (nights_add(out, args->operands[i], err) < 0)
            return -1;
    char *lab = lab_path(".");
    int status = args->operand_count == 0 ? nights_add(out, lab, err) : 0;
    free(lab);
    if (status == 0 && out->problem)
        progress_note("warning: passed over %s", out->problem);
    return status;
}

int night_options_require(Nights *out, const Args *args, Error *err)
{
    if (night_options_read(out, args, err) < 0)
        return -1;
    return nights_require(out, args->operand_count ? args->operands[0] : ".", err);
}

char *output_path(const Args *args, const char *name, const char *fallback)
{
    const char *given = args_text(args, "output", "");
    if (text_ends_with(given, "/"))
        return xformat("%s%s", given, name);
    return path_is_dir(given) ? xformat("%s/%s", given, name) : xstrdup(*given ? given : fallback);
}
