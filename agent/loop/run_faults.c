// Faults of the machine, told apart from those of a proposal.
#include "agent/loop/run_state.h"

#include "base/file.h"
#include "plan/plan.h"

int faults_check_room(const Run *run, Error *err)
{
    enum { LEAST_BYTES = 128 << 10 }; // for an experiment's commit, records and log
    if (disk_check_room(run->journal.dir, LEAST_BYTES, err) < 0 ||
        disk_check_room(repo_folder(run->repo), LEAST_BYTES, err) < 0)
        return -1;
    return temporary_check_room(err);
}

int faults_check_machine(Run *run, Error *err)
{
    Plan *plan = NULL;
    if (faults_check_room(run, err) < 0)
        return -1;
    run->cannot_compile = source_build_plan(&plan, &run->base, &run->compile, err) < 0;
    if (run->cannot_compile)
        return fail_within(err, "even the tag's base no longer compiles");
    plan_free(plan);
    return 0;
}

bool faults_may_pass(const Run *run, const Error *err)
{
    const Tag *tag = run_tag(run);
    bool can_go_on = (tag->baseline >= 0 || tag->judged < tag->experiment_count) && jobs_usable_slots(run) > 0;
    Error full;
    return can_go_on && (run->cannot_compile || tells_of_full_disk(err->message) || faults_check_room(run, &full) < 0);
}

bool faults_struck(const Run *run, const Job *job, const TrainingRecord *training)
{
    Error full;
    return training->outcome == OUTCOME_FAILED &&
           (tells_of_full_disk(training->cause) || faults_check_room(run, &full) < 0 ||
            (job->running_since > 0 && patience_saw_fault_since(&run->patience, job->running_since)));
}
