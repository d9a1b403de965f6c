#include "base/file.h"
#include "cli/desk.h"

#include <stdlib.h>
#include <string.h>

static int read_whole(char **out, const char *path, Error *err)
{
    Buffer bytes = {0};
    int status = file_read(&bytes, strcmp(path, "-") == 0 ? "/dev/stdin" : path, SOURCE_MAX_BYTES, err);
    if (status == 0 && source_decode(out, buffer_text(&bytes), bytes.size, err) < 0)
        status = fail_within(err, "%s", path);
    buffer_free(&bytes);
    return status;
}

static int run(const Args *args, Error *err)
{
    char *whole = NULL, *lab = source_lab_root();
    int status = lab ? 0 : fail(err, "this folder is not in a lab; `autoresearch init` makes one");
    if (status == 0 && args_has(args, "write"))
        status = read_whole(&whole, args_text(args, "write", ""), err);
    NotesEdit edit = {.add = args_text(args, "add", NULL),
                      .find = args_text(args, "find", NULL),
                      .whole = whole,
                      .section = args_text(args, "section", NULL),
                      .replace = args_text(args, "replace", NULL),
                      .version = args_text(args, "version", NULL)};
    Answer answer = {0};
    if (status == 0)
        status = tool_notes(&answer, edit, err);
    free(whole);
    free(lab);
    return desk_print(&answer, args, status, err);
}

static const Option options[] = {
    {"add", OPTION_TEXT, "TEXT", "add a paragraph, such as a belief with the experiments that show it", 0, 0},
    {"section", OPTION_TEXT, "NAME", "the heading to add it under (Beliefs), such as Plan", 0, 0},
    {"find", OPTION_TEXT, "TEXT", "text that occurs once, to be replaced", 0, 0},
    {"replace", OPTION_TEXT, "TEXT", "what takes its place; it may be empty", 0, 0},
    {"write", OPTION_TEXT, "FILE", "replace the whole notebook with this file, or with - standard input", 0, 0},
    {"version", OPTION_TEXT, "VERSION", "for --write: the one that was read, so that nobody's edit is lost", 0, 0},
    {"json", OPTION_FLAG, NULL, "print the answer as one JSON object", 0, 0},
    {0},
};

const Command cmd_notes = {
    .name = "notes",
    .summary = "read or change the lab's notebook",
    .details =
        "The notebook, results/notebook.md, holds what is believed, the experiments that show it, and the plan. It\n"
        "belongs to the lab, not to a tag. You may also edit the file, even while a run goes on.\n",
    .examples = "autoresearch notes\n"
                "autoresearch notes --add 'Half the batch wins (exp3); a quarter does not (exp5).'\n"
                "autoresearch notes --section Plan --add 'Retune the rates at depth 10.'\n",
    .options = {options},
    .run = run,
};
