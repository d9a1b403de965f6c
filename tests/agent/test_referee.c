// The judge's orders, from a journal in memory.
#include "tests/support/check.h"

#include "agent/judge/final_check.h"
#include "agent/judge/referee.h"
#include "records/records.h"

static void fold(Journal *journal, cJSON *record)
{
    assert_true(record_fold(journal, record));
    cJSON_Delete(record);
}

static void train(Journal *journal, TrainingOrder order, double val_bpb, const char *build)
{
    TrainingRecord training = {order.purpose,      .seed = order.seed, .job = journal->tags[0].jobs,
                               .val_bpb = val_bpb, .chip = "cpu",      .build = build};
    fold(journal, record_training("night", order.experiment, &training));
}

// exp1 has beaten the baseline.
static Journal short_night(void)
{
    Journal journal = {0};
    Tag start = {.name = "night",
                 .protocol = {"text", .steps = 1, .seq = 64, .eval_tokens = 64, .backend = "cpu", .split = SPLIT_VAL}};
    fold(&journal, record_start(&start));
    for (int i = 0; i < 2; i++) {
        Experiment experiment = {.number = i, .parent = i - 1, .status = i ? STATUS_KEEP : STATUS_BASELINE};
        fold(&journal, record_experiment("night", &experiment));
        train(&journal, (TrainingOrder){i, .purpose = PURPOSE_SCORE}, 1 - 0.1 * i, "old");
        fold(&journal, record_verdict("night", &experiment));
    }
    return journal;
}

TEST(a_new_build_has_the_best_trained_again_but_not_for_ever)
{
    Error err;
    Journal journal = short_night();
    Referee referee = {.journal = &journal};
    TrainingOrder order;
    assert_false(referee_best_lacks_score(&order, &referee));
    train(&journal, (TrainingOrder){0, .purpose = PURPOSE_NOISE}, 1, "new");
    for (int i = 0; i < 3; i++) {
        assert_true(referee_best_lacks_score(&order, &referee));
        assert_true(order.experiment == 1 && order.purpose == PURPOSE_SCORE && order.after_failure == (i > 0));
        assert_ok(referee_count_best_try(&referee, &err));
    }
    assert_fails(referee_count_best_try(&referee, &err), "nothing to compare with");
    train(&journal, order, 0.9, "new");
    assert_false(referee_best_lacks_score(&order, &referee));
    records_free(&journal);
}

TEST(a_score_of_another_plan_or_dataset_does_not_count)
{
    Error err;
    Journal journal = short_night();
    Referee referee = {.journal = &journal};
    assert_int_equal(referee_check_score(&referee, 1, &(TrainSummary){.build = "old"}, &err), OUTCOME_OK);
    assert_int_equal(referee_check_score(&referee, 1, &(TrainSummary){.build = "old", .plan_hash = {"ab"}}, &err),
                     OUTCOME_FAILED);
    assert_fails(referee_check_score(&referee, 1, &(TrainSummary){.dataset_hash = {"ab"}}, &err), "version ab");
    records_free(&journal);
}

TEST(the_final_check_orders_pairs_and_then_sums_them_up)
{
    Error err;
    Journal journal = short_night();
    FinalCheck check = {&journal, &journal.tags[0], .seeds = 2};
    FinalNext all, next;
    assert_true(final_is_due(&check));
    assert_ok(final_next(&all, &check, &err));
    assert_true(all.count == 4 && all.orders[0].seed == all.orders[1].seed && all.orders[0].seed != all.orders[2].seed);
    check.running = all.orders;
    check.running_count = 4;
    assert_ok(final_next(&next, &check, &err));
    assert_true(next.count == 0 && next.result.seeds == 0);
    check.running_count = 0;
    for (int i = 0; i < all.count; i++)
        train(&journal, all.orders[i], all.orders[i].experiment ? 0.75 : 1, "old");
    assert_ok(final_next(&next, &check, &err));
    assert_true(next.count == 0 && next.result.seeds == 2 && next.result.winner == 1 && next.result.gain == 0.25);
    records_free(&journal);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_new_build_has_the_best_trained_again_but_not_for_ever),
        cmocka_unit_test(a_score_of_another_plan_or_dataset_does_not_count),
        cmocka_unit_test(the_final_check_orders_pairs_and_then_sums_them_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
