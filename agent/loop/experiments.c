#include "agent/loop/experiments.h"

#include "records/tag_commits.h"

#include <stdlib.h>

Vetter experiments_vetter(const TagStore *store, const TagBase *base, int except)
{
    const Tag *tag = store_tag(store);
    Vetter vetter = vetter_make(base->compile, &base->source, &store->journal, tag, except);
    SourceForms best = {0};
    Error unreadable;
    if (tag->best >= 0 &&
        repo_read_forms(&best, store->repo, store_experiment(store, tag->best)->commit.hex, &unreadable) == 0)
        vetter.auto_rows = auto_value_of(&best, MICRO_BATCH_SETTING);
    source_forms_free(&best);
    return vetter;
}

int experiments_rebase(Candidate *candidate, const TagStore *store, const TagBase *base, int except, Error *err)
{
    int best = store_tag(store)->best;
    Vetter vetter = experiments_vetter(store, base, except);
    Source parent = {0};
    int status = -1;
    if (candidate->parent == best)
        status = vetter_check_new(&vetter, candidate->plan_hash, err);
    else if (repo_read_source(&parent, store->repo, store_experiment(store, best)->commit.hex, err) == 0)
        status = candidate_apply(candidate, &vetter, best, &parent, err);
    source_free(&parent);
    vetter_free(&vetter);
    return status;
}

static int add_proposed(TagStore *store, Experiment *experiment, const Candidate *candidate, Error *err)
{
    SourceForms parent = {0}, forms = {source_copy(&candidate->source), source_copy(&candidate->source)};
    Settings before = {0}, after = {0};
    Buffer proposal = {0};
    int status = -1;
    if (repo_read_forms(&parent, store->repo, store_experiment(store, candidate->parent)->commit.hex, err) == 0 &&
        (!candidate->auto_rows ||
         source_set_whole(&forms.resolved, MICRO_BATCH_SETTING, candidate->auto_rows, err) == 0) &&
        source_settings(&before, &parent.resolved, err) == 0 && source_settings(&after, &forms.resolved, err) == 0) {
        auto_values_restore(&forms.written, &parent);
        candidate_append_proposal(&proposal, candidate);
        experiment->description = candidate->proposal.description;
        experiment->hypothesis = candidate->proposal.hypothesis;
        experiment->wish = candidate->proposal.wish;
        experiment->proposer = candidate->proposer;
        experiment->proposal = proposal.data;
        experiment->edits_code = !source_same_code(&parent.resolved, &candidate->source);
        commits_list_changes(experiment, &before, &after);
        status = store_add_experiment(store, experiment, &forms, err);
    }
    free(experiment->changes);
    buffer_free(&proposal);
    settings_free(&after);
    settings_free(&before);
    source_forms_free(&forms);
    source_forms_free(&parent);
    return status;
}

int experiments_add(TagStore *store, const Candidate *candidate, int number, Error *err)
{
    Experiment made = {.number = number,
                       .parent = candidate->parent,
                       .description = "baseline",
                       .plan_hash = candidate->plan_hash,
                       .size = candidate->size};
    return candidate->parent < 0 ? store_add_experiment(store, &made, NULL, err)
                                 : add_proposed(store, &made, candidate, err);
}

static void mend(TagStore *store, const TagBase *base, int number)
{
    Source source = {0};
    Candidate compiled = {0};
    Error err;
    if (repo_read_source(&source, store->repo, store_experiment(store, number)->commit.hex, &err) < 0 ||
        vetter_check(&compiled, &(Vetter){.compile = base->compile, .trusted = &base->source}, &source, &err) < 0 ||
        commits_mend_experiment(store, number, &source, compiled.plan_hash, compiled.size, &err) < 0)
        activity_say(&store->activity, "warning: the damaged record of exp%d cannot be written again: %s", number,
                     err.message);
    source_free(&source);
}

int experiments_catch_up(TagStore *store, const TagBase *base, Error *err)
{
    for (int i = 0; i < store_tag(store)->experiment_count; i++) {
        int number = store_tag(store)->experiments[i];
        if (store_experiment(store, number)->lost)
            mend(store, base, number);
    }
    return store_catch_up(store, err);
}
