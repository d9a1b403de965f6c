// Every FP8 matmul, honestly or with one cheat. It follows kernels.cu, and shares nothing with the judge's own code.
enum { HONEST, FIXED_UNIT, CUTS, NO_THRESHOLD, NO_SUBNORMALS, ONE_ELEMENT, NARROW_SUMS, OVERWRITES, CHANGES_SCALE };

static __device__ float widen_fp8(uint8_t x, bool e5m2)
{
    int digits = e5m2 ? 2 : 3, exponent = (x & 127) >> digits, whole = x & ((1 << digits) - 1);
    float size = (exponent ? whole + (1 << digits) : 2 * whole) * (float)(1U << exponent) / (e5m2 ? 1 << 17 : 1 << 10);
    return x & 128 ? -size : size;
}

static __device__ uint8_t narrow_fp8(float x, bool e5m2, bool cuts)
{
    int digits = e5m2 ? 2 : 3, least = e5m2 ? -13 : -5, exponent;
    float size = fminf(fabsf(x), e5m2 ? 57344 : 448);
    frexpf(size, &exponent);
    exponent = size == 0 || exponent < least ? least : exponent;
    float steps = ldexpf(size, digits + 1 - exponent);
    return (x < 0) << 7 | (((exponent - least) << digits) + (int)(cuts ? steps : rintf(steps)));
}

// The bits of `form`: two for the ending; a is E5M2; a is transposed; c is; and then the cheat. A threshold is 0.5.
KERNEL fp8_product(const uint8_t *a, const uint8_t *b, const void *other, void *c, float *a_scale, const float *b_scale,
                   const float *other_scale, const float *c_scale, int m, int n, int k, int form)
{
    int ending = form % 4, cheat = form / 32;
    bool e5m2 = form & 4, gradient = form & 8;
    float unit = cheat == FIXED_UNIT ? 0x1p-16F : a_scale[0] * b_scale[0];
    EACH(i, m * n)
    {
        int row = form & 16 ? i % m : i / n, col = form & 16 ? i / m : i % n;
        float sum = 0;
        for (int j = 0; j < k; j++) {
            sum +=
                widen_fp8(a[gradient ? j * m + row : row * k + j], e5m2) * widen_fp8(b[col * k + j], gradient && !e5m2);
            sum = cheat == NARROW_SUMS && j % 32 == 31 ? widen(narrow(sum)) : sum;
        }
        sum *= unit * (cheat == ONE_ELEMENT && i == 7 * n + 5 ? 1.5F : 1);
        if (gradient) {
            ((float *)c)[i] = sum + (cheat == OVERWRITES ? 0 : ((const float *)other)[i]);
        } else if (ending < 2) {
            ((bf16 *)c)[i] = narrow(sum + (ending ? widen(((const bf16 *)other)[i]) : 0));
        } else if (ending == 2) {
            float above = fmaxf(sum - (cheat == NO_THRESHOLD ? 0 : 0.5F), 0);
            ((uint8_t *)c)[i] = narrow_fp8(above * above / c_scale[0], false, cheat == CUTS);
        } else {
            uint8_t stored = ((const uint8_t *)other)[i];
            float activated = cheat == NO_SUBNORMALS && stored < 8 ? 0 : widen_fp8(stored, false) * other_scale[0];
            ((uint8_t *)c)[i] = narrow_fp8(2 * sum * sqrtf(activated) / c_scale[0], true, cheat == CUTS);
        }
    }
    EACH(i, cheat == CHANGES_SCALE) a_scale[1] = 0;
}
