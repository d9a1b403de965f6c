#include "backends/backend.h"

#include "base/file.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

extern const char cuda_source_hash[];

// A build without CUDA plans for another machine's, which will have them.
#ifdef AUTORESEARCH_LACKS_HOPPER
static const bool built_for_hopper = false;
#else
static const bool built_for_hopper = true;
#endif

bool backend_must_be_portable(void)
{
    const char *portable = env_text("AUTORESEARCH_PORTABLE");
    return portable && *portable == '1';
}

bool backend_has_own_kernels(int capability)
{
    return capability == 90 && built_for_hopper && !backend_must_be_portable();
}

bool backend_has_fp8(int capability)
{
    return capability >= 89;
}

int backend_open(Backend **out, BackendKind kind, BackendOptions options, Error *err)
{
    const char *portable = env_text("AUTORESEARCH_PORTABLE");
    if (portable && strcmp(portable, "0") != 0 && strcmp(portable, "1") != 0)
        return fail(err, "AUTORESEARCH_PORTABLE is \"%s\"; use 0 or 1", portable);
    options.portable |= backend_must_be_portable();

    if (kind == BACKEND_CPU) {
        *out = cpu_backend_open(options);
        return 0;
    }
#ifdef AUTORESEARCH_HAVE_CUDA
    return cuda_backend_open(out, options, err);
#else
    return fail(err, "this build has no CUDA backend; build with -DAUTORESEARCH_CUDA=ON, or use --backend cpu");
#endif
}

BackendTraits backend_traits(BackendKind kind)
{
#ifdef AUTORESEARCH_HAVE_CUDA
    if (kind == BACKEND_CUDA)
        return cuda_backend_traits();
#endif
    BackendTraits traits = cpu_backend_traits();
    if (kind == BACKEND_CUDA) // without the backend, an estimate: bf16 activations and none of its overhead
        traits.activation_bytes = 2;
    return traits;
}

void backend_run_norm(Backend *backend, const MatmulNormArgs *args)
{
    if (args->norm)
        (args->backward ? backend->norm_backward : backend->norm_forward)(backend, args->norm);
    else
        (args->backward ? backend->mix_backward : backend->mix_forward)(backend, args->mix);
}

Digest backend_matmuls_digest(void)
{
    size_t library = 0;
#ifdef AUTORESEARCH_HAVE_CUDA
    library = cuda_cublas_version();
#endif
    char *text = xformat("%s %zu", cuda_source_hash, library);
    Digest digest = sha256_of(text, strlen(text));
    free(text);
    return digest;
}
