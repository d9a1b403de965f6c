// The CPU's FP8 rounding, which is the card's reference, against the formats' definition (OCP 8-bit floating point).
#include "backends/cpu/fp8.h"
#include "backends/fp8.h"
#include "tests/support/check.h"

TEST(known_values_have_their_bits)
{
    assert_true(fp8_decode(FP8_E4M3, 0x01) == 0x1p-9F && fp8_decode(FP8_E4M3, 0x08) == 0x1p-6F);
    assert_true(fp8_decode(FP8_E4M3, 0xb9) == -1.125F && fp8_decode(FP8_E4M3, 0x7e) == 448);
    assert_true(fp8_decode(FP8_E5M2, 0x01) == 0x1p-16F && fp8_decode(FP8_E5M2, 0x04) == 0x1p-14F);
    assert_true(fp8_decode(FP8_E5M2, 0xbd) == -1.25F && fp8_decode(FP8_E5M2, 0x7b) == 57344);
}

TEST(values_round_to_nearest_even_and_saturate)
{
    for (Fp8Format format = FP8_E4M3; format <= FP8_E5M2; format++) {
        int largest = format == FP8_E4M3 ? 0x7e : 0x7b;
        for (int bits = 0; bits < largest; bits++) {
            float value = fp8_decode(format, bits), middle = (value + fp8_decode(format, bits + 1)) / 2;
            assert_int_equal(fp8_encode(format, -value), bits | 0x80);
            assert_int_equal(fp8_encode(format, nextafterf(middle, 0)), bits);
            assert_int_equal(fp8_encode(format, middle), bits + bits % 2);
            assert_int_equal(fp8_encode(format, nextafterf(middle, INFINITY)), bits + 1);
        }
        assert_int_equal(fp8_encode(format, INFINITY), largest);
        assert_true(isnan(fp8_decode(format, fp8_encode(format, NAN))));
    }
}

TEST(a_scale_is_the_least_power_of_two_that_holds_the_reach)
{
    assert_true(fp8_scale(FP8_E4M3, 448).unit == 1 && fp8_scale(FP8_E4M3, 449).unit == 2);
    assert_true(fp8_scale(FP8_E5M2, 1).unit == 0x1p-12F && fp8_scale(FP8_E5M2, 0).unit == 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(known_values_have_their_bits),
        cmocka_unit_test(values_round_to_nearest_even_and_saturate),
        cmocka_unit_test(a_scale_is_the_least_power_of_two_that_holds_the_reach),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
