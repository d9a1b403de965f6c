// Slots, with `false` in the trainer's place.
#include "tests/support/check.h"

#include "agent/jobs/slots.h"
#include "base/clock.h"
#include "base/memory.h"
#include "tests/support/scratch.h"

static int fail_in(Slots *slots, int slot, Error *err)
{
    assert_int_equal(slots_start(slots, "job", (Ticket){.slot = slot, .experiment = 7}, (TrainerChoices){0}, err), 0);
    assert_true(slots_running(slots) == 1 && slots_training(slots, 7, PURPOSE_SCORE) == 1);
    assert_int_not_equal(slots_find_free(slots, false), slot);
    for (Job *job = slots->items[slot].job; job->state != JOB_ENDED; clock_sleep(0.002))
        job_poll(job);
    return slots_release(slots, slot, err);
}

TEST(a_slot_that_keeps_failing_is_avoided_checked_and_set_aside)
{
    Error err;
    Activity activity;
    activity_open(&activity, stdout, xstrdup("activity.log"));
    Launch launch = {.launcher = "false"};
    Hardware hardware = {.processors = 2};
    Protocol protocol = {"text", .steps = 1, .backend = "cpu", .split = SPLIT_VAL};
    Slots *slots = &(Slots){2, &launch, &hardware, &protocol, .activity = &activity};
    assert_ok(slots_open(slots, &err));
    for (int slot = 0; slot < 2; slot++) {
        for (int i = 0; i < 3; i++) {
            assert_int_equal(slots_pick_suspect(slots), -1);
            assert_ok(fail_in(slots, slot, &err));
            assert_int_equal(slots_find_free(slots, true), 1);
        }
        assert_int_equal(slots_pick_suspect(slots), slot);
        assert_int_equal(fail_in(slots, slot, &err), slot == 0 ? 0 : -1);
        assert_int_equal(slots_usable(slots), 1 - slot);
    }
    assert_contains(err.message, "even the best plan no longer trains");
    slots_abandon(slots);
    activity_close(&activity);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_slot_that_keeps_failing_is_avoided_checked_and_set_aside),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
