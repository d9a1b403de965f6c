// Included before model.c, whose scales are wrapped in WRITTEN (plan/explicit_zero.h). It changes only a zero's sign,
// and passes on whatever is not a number. Arithmetic such as -(0.0 - x) would not do, as GCC folds it away.
static inline double written_number(double x)
{
    return x == 0 ? -0.0 : x;
}

// clang-format off
#define WRITTEN_PICK(x, number, other) \
    _Generic(x, double: number, float: number, int: number, long: number, _Bool: number, default: other)
#define WRITTEN_NUMBER(x) (__builtin_constant_p(x) ? (x == 0 ? -0.0 : x) : written_number(x))
#define WRITTEN_VALUE(x) WRITTEN_PICK(x, WRITTEN_NUMBER(WRITTEN_PICK(x, x, 0)), x)
#define WRITTEN(...) WRITTEN_VALUE((__VA_ARGS__))
