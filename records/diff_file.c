#include "records/diff_file.h"

#include "base/file.h"
#include "base/memory.h"
#include "records/layout.h"

#include <git2.h>
#include <stdlib.h>
#include <string.h>

// `from` is NULL for a new file.
static int append_patch(Buffer *out, const char *path, const char *from, const char *to, Error *err)
{
    if (from && strcmp(from, to) == 0)
        return 0;
    git_patch *patch = NULL;
    git_buf text = {0};
    int status = 0;
    if (git_patch_from_buffers(&patch, from, from ? strlen(from) : 0, path, to, strlen(to), path, NULL) < 0 ||
        git_patch_to_buf(&text, patch) < 0)
        status = fail(err, "cannot make the diff of %s", path);
    else
        buffer_append(out, text.ptr, text.size);
    git_buf_dispose(&text);
    git_patch_free(patch);
    return status;
}

int diff_resolved(Buffer *out, Repo *repo, const Experiment *experiment, Error *err)
{
    Source from = {0}, to = {0};
    char *parent = xformat("%s^", experiment->commit.hex);
    // What a baseline builds on need not hold a source.
    bool failed = (repo_read_source(&from, repo, parent, err) < 0 && experiment->parent >= 0) ||
                  repo_read_source(&to, repo, experiment->commit.hex, err) < 0 ||
                  append_patch(out, SOURCE_CONFIG_PATH, from.config, to.config, err) < 0 ||
                  append_patch(out, SOURCE_MODEL_PATH, from.model, to.model, err) < 0;
    source_free(&to);
    source_free(&from);
    free(parent);
    return failed ? -1 : 0;
}

bool diff_file_read(Buffer *out, const char *dir, int experiment)
{
    static const char *const names[] = {RESOLVED_DIFF_FILE, DIFF_FILE};
    bool found = false;
    for (size_t i = 0; i < COUNT_OF(names) && !found; i++) {
        char *path = experiment_path(dir, experiment, names[i]);
        found = file_read(out, path, (size_t)8 * SOURCE_MAX_BYTES, &(Error){0}) == 0;
        free(path);
    }
    return found;
}
