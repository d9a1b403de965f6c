#include "tests/support/check.h"

#include "agent/loop/limits.h"

TEST(each_limit_ends_a_run)
{
    assert_null(limits_reached((Limits){.slots = 1, .experiments = 9, .seconds = 1e6, .dollars = 99}));
    assert_string_equal(limits_reached((Limits){.slots = 1, .max = 9, .experiments = 9}), "reached --max");
    Limits spent = {.slots = 1, .max_dollars = 5, .dollars = 5};
    assert_string_equal(limits_reached(spent), "reached --max-dollars");
    spent.paid_ahead = true;
    assert_null(limits_reached(spent));
}

TEST(the_hours_leave_room_for_the_final_check)
{
    Limits limits = {.slots = 1, .max_hours = 8, .final_seeds = 3, .training_seconds = 300, .seconds = 28800 - 2700};
    assert_null(limits_reached(limits));
    limits.seconds++;
    assert_ptr_equal(limits_reached(limits), ENDING_HOURS);
    assert_int_equal(limits_final_seeds(limits), 3);
    limits.seconds = 28800 - 1200;
    assert_int_equal(limits_final_seeds(limits), 2);
    limits.seconds++;
    assert_int_equal(limits_final_seeds(limits), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_limit_ends_a_run),
        cmocka_unit_test(the_hours_leave_room_for_the_final_check),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
