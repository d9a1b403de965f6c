#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "cli/command.h"
#include "records/layout.h"

#include <glob.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// A tag's folder, results/DATASET/tags/TAG, taken apart.
typedef struct {
    const char *dir, *tag;
} Running;

// It cuts the paths in `folders`, and the result points into them.
static size_t find_running(Running *out, glob_t *folders, const char *only_dir, const char *only_tag)
{
    size_t count = 0;
    for (size_t i = 0; i < folders->gl_pathc; i++) {
        const char *tag = strrchr(folders->gl_pathv[i], '/') + 1;
        const char *dir = dirname(dirname(folders->gl_pathv[i]));
        if ((!only_dir || strcmp(dir, only_dir) == 0) && (!only_tag || strcmp(tag, only_tag) == 0) &&
            tag_is_running(NULL, dir, tag))
            out[count++] = (Running){dir, tag};
    }
    return count;
}

// A file, not a signal, so that it also reaches a run on another host that shares the folder.
static int ask_to_stop(const Running *running, bool now, Error *err)
{
    const char *request = now ? STOP_NOW : "";
    char *path = tag_path(running->dir, running->tag, STOP_FILE);
    int status = file_replace(path, request, strlen(request), 0644, err);
    if (status == 0)
        printf("%s (%s) will stop %s\n", running->tag, running->dir, now ? "now" : "after its current experiment");
    free(path);
    return status;
}

static int run(const Args *args, Error *err)
{
    char *only_dir = NULL;
    if (args_has(args, "dataset") && results_dir_of(&only_dir, args_text(args, "dataset", ""), err) < 0)
        return EXIT_USAGE;
    glob_t folders = {0};
    char *pattern = lab_path(RESULTS_DIR "/*/tags/*");
    glob(pattern, 0, NULL, &folders);
    free(pattern);
    Running *running = xcalloc(folders.gl_pathc, sizeof *running);
    size_t count = find_running(running, &folders, only_dir, args_text(args, "tag", NULL));
    int status = count ? 0
                       : fail(err, "no %srun is going in this lab; `autoresearch status` lists its tags",
                              only_dir || args_has(args, "tag") ? "such " : "");
    for (size_t i = 0; i < count && status == 0; i++)
        status = ask_to_stop(&running[i], args_has(args, "now"), err);
    for (size_t i = 0; i < count; i++) {
        while (status == 0 && args_has(args, "wait") && tag_is_running(NULL, running[i].dir, running[i].tag))
            clock_sleep(0.1);
    }
    free(running);
    globfree(&folders);
    free(only_dir);
    return status;
}

static const Option options[] = {
    {"tag", OPTION_TEXT, "TAG", "stop only this tag", 0, 0},
    {"dataset", OPTION_TEXT, "NAME", "stop only the runs on this dataset", 0, 0},
    {"now", OPTION_FLAG, NULL, "kill the current training, which a resumed run does again", 0, 0},
    {"wait", OPTION_FLAG, NULL, "return only when the run has ended", 0, 0},
    {0},
};

const Command cmd_stop = {
    .name = "stop",
    .summary = "end the lab's runs after their current experiment",
    .details = "The experiment in progress is trained and judged, no other starts, and the final check is left out.\n"
               "The command that started a run resumes it.\n",
    .examples = "autoresearch stop   # every run in this lab\n"
                "autoresearch stop --tag wide --now --wait   # one tag, at once\n",
    .options = {options},
    .run = run,
};
