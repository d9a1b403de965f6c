// Which cases are our own kernels'. It is stated apart from the backend's own choice, so that a kernel that is
// missing from the build, or has come to refuse a shape, fails its cases and does not pass them through a library.
#include "tests/backends/cases.h"

enum { DEEPEST_FP8_SUM = 4096, ATTENTION_TOKENS = 128 };

static bool is_weight_gradient(const Case *shape)
{
    return shape->drive == drive_matmul && shape->fp32 && shape->add == ADD_IN_PLACE && shape->m % 16 == 0;
}

Route case_route(const Case *shape)
{
    bool usual_head = shape->heads.head_dim == 64 || shape->heads.head_dim == 128;
    bool usual_values = !shape->heads.value_dim || shape->heads.value_dim == 128;
    if (shape->drive == drive_attention || shape->drive == drive_window_edge)
        return usual_head && usual_values && shape->heads.seq % ATTENTION_TOKENS == 0 ? ROUTE_HOPPER_ATTENTION
                                                                                      : ROUTE_LIBRARY;
    if (shape->drive == drive_fp8_weight_gradient || shape->drive == drive_fp8_formula)
        return ROUTE_OWN_FP8;
    if (shape->drive == drive_fp8_matmul)
        return shape->k <= DEEPEST_FP8_SUM && (shape->epilogue != EPILOGUE_HEADS || usual_head) ? ROUTE_OWN_FP8
                                                                                                : ROUTE_LIBRARY;
    if (shape->drive == drive_matmul_norm_forward || shape->drive == drive_matmul_norm_backward)
        return shape->fp8_operands ? ROUTE_OWN_FP8 : ROUTE_OWN_MATMUL;
    if (shape->drive != drive_matmul)
        return ROUTE_COUNT;
    if (is_weight_gradient(shape))
        return ROUTE_OWN_MATMUL;
    bool plain = shape->stored[0] == 'n' && !shape->batch && !shape->fp32 && shape->scale == 0 && shape->add_scale == 0;
    return plain && (shape->epilogue != EPILOGUE_HEADS || usual_head) ? ROUTE_OWN_MATMUL : ROUTE_LIBRARY;
}

Route case_portable_route(const Case *shape)
{
    Route route = case_route(shape);
    bool hopper_only = shape->drive == drive_fp8_weight_gradient || is_weight_gradient(shape);
    return route == ROUTE_HOPPER_ATTENTION || hopper_only ? ROUTE_LIBRARY : route;
}
