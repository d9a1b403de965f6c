#include "agent/tools/ablation.h"

#include "agent/judge/review.h"
#include "agent/tools/difference.h"
#include "base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

int64_t unselected_seed(const Tag *tag)
{
    return tag->protocol.seed + 2000000000; // past those of the search, which follow the numbers of its jobs
}

int *ablation_keeps(int *count, const Journal *journal, int best)
{
    const Experiment *all = journal->experiments;
    int *keeps = NULL;
    *count = 0;
    for (int number = best; number >= 0 && all[number].status == STATUS_KEEP && *count < journal->experiment_count;
         number = all[number].parent) {
        keeps = array_grow(keeps, (size_t)*count, sizeof *keeps);
        int at = (*count)++;
        for (; at > 0 && all[keeps[at - 1]].gain < all[number].gain; at--)
            keeps[at] = keeps[at - 1];
        keeps[at] = number;
    }
    return keeps;
}

Request ablation_request(const Journal *journal, const Tag *tag, int best, int keep)
{
    Request request = {.kind = REQUEST_ABLATE,
                       .parent = best,
                       .proposer = "ablate",
                       .undoes = keep,
                       .length = 1,
                       .seed = unselected_seed(tag)};
    char what[80];
    snprintf(what, sizeof what, "%s without %d", journal->experiments[best].commit.hex, keep);
    request.id = queue_probe_id(tag, what, request.length, request.seed);
    return request;
}

// Takes the later keeps' values into both sources, so that they are no part of the difference.
static void take_later_values(Source *with, Source *without, const Journal *journal, int best, int keep)
{
    if (best == keep || best < 0)
        return;
    const Experiment *later = &journal->experiments[best];
    take_later_values(with, without, journal, later->parent, keep);
    for (int i = 0; i < later->change_count; i++) {
        source_set(with, later->changes[i].name, later->changes[i].to, &(Error){0});
        source_set(without, later->changes[i].name, later->changes[i].to, &(Error){0});
    }
}

int ablation_undo(Request *request, const Journal *journal, Repo *repo, Error *err)
{
    char description[64];
    int length = snprintf(description, sizeof description, "exp%d", request->parent);
    if (request->undoes > 0)
        snprintf(description + length, sizeof description - (size_t)length, " without exp%d", request->undoes);
    proposal_free(&request->proposal);
    request->proposal = proposal_make(description, "");
    if (request->undoes <= 0)
        return 0;
    if (request->undoes >= journal->experiment_count || journal->experiments[request->undoes].parent < 0)
        return fail(err, "exp%d is no keep", request->undoes);
    const Experiment *keep = &journal->experiments[request->undoes];
    Source with = {0}, without = {0};
    int status = -1;
    if (repo_read_source(&with, repo, keep->commit.hex, err) == 0 &&
        repo_read_source(&without, repo, journal->experiments[keep->parent].commit.hex, err) == 0) {
        take_later_values(&with, &without, journal, request->parent, keep->number);
        status = difference_add(&request->proposal, &with, &without, err);
    }
    if (status == 0 && request->proposal.change_count + request->proposal.edit_count == 0)
        status = fail(err, "later keeps have replaced all that it changed");
    source_free(&without);
    source_free(&with);
    return status;
}

Worth ablation_worth(const Journal *journal, const Tag *tag, const Probe *without, const Probe *with)
{
    if (without && without->training.outcome != OUTCOME_OK)
        return (Worth){.why_not = without->training.cause};
    if (!without || !with)
        return (Worth){.why_not = "not trained"};
    const TrainingRecord *a = &without->training, *b = &with->training;
    if (b->outcome != OUTCOME_OK)
        return (Worth){.why_not = "what it is compared with failed"};
    if (strcmp(a->chip, b->chip) != 0 || strcmp(a->build, b->build) != 0 || strcmp(a->promotions, b->promotions) != 0)
        return (Worth){.why_not = "the card, the build or the promoted kernels changed meanwhile"};
    Noise noise = review_pooled_noise(journal, tag);
    double deviation = noise_deviation(noise);
    return (Worth){true, a->val_bpb - b->val_bpb,
                   deviation > 0 ? student_quantile(0.975, noise.freedom) * deviation * sqrt(2) : 0, ""};
}
