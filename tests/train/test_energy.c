// Joules a step, against a mock of NVML.
#include "base/file.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/store/temporary.h"
#include "tests/support/check.h"
#include "tests/support/mock_nvml.h"
#include "train/energy_meter.h"
#include "train/reporter.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int load_mock(void **state)
{
    (void)state;
    Error err;
    char *dir = NULL, *library = build_mock_nvml(&dir);
    assert_non_null(dlopen(library, RTLD_LAZY));
    assert_ok(path_remove(dir, &err));
    free(library);
    free(dir);
    return 0;
}

TEST(steps_shorter_than_the_counters_tick_are_charged_at_its_power)
{
    Hardware card = {.uuid = "700 W"};
    EnergyMeter *meter = energy_meter_start(&card);
    int charged = 0;
    for (int step = 0; step < 2000 && charged < 100; step++) {
        usleep(10000);
        charged += energy_meter_charge(meter, 0.01) > 0;
    }
    assert_int_equal(charged, 100);
    assert_float_equal(energy_meter_stop(meter), 7, 2); // the thread may be late on a busy machine
}

TEST(without_a_counter_that_moves_there_is_no_figure)
{
    assert_null(energy_meter_start(&(Hardware){.uuid = ""}));
    assert_null(energy_meter_start(&(Hardware){.uuid = "unsupported"}));
    Hardware card = {.uuid = "0 W"};
    EnergyMeter *meter = energy_meter_start(&card);
    usleep(300000);
    assert_true(energy_meter_charge(meter, 0.3) == 0);
    assert_true(energy_meter_stop(meter) == 0);
}

static char *log_of(double joules)
{
    Error err;
    Reporter reporter;
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    TrainSummary sent = {.status = TRAIN_STOPPED, .joules_per_step = joules}, read;
    cJSON *json = summary_to_json(&sent);
    assert_int_equal(json_get(json, "joules_per_step") != NULL, joules > 0);
    assert_ok(summary_from_json(&read, json, &err));
    assert_ok(reporter_open(&reporter, out, NULL, &err));
    report_step(&reporter, &(StepReport){.joules = joules});
    report_summary(&reporter, &read);
    reporter_close(&reporter);
    cJSON_Delete(json);
    fclose(out);
    return text;
}

TEST(joules_are_told_only_when_known)
{
    char *known = log_of(171.4), *unknown = log_of(0);
    assert_non_null(strstr(known, "remaining: 0s | energy: 171.4J\n"));
    assert_non_null(strstr(known, "\njoules_per_step:  171.4\n"));
    assert_null(strstr(unknown, "energy"));
    assert_null(strstr(unknown, "joules"));
    free(known);
    free(unknown);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(steps_shorter_than_the_counters_tick_are_charged_at_its_power),
                                       cmocka_unit_test(without_a_counter_that_moves_there_is_no_figure),
                                       cmocka_unit_test(joules_are_told_only_when_known)};
    return cmocka_run_group_tests(tests, load_mock, NULL);
}
