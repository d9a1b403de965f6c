#include "tests/support/check.h"

#include "agent/loop/faults.h"

TEST(a_fault_that_stays_is_borne_for_ten_minutes)
{
    Patience patience = {0};
    assert_true(patience_note(&patience, 5));
    for (int now = 6; now <= 605; now++)
        assert_false(patience_note(&patience, now) || patience_is_spent(&patience));
    patience_note(&patience, 606);
    assert_true(patience_is_spent(&patience));
}

TEST(faults_far_apart_do_not_add_up)
{
    Patience patience = {0};
    assert_false(patience_saw_fault_since(&patience, 0));
    for (int now = 100; now < 2000; now += 100)
        assert_true(patience_note(&patience, now) && !patience_is_spent(&patience));
    assert_true(patience_saw_fault_since(&patience, 1900));
    assert_false(patience_saw_fault_since(&patience, 1901));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_fault_that_stays_is_borne_for_ten_minutes),
        cmocka_unit_test(faults_far_apart_do_not_add_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
