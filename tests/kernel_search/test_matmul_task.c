#include "tests/support/check.h"

#include "backends/cuda/jit/matmul_task.h"
#include "base/memory.h"

static char places[MAX_TENSORS];
static void *const tensors[MAX_TENSORS] = {places,     places + 1, places + 2, places + 3,
                                           places + 4, places + 5, places + 6, places + 7};

static MatmulArgs args_of(Task *task, const char *name)
{
    Error err;
    assert_ok(task_open_built_in(task, name, &err));
    return matmul_task_args(task, tensors);
}

TEST(a_promoted_kernel_gets_the_tensors_that_the_judge_gave_it)
{
    static const char *const names[] = {
        "product:16x32x48:nn",           "product:16x32x48:tn:f32out:add",
        "product:16x32x48:nt:relu2",     "product:16x32x48:nn:relu2-backward",
        "product:16x32x48:nt:e4m3:add",  "product:16x32x48:nt:e4m3:relu2:t0.1",
        "product:16x32x48:nt:e5m2",      "product:16x32x48:nt:e5m2:relu2-backward",
        "product:16x32x48:nt:relu2:t-2", "product:16x32x48:tt:e4m3:f32out:tout:add",
    };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        Task task;
        char name[TASK_NAME_SIZE];
        MatmulArgs args = args_of(&task, names[i]);
        assert_true(matmul_task_name(name, &args));
        assert_string_equal(name, names[i]);
        DeviceAddress addresses[MAX_TENSORS] = {0};
        matmul_task_addresses(addresses, &task, &args);
        for (int t = 0; t < task.tensor_count; t++)
            assert_int_equal(addresses[t],
                             (uintptr_t)tensors[task.in_place && t == MATMUL_OTHER ? task.input_count : t]);
    }
}

TEST(a_matmul_that_does_more_than_a_task_does_not_take_its_name)
{
    Task task;
    char name[TASK_NAME_SIZE];
    MatmulArgs relu2 = args_of(&task, "product:16x32x48:nt:relu2"), plain = args_of(&task, "product:16x32x48:nt");
    relu2.threshold = 0.5F;
    assert_true(matmul_task_name(name, &relu2));
    assert_string_equal(name, "product:16x32x48:nt:relu2:t0.5");

    MatmulArgs others[] = {plain, plain, plain, plain};
    others[0].formula_count = 1;
    others[1].epilogue = EPILOGUE_HEADS;
    others[2].scale = 2;
    others[3].batch = 2;
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_false(matmul_task_name(name, &others[i]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_promoted_kernel_gets_the_tensors_that_the_judge_gave_it),
        cmocka_unit_test(a_matmul_that_does_more_than_a_task_does_not_take_its_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
