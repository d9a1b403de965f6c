// The check of a kernel in a whole model, on the CPU: the MLPs' matmuls are spoilt in one way at a time.
#include "kernel_search/search/step_check.h"

#include "backends/cpu/kernels.h"
#include "tests/support/builtin.h"
#include "tests/support/check.h"

#include <string.h>

enum { WIDTH = 128, HIDDEN = 4 * WIDTH };
typedef enum { SOUND, LAST_BIT, THRESHOLD, NO_ADD, LOST_COLUMNS, LOST_ROWS, DOUBLED_GRADIENT, FAULTS } Fault;
static Fault fault;
static int spoilt;

static void faulty_matmul(Backend *self, const MatmulArgs *args)
{
    MatmulArgs p = *args;
    bool up = p.epilogue == EPILOGUE_RELU2, down = !p.c_fp32 && p.add && p.k == HIDDEN;
    bool back = p.epilogue == EPILOGUE_RELU2_BACKWARD, weights = p.c_fp32 && p.m * p.n == (int64_t)WIDTH * HIDDEN;
    const bool applies[FAULTS] = {[LAST_BIT] = down,   [THRESHOLD] = up,   [NO_ADD] = down,
                                  [LOST_COLUMNS] = up, [LOST_ROWS] = back, [DOUBLED_GRADIENT] = weights};
    Fault now = applies[fault] && !self->surveying ? fault : SOUND;
    spoilt += now != SOUND;
    p.threshold += now == THRESHOLD ? 0.5F : 0;
    p.add = now == NO_ADD ? NULL : p.add;
    for (int times = now == DOUBLED_GRADIENT ? 2 : 1; times > 0; times--)
        cpu_matmul(self, &p);

    size_t each = p.c8.format ? 1 : sizeof(float), row_bytes = (size_t)p.n * each;
    for (int64_t row = 0; now == LOST_COLUMNS && row < p.m; row++)
        memset((char *)p.c + row * row_bytes, 0, 16 * each);
    if (now == LOST_ROWS)
        memset(p.c, 0, (size_t)(p.m / 8) * row_bytes);
    for (int64_t i = 0; now == LAST_BIT && i < p.m * p.n; i += 64)
        ((float *)p.c)[i] *= 1 + 0x1p-8F;
}

static void take(StepCheck *check, CheckPass pass)
{
    Error err;
    Hardware cpu;
    assert_ok(hardware_detect(&cpu, "cpu", 0, &err));
    Instance instance;
    assert_ok(instance_open(&instance, check->plan, &cpu, (InstanceOptions){0}, &err));
    if (pass == CHECK_CANDIDATE)
        instance.backend->matmul = faulty_matmul;
    Stepper stepper = stepper_new(&instance, NULL);
    stepper_draw_tokens(&stepper, check->plan->vocab, 0);
    assert_ok(step_check_take(check, pass, &stepper, &err));
    stepper_free(&stepper);
    instance_close(&instance);
}

static void assert_only_rounding_passes(const char *settings)
{
    Plan *plan = builtin_plan(settings, 128, 256);
    for (fault = SOUND; fault < FAULTS; fault++) {
        StepCheck check = step_check_new(plan);
        spoilt = 0;
        for (CheckPass pass = CHECK_STANDARD; pass <= CHECK_CANDIDATE; pass++)
            if (pass != CHECK_NUDGED || plan->fp8)
                take(&check, pass);
        assert_int_equal(spoilt > 0, fault != SOUND);
        if (step_check_passed(&check) != (fault <= LAST_BIT))
            fail_test("fault %d: the losses are off by %g of %g, and a gradient by %g of %g", fault, check.losses.error,
                      check.losses.bound, check.gradient.error, check.gradient.bound);
        step_check_free(&check);
    }
    plan_free(plan);
}

#define MODEL "DEPTH=2 ASPECT_RATIO=64 HEAD_DIM=64 DEVICE_BATCH_SIZE=2 TOTAL_BATCH_SIZE=256"

TEST(a_wrong_kernel_is_refused)
{
    assert_only_rounding_passes(MODEL " FP8=0");
}

TEST(a_wrong_kernel_is_refused_within_fp8s_wider_bounds_too)
{
    assert_only_rounding_passes(MODEL " FP8=1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_wrong_kernel_is_refused),
        cmocka_unit_test(a_wrong_kernel_is_refused_within_fp8s_wider_bounds_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
