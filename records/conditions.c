#include "records/conditions.h"

#include "base/memory.h"

#include <string.h>

// Where a record names only the kernels that ran, those are all that is known of the set.
static const char *promotions_of(const TrainingRecord *training)
{
    return *training->promotions ? training->promotions : training->promoted_kernels;
}

Conditions conditions_of(const Journal *journal, const Experiment *experiment, const TrainingRecord *training)
{
    const Tag *tag = experiment->tag >= 0 ? &journal->tags[experiment->tag] : NULL;
    return (Conditions){
        .protocol = tag ? &tag->protocol : experiment->protocol,
        .dataset_hash = tag ? tag->dataset_hash.hex : experiment->dataset_hash,
        .chip = training->chip,
        .build = training->build,
        .promotions = promotions_of(training),
    };
}

static bool same_protocol(Conditions a, Conditions b)
{
    return a.protocol && b.protocol && protocol_comparable(a.protocol, b.protocol);
}

bool conditions_same(Conditions a, Conditions b)
{
    return same_protocol(a, b) && strcmp(a.dataset_hash, b.dataset_hash) == 0 && strcmp(a.chip, b.chip) == 0 &&
           strcmp(a.build, b.build) == 0 && strcmp(a.promotions, b.promotions) == 0;
}

void conditions_describe_difference(Buffer *out, Conditions a, Conditions b)
{
    const struct {
        bool differs;
        const char *name, *in_a, *in_b;
    } parts[] = {
        {strcmp(a.dataset_hash, b.dataset_hash) != 0, "the dataset's content", NULL, NULL},
        {!same_protocol(a, b), "the protocol", NULL, NULL},
        {strcmp(a.chip, b.chip) != 0, "the card", a.chip, b.chip},
        {strcmp(a.build, b.build) != 0, "the build", a.build, b.build},
        {strcmp(a.promotions, b.promotions) != 0, "the promoted kernels", NULL, NULL},
    };
    int left = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        left += parts[i].differs;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (!parts[i].differs)
            continue;
        buffer_puts(out, parts[i].name);
        if (parts[i].in_a)
            buffer_printf(out, " (%s, %s)", parts[i].in_a, parts[i].in_b);
        left--;
        buffer_puts(out, left > 1 ? ", " : left == 1 ? " and " : "");
    }
}

// A trainer that failed may not have got as far as loading the promoted kernels.
static bool names_its_conditions(const TrainingRecord *training)
{
    return *training->build && training->outcome != OUTCOME_FAILED && training->outcome != OUTCOME_CANCELLED;
}

static bool ran_alike(const TrainingRecord *a, const TrainingRecord *b)
{
    return strcmp(a->chip, b->chip) == 0 && strcmp(a->build, b->build) == 0 &&
           strcmp(promotions_of(a), promotions_of(b)) == 0;
}

// The last training to start, from job `first` on, among those that name their conditions and are not like `unlike`.
static const TrainingRecord *find_latest(const Journal *journal, const Tag *tag, int first,
                                         const TrainingRecord *unlike)
{
    const TrainingRecord *latest = NULL;
    for (int i = 0; i < tag->experiment_count; i++) {
        const Experiment *experiment = &journal->experiments[tag->experiments[i]];
        for (int j = 0; j < experiment->training_count; j++) {
            const TrainingRecord *training = &experiment->trainings[j];
            if (training->job >= (latest ? latest->job : first) && names_its_conditions(training) &&
                !(unlike && ran_alike(training, unlike)))
                latest = training;
        }
    }
    return latest;
}

Present present_of(const Journal *journal, const Tag *tag)
{
    const TrainingRecord *latest = find_latest(journal, tag, tag->fresh_from, NULL);
    const TrainingRecord *other = latest ? find_latest(journal, tag, tag->fresh_from, latest) : NULL;
    return (Present){latest, other ? other->job + 1 : tag->fresh_from};
}

bool present_includes(Present present, const TrainingRecord *training)
{
    if (present.latest && names_its_conditions(training))
        return ran_alike(training, present.latest);
    return training->job >= present.since;
}

// Before the verdict a rerun replaces the first training whatever it shows, so a candidate never gets the better of two
// tries. After it, a rerun counts only if it was faster, so a slow card never lowers the bar.
const TrainingRecord *present_result(Present present, const Experiment *experiment)
{
    const TrainingRecord *result = NULL;
    for (int i = 0; i < experiment->training_count; i++) {
        const TrainingRecord *training = &experiment->trainings[i];
        if (training->purpose != PURPOSE_SCORE || training->outcome != OUTCOME_OK ||
            strcmp(training->commit.hex, experiment->commit.hex) != 0 || !present_includes(present, training))
            continue;
        bool before_verdict = experiment->status == STATUS_OPEN || i <= experiment->shown;
        if (!result || before_verdict || training->tokens_per_second > result->tokens_per_second)
            result = training;
    }
    return result;
}

double present_score(Present present, const Experiment *experiment)
{
    const TrainingRecord *result = present_result(present, experiment);
    return result ? result->val_bpb : 0;
}

Headline headline_of(const Journal *journal, const Tag *tag)
{
    if (tag->best < 0 || tag->baseline < 0)
        return (Headline){0};
    const Experiment *best = &journal->experiments[tag->best];
    const TrainingRecord *result = present_result(present_of(journal, tag), best);
    result = result ? result : experiment_result(best);
    return (Headline){result->val_bpb,
                      present_score((Present){.latest = result}, &journal->experiments[tag->baseline])};
}
