#include "plan/op.h"

// clang-format off
#define OPS(X)   \
    X(embed)     \
    X(norm)      \
    X(mix)       \
    X(linear)    \
    X(mlp)       \
    X(attention) \
    X(attention_values) \
    X(attend)    \
    X(scan)      \
    X(head_loss) \
    X(penalty)   \
    X(compute)   \
    X(gates)     \
    X(slice)     \
    X(concat)
// clang-format on

#define DECLARE(name) extern const Op op_##name;
OPS(DECLARE)
#define ROW(name) &op_##name,
const Op *const op_table[] = {OPS(ROW) NULL};
