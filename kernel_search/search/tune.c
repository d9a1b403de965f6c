#include "kernel_search/search/tune.h"

#include "base/memory.h"
#include "base/progress.h"
#include "kernel_search/task/built_in.h"

#include <stdlib.h>

enum { MAX_SETTINGS = 256 };

// Enough to rank; only the winner gets the full rules.
static const Rules heat_rules = {.rounds = 7};

// Settings that the file's own requirements rule out are left out.
static int add_settings(Contest *heat, const char *source, const Venue *venue, Error *err)
{
    Knobs knobs;
    if (declaration_knobs(&knobs, source, err) < 0)
        return -1;
    int total = 1;
    for (int i = 0; i < knobs.count; i++)
        total *= knobs.items[i].count;
    if (total > MAX_SETTINGS)
        return fail(err, "the `tune` lines give %d settings; the limit is %d", total, MAX_SETTINGS);
    Error why = {0};
    for (int setting = 0; setting < total; setting++) {
        int chosen[MAX_KNOBS];
        for (int i = 0, rest = setting; i < knobs.count; rest /= knobs.items[i++].count)
            chosen[i] = rest % knobs.items[i].count;
        char *text = declaration_with_choices(source, &knobs, chosen);
        Declaration declaration;
        if (declaration_resolve(&declaration, text, &heat->task, venue->card.processors, &why) == 0)
            contest_add(heat, (Contestant){.source = text});
        else
            free(text);
    }
    if (heat->count == 0)
        progress_note("%s: no setting of the kernel fits: %s", heat->task.name, why.message);
    return 0;
}

static int archive_entrants(Archive *archive, const Contest *contest, bool only_failures, const Venue *venue,
                            Error *err)
{
    for (size_t i = contest->has_incumbent; i < contest->count; i++) {
        const Contestant *who = &contest->contestants[i];
        if ((!only_failures || who->verdict != KERNEL_CORRECT) &&
            archive_append(archive, attempt_record(contest, who, "tune", venue), err) < 0)
            return -1;
    }
    return 0;
}

static void promote_fastest(Contest *final, const Contest *heat)
{
    const Contestant *best = NULL;
    for (const Contestant *who = heat->contestants; who < heat->contestants + heat->count; who++)
        if (who->seconds > 0 && (!best || who->seconds < best->seconds))
            best = who;
    if (best)
        contest_add(final, (Contestant){.source = xstrdup(best->source)});
}

int tune_contests(Contest *contests, size_t count, const char *source, Archive *archive, const Venue *venue, Error *err)
{
    Contest *heats = xcalloc(count, sizeof *heats);
    int status = 0;
    for (size_t i = 0; status == 0 && i < count; i++) {
        // No incumbent runs here to set the bound, so precision is left to the final.
        heats[i].task = contests[i].task;
        for (int j = 0; j < heats[i].task.tensor_count; j++)
            heats[i].task.tensors[j].tolerance = 0.02;
        status = add_settings(&heats[i], source ? source : kernel_built_in(&heats[i].task), venue, err);
    }
    if (status == 0)
        status = contests_run(heats, count, &heat_rules, venue, err);
    for (size_t i = 0; status == 0 && i < count; i++) {
        promote_fastest(&contests[i], &heats[i]);
        status = archive_entrants(archive, &heats[i], true, venue, err);
    }
    if (status == 0)
        status = contests_run(contests, count, &full_rules, venue, err);
    for (size_t i = 0; i < count; i++) {
        if (status == 0)
            status = archive_entrants(archive, &contests[i], false, venue, err);
        contest_free(&heats[i]);
    }
    free(heats);
    return status;
}
