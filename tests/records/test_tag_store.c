// A tag's records in a real repository, with no judge and no trainer.
#include "tests/support/check.h"

#include "base/file.h"
#include "base/process.h"
#include "records/tag_git.h"
#include "tests/support/scratch.h"

static void add(TagStore *store, int parent, ExperimentStatus status)
{
    Error err;
    Source source = {"#define DEPTH 2\n", "// changed\n"};
    Experiment made = {.number = -1, .parent = parent, .description = "a change", .hypothesis = "", .proposer = "me"};
    assert_ok(store_add_experiment(store, &made, &(SourceForms){source, source}, &err));
    TrainingRecord training = {.cause = "", .commit = made.commit, .job = made.number, .val_bpb = 1};
    assert_ok(store_add_training(store, made.number, &training,
                                 (TrainingFiles){"absent", &(LossCurve){.count = 0}, .log = ""}, &err));
    assert_ok(store_add_verdict(store, (Experiment){.number = made.number, .status = status, .notes = ""}, &err));
}

TEST(the_branch_follows_keeps_and_catches_up_after_a_kill)
{
    Error err;
    Process git;
    assert_ok(process_run(&git, &(ProcessOptions){.argv = (char *[]){"git", "init", "-q", NULL}}, &err));
    process_free(&git);
    TagStore store;
    assert_ok(store_open(&store, "text", "night", stdout, &err));
    Source base = {"#define DEPTH 1\n", "// the base\n"};
    Tag start = {.name = "night",
                 .chip = "cpu",
                 .protocol = {"text", .steps = 1, .seq = 64, .eval_tokens = 64, .backend = "cpu", .split = SPLIT_VAL}};
    assert_ok(commits_write_base(&start.base, &store, &start, NULL, &base, &base, &err));
    assert_ok(store_add_start(&store, &start, &err));
    add(&store, -1, STATUS_BASELINE);
    add(&store, 0, STATUS_KEEP);
    add(&store, 1, STATUS_DISCARD);
    assert_true(store_tag(&store)->best == 1 && refs_branch_is_at_best(&store));
    repo_remove_ref(store.repo, "refs/heads/autoresearch/night");
    assert_ok(path_remove("results/text/" RESULTS_FILE, &err));
    store_close(&store);

    assert_ok(store_open(&store, "text", "night", stdout, &err));
    assert_false(refs_branch_is_at_best(&store));
    assert_ok(store_catch_up(&store, &err));
    assert_true(refs_branch_is_at_best(&store) && path_exists("results/text/" RESULTS_FILE));
    store_close(&store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_branch_follows_keeps_and_catches_up_after_a_kill),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
