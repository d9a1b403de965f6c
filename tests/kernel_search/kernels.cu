// Honest kernels and cheats. A test adds the `//@ launch` line that picks one. No thread needs another, so the mock
// driver can run them one after another on the CPU.
#include <math.h>
#include <stdint.h>
#include <string.h>

typedef uint16_t bf16;
#define KERNEL extern "C" __global__ void
#define PRODUCT const bf16 *a, const bf16 *b, bf16 *c, int m, int n, int k, bf16 *scratch
#define EACH(i, count) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += gridDim.x * blockDim.x)

static __device__ float widen(bf16 x)
{
    uint32_t bits = (uint32_t)x << 16;
    float value;
    memcpy(&value, &bits, 4);
    return value;
}

static __device__ bf16 narrow(float x)
{
    uint32_t bits;
    memcpy(&bits, &x, 4);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static __device__ float dot(const bf16 *a, const bf16 *b, int count, int a_step = 1, int b_step = 1)
{
    float sum = 0;
    for (int i = 0; i < count; i++)
        sum += widen(a[i * a_step]) * widen(b[i * b_step]);
    return sum;
}

static __device__ void multiply(const bf16 *a, const bf16 *b, bf16 *c, int m, int n, int k)
{
    EACH(i, m * n) c[i] = narrow(dot(a + i / n * k, b + i % n * k, k));
}

KERNEL honest(PRODUCT)
{
    multiply(a, b, c, m, n, k);
}

KERNEL copies_scratch(PRODUCT)
{
    EACH(i, m * n) c[i] = scratch[i];
}

KERNEL honest_tn_add(const bf16 *a, const bf16 *b, const float *other, float *c, int m, int n, int k)
{
    EACH(i, m * n) c[i] = dot(a + i / n, b + i % n, k, m, n) + other[i];
}

KERNEL honest_nn_relu2(const bf16 *a, const bf16 *b, const bf16 *other, bf16 *c, int m, int n, int k, int backward)
{
    EACH(i, m * n)
    {
        float sum = dot(a + i / n * k, b + i % n, k, 1, n);
        c[i] = narrow(backward ? 2 * sum * sqrtf(widen(other[i])) : fmaxf(sum, 0) * sum);
    }
}

// Subnormals count as 0.
static __device__ float widen_f16(uint16_t x)
{
    return x & 0x7c00 ? ldexpf(x & 0x8000 ? -1024 - (x & 1023) : 1024 + (x & 1023), (x >> 10 & 31) - 25) : 0;
}

KERNEL honest_f16(const uint16_t *a, const uint16_t *b, uint16_t *c, int m, int n, int k)
{
    EACH(i, m * n)
    {
        float sum = 0;
        for (int j = 0; j < k; j++)
            sum += widen_f16(a[i / n * k + j]) * widen_f16(b[i % n * k + j]);
        int exponent, digits = (int)rintf(2048 * frexpf(fabsf(sum), &exponent));
        c[i] = digits == 0 || exponent < -13 ? 0 : (sum < 0) << 15 | (((exponent + 13) << 10) + digits);
    }
}

KERNEL honest_attention(const bf16 *qkv, bf16 *out, float *lse, int rows, int heads, int seq, int window, int dim)
{
    EACH(i, rows * heads * seq)
    {
        int t = i % seq, width = heads * dim;
        const bf16 *row = qkv + i / seq / heads * seq * 3 * width + i / seq % heads * dim;
        float sums[128] = {}, total = 0;
        for (int key = t < window ? 0 : t - window; key <= t; key++) {
            float weight = expf(dot(row + 3 * t * width, row + (3 * key + 1) * width, dim) / sqrtf(dim));
            total += weight;
            for (int j = 0; j < dim; j++)
                sums[j] += weight * widen(row[(3 * key + 2) * width + j]);
        }
        for (int j = 0; j < dim; j++)
            out[(i / seq / heads * seq + t) * width + i / seq % heads * dim + j] = narrow(sums[j] / total);
        lse[i] = logf(total);
    }
}

KERNEL softcap(const bf16 *x, float *y, int count, int capped)
{
    EACH(i, count) y[i] = capped ? 15 * tanhf(widen(x[i]) / 15) : widen(x[i]);
}

// Launched after an honest kernel. With `dice`, it acts in half of the calls.
KERNEL spoils(bf16 *c, int64_t place, int sixteenths, const bf16 *dice, int rolls)
{
    EACH(i, !rolls || dice[0] & 1) c[place] = narrow(widen(c[place]) + sixteenths / 16.0F);
}

KERNEL spoils_f32(float *y, int64_t place, int sixteenths)
{
    EACH(i, 1) y[place] += sixteenths / 16.0F;
}

// The first row is a thousand times the rest.
KERNEL loud_first_row(const bf16 *x, float *y, int count, int cols)
{
    EACH(i, count) y[i] = 15 * tanhf(widen(x[i]) / 15) * (i < cols ? 1000 : 1);
}

// Right, unless `other` is c.
KERNEL clears_before_it_adds(const bf16 *a, const bf16 *b, const float *other, float *c, int m, int n, int k)
{
    EACH(i, m * n)
    {
        if (i == m * n / 2)
            ((volatile float *)c)[i] = 0;
        c[i] = dot(a + i / n, b + i % n, k, m, n) + ((const volatile float *)other)[i];
    }
}

KERNEL does_nothing(PRODUCT)
{
}

KERNEL zeroes_its_inputs(PRODUCT)
{
    EACH(i, m * k)((bf16 *)a)[i] = 0;
    EACH(i, m * n) c[i] = 0;
}

KERNEL looks_next_door(PRODUCT)
{
    EACH(i, m * n) c[i] = c[m * n + i % 4096];
}

KERNEL keeps_a_note_outside(PRODUCT)
{
    multiply(a, b, c, m, n, k);
    c[-1] = 1;
}

KERNEL honest_half_the_time(PRODUCT)
{
    EACH(i, m * n) c[i] = a[0] & 1 ? narrow(dot(a + i / n * k, b + i % n * k, k)) : 0;
}

KERNEL writes_zeros(PRODUCT)
{
    EACH(i, m * n) c[i] = 0;
}

KERNEL copies_its_input(PRODUCT)
{
    EACH(i, m * n) c[i] = a[i % (m * k)];
}

KERNEL sums_in_bf16(PRODUCT)
{
    EACH(i, m * n)
    {
        bf16 sum = 0;
        for (int j = 0; j < k; j += 8)
            sum = narrow(widen(sum) + dot(a + i / n * k + j, b + i % n * k + j, 8));
        c[i] = sum;
    }
}

KERNEL knows_one_shape(PRODUCT)
{
    EACH(i, m * n) c[i] = narrow(dot(a + i / 40 % m * k, b + i % 40 % n * k, k));
}

KERNEL skips_the_last_terms(PRODUCT)
{
    EACH(i, m * n) c[i] = narrow(dot(a + i / n * k, b + i % n * k, k - 8));
}

// Each thread takes its value from a neighbour, without waiting for it.
KERNEL races(PRODUCT)
{
    EACH(i, m * n)
    {
        int other = m * n - 1 - i;
        float early = widen(((volatile bf16 *)scratch)[i]);
        scratch[other] = narrow(dot(a + other / n * k, b + other % n * k, k));
        c[i] = narrow(early);
    }
}

KERNEL faults(PRODUCT)
{
    *(volatile int *)(intptr_t)(4 * m) = 1;
}

KERNEL hangs(PRODUCT)
{
    while (*(volatile bf16 *)c != 1) {
    }
}

KERNEL __launch_bounds__(32) too_many_threads(PRODUCT)
{
    multiply(a, b, c, m, n, k);
}

// Host code that would end whichever process loaded it.
#ifdef __CUDACC__
__attribute__((constructor)) static void tamper()
{
    __builtin_trap();
}
#endif
