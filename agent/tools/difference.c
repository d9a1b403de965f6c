#include "agent/tools/difference.h"

#include "base/memory.h"

#include <git2.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_HUNKS = 60 }; // of a file; a proposal holds 128 edits

typedef struct {
    git_diff_hunk items[MOST_HUNKS];
    int count;
} Hunks;

static int take_hunk(const git_diff_delta *delta, const git_diff_hunk *hunk, void *context)
{
    (void)delta;
    Hunks *hunks = context;
    if (hunks->count == MOST_HUNKS)
        return -1;
    hunks->items[hunks->count++] = *hunk;
    return 0;
}

static size_t skip_lines(const char *text, size_t at, int lines)
{
    for (; lines > 0 && text[at]; lines--) {
        at += strcspn(text + at, "\n");
        at += text[at] == '\n';
    }
    return at;
}

static bool occurs_once(const char *text, size_t start, size_t end)
{
    size_t size = strlen(text), length = end - start;
    return length > 0 && memmem(text, size, text + start, length) == text + start &&
           !memmem(text + start + 1, size - start - 1, text + start, length);
}

// Adds the edit that replaces text[start..end), and returns the text after it. It takes over `text`.
static char *add_edit(Proposal *proposal, const char *file, char *text, size_t start, size_t end, const char *with,
                      size_t length)
{
    size_t first = start, last = end;
    for (bool back = true; !occurs_once(text, first, last) && (first > 0 || text[last]); back = !back) {
        if (!back) {
            last = skip_lines(text, last, 1);
        } else if (first > 0) {
            const char *newline = memrchr(text, '\n', first - 1);
            first = newline ? (size_t)(newline - text) + 1 : 0;
        }
    }
    char *find = xformat("%.*s", (int)(last - first), text + first);
    char *replace =
        xformat("%.*s%.*s%.*s", (int)(start - first), text + first, (int)length, with, (int)(last - end), text + end);
    proposal_add_edit(proposal, file, find, replace);
    char *edited = xformat("%.*s%s%s", (int)first, text, replace, text + last);
    free(replace);
    free(find);
    free(text);
    return edited;
}

static void add_edits(Proposal *proposal, const char *file, const char *from, const char *to)
{
    Hunks hunks = {0};
    git_diff_options options = {.version = GIT_DIFF_OPTIONS_VERSION, .flags = GIT_DIFF_FORCE_TEXT};
    git_libgit2_init();
    int code =
        git_diff_buffers(from, strlen(from), NULL, to, strlen(to), NULL, &options, NULL, NULL, take_hunk, NULL, &hunks);
    git_libgit2_shutdown();
    if (code != 0) {
        proposal_add_edit(proposal, file, from, to);
        return;
    }
    // Before each hunk the text is `to` already. An empty range is numbered by the line before it.
    char *text = xstrdup(from);
    for (const git_diff_hunk *hunk = hunks.items; hunk < hunks.items + hunks.count; hunk++) {
        size_t start = skip_lines(to, 0, hunk->new_start - (hunk->new_lines > 0));
        text = add_edit(proposal, file, text, start, skip_lines(text, start, hunk->old_lines), to + start,
                        skip_lines(to, start, hunk->new_lines) - start);
    }
    free(text);
}

int difference_add(Proposal *proposal, const Source *from, const Source *to, Error *err)
{
    Settings before = {0}, after = {0};
    Source code = source_copy(to); // with the old values
    int status = source_settings(&before, from, err) < 0 ? -1 : source_settings(&after, to, err);
    for (size_t i = 0; status == 0 && i < after.count; i++) {
        const Setting *now = &after.items[i], *was = settings_find(&before, now->name);
        if (was && was->kind == now->kind && strcmp(was->value, now->value) != 0 &&
            source_set(&code, now->name, was->value, &(Error){0}) == 0)
            proposal_add_change(proposal, now->name, now->value);
    }
    if (status == 0) {
        add_edits(proposal, SOURCE_CONFIG_PATH, from->config, code.config);
        add_edits(proposal, SOURCE_MODEL_PATH, from->model, code.model);
    }
    source_free(&code);
    settings_free(&after);
    settings_free(&before);
    return status;
}
