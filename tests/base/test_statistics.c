#include "tests/support/check.h"

#include "base/statistics.h"

#include <math.h>

TEST(an_error_is_relative_to_the_way_from_the_origin)
{
    const float got[] = {3, 5}, want[] = {3, 4}, origin[] = {3, 2};
    assert_float_equal(relative_error(got, want, NULL, 2), 0.2, 1e-7);
    assert_float_equal(relative_error(got, want, origin, 2), 0.5, 1e-7);
}

TEST(zeros_agree_and_a_nan_passes_no_bound)
{
    const float zeros[] = {0, 0}, ones[] = {1, 1}, broken[] = {1, NAN};
    assert_true(relative_error(zeros, zeros, NULL, 2) == 0);
    assert_true(relative_error(ones, zeros, NULL, 2) == INFINITY);
    assert_true(relative_error(broken, ones, NULL, 2) == INFINITY);
}

TEST(quantiles_match_the_tables)
{
    assert_float_equal(student_quantile(0.975, 1), 12.706, 1e-3);
    assert_float_equal(student_quantile(0.975, 2), 4.303, 1e-3);
    assert_float_equal(student_quantile(0.975, 5), 2.571, 1e-3);
    assert_float_equal(student_quantile(0.995, 10), 3.169, 1e-3);
    assert_float_equal(student_quantile(0.95, 120), 1.658, 1e-3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_error_is_relative_to_the_way_from_the_origin),
        cmocka_unit_test(zeros_agree_and_a_nan_passes_no_bound),
        cmocka_unit_test(quantiles_match_the_tables),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
