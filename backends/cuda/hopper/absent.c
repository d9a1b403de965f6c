// A build with no sm_90a target offers none of the Hopper kernels.
#include "backends/cuda/hopper/attention.h"
#include "backends/cuda/hopper/head_loss.h"
#include "backends/cuda/hopper/matmul.h"
#include "backends/cuda/hopper/matmul_norm.h"
#include "backends/cuda/hopper/weight_gradient.h"

int hopper_matmul_variants(const MatmulArgs *args)
{
    (void)args;
    return 0;
}

cudaError_t hopper_matmul(const MatmulArgs *args, int variant, int sms, cudaStream_t stream)
{
    (void)args, (void)variant, (void)sms, (void)stream;
    return cudaErrorNotSupported;
}

bool hopper_weight_gradient_supports(const MatmulArgs *args)
{
    (void)args;
    return false;
}

cudaError_t hopper_weight_gradient(const MatmulArgs *args, void *workspace, size_t bytes, int sms, cudaStream_t stream)
{
    (void)args, (void)workspace, (void)bytes, (void)sms, (void)stream;
    return cudaErrorNotSupported;
}

int hopper_head_loss_variants(const LossArgs *args, size_t workspace_bytes, int sms)
{
    (void)args, (void)workspace_bytes, (void)sms;
    return 0;
}

cudaError_t hopper_head_loss(const LossArgs *args, int variant, void *workspace, int sms, cudaStream_t stream)
{
    (void)args, (void)variant, (void)workspace, (void)sms, (void)stream;
    return cudaErrorNotSupported;
}

bool hopper_matmul_norm_supports(const MatmulNormArgs *args)
{
    (void)args;
    return false;
}

void hopper_matmul_norm(Cuda *cuda, const MatmulNormArgs *args)
{
    (void)args;
    cuda_check(cuda, cudaErrorNotSupported, __func__);
}

bool hopper_attention_supports(const AttentionArgs *args)
{
    (void)args;
    return false;
}

size_t hopper_attention_scratch_bytes(const AttentionArgs *args)
{
    (void)args;
    return 0;
}

cudaError_t hopper_attention_forward(const AttentionArgs *args, int *counter, cudaStream_t stream)
{
    (void)args, (void)counter, (void)stream;
    return cudaErrorNotSupported;
}

cudaError_t hopper_attention_backward(const AttentionArgs *args, float *gain_shares, cudaStream_t stream)
{
    (void)args, (void)gain_shares, (void)stream;
    return cudaErrorNotSupported;
}
