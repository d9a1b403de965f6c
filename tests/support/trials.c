#include "tests/support/trials.h"

#include "base/memory.h"
#include "tests/support/check.h"

#include <stdlib.h>

History history_of(const char *config, double val_bpb)
{
    History history = {0};
    history_add(&history, &(Trial){.status = STATUS_BASELINE, .val_bpb = val_bpb},
                &(Source){.config = (char *)config, .model = "start\n"});
    return history;
}

void add_trial(History *history, Trial trial)
{
    Source source = {0};
    Error err;
    assert_ok(proposal_apply(&source, &history->best_source, &trial.proposal, &err));
    trial.number = (int)history->count;
    history_add(history, &trial, &source);
    source_free(&source);
    proposal_free(&trial.proposal);
}

Proposal setting_to(const char *name, const char *value)
{
    Proposal proposal = proposal_make(name, "");
    proposal_add_change(&proposal, name, value);
    return proposal;
}

Proposal code_edit(const char *description)
{
    Proposal proposal = proposal_make(description, "");
    proposal_add_edit(&proposal, SOURCE_MODEL_PATH, "start\n", "start\nmore\n");
    return proposal;
}
