#include "tests/support/check.h"

#include "base/random.h"
#include "kernel_search/search/race.h"

// Steps of about 1, with noise of 0.001, on a card that slows down by far more than that from pair to pair.
static int count_wins(double gain, int races)
{
    Random random = {1};
    int wins = 0;
    for (int i = 0; i < races; i++) {
        Race race = {0};
        while (!race_is_over(&race)) {
            double step = 1 + 0.01 * race.gains.count, before = step + 0.001 * random_normal(&random);
            race_add(&race, before, step - gain + 0.001 * random_normal(&random));
        }
        wins += race_result(&race).won;
    }
    return wins;
}

TEST(a_change_with_no_effect_wins_once_in_a_thousand)
{
    assert_in_range(count_wins(0, 20000), 5, 35);
}

TEST(a_gain_of_twice_the_noise_nearly_always_wins)
{
    assert_in_range(count_wins(0.002, 1000), 900, 1000);
}

TEST(a_slower_change_is_given_up_early_and_a_faster_one_is_not_believed_early)
{
    Race slower = {0}, faster = {0};
    while (!race_is_over(&slower))
        race_add(&slower, 2, 3);
    while (!race_is_over(&faster))
        race_add(&faster, 3, faster.gains.count % 2 ? 1 : 2);
    assert_int_equal(slower.gains.count, 4);
    assert_false(race_result(&slower).won);
    assert_int_equal(faster.gains.count, 16);
    RaceResult result = race_result(&faster);
    assert_true(result.won && result.before == 3 && result.after == 1.5);
    assert_float_equal(result.error, 0.5 / sqrt(15), 1e-6);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_change_with_no_effect_wins_once_in_a_thousand),
        cmocka_unit_test(a_gain_of_twice_the_noise_nearly_always_wins),
        cmocka_unit_test(a_slower_change_is_given_up_early_and_a_faster_one_is_not_believed_early),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
