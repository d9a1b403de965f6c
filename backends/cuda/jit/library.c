#include "backends/cuda/jit/library.h"

const char *library_name(LibraryKind kind)
{
    static const char *const names[] = {"none", "trainer", "cublas", "cublaslt-first", "cublaslt-tuned"};
    return names[kind];
}

#ifdef AUTORESEARCH_HAVE_CUDA

// The rest is in backends/cuda/rivals.c.
bool library_can(LibraryKind kind, const Task *task)
{
    if (kind == LIBRARY_NONE || task->kind == TASK_FOLDER)
        return false;
    if (task->kind == TASK_ATTENTION)
        return kind == LIBRARY_TRAINER;
    const TaskTensor *a = task->tensors, *b = a + 1;
    int64_t ending = task->sizes.values[MATMUL_ENDING];
    if (element_is_fp8(a->type))
        return kind == LIBRARY_TRAINER || (kind != LIBRARY_CUBLAS && ending <= ENDING_ADD && !task->in_place);
    if (kind == LIBRARY_TRAINER)
        return a->type == ELEMENT_BF16 && a->cols % 8 == 0 && b->cols % 8 == 0 && task->sizes.values[MATMUL_N] % 8 == 0;
    return ending == ENDING_NONE || (ending == ENDING_ADD && kind != LIBRARY_CUBLAS);
}

#else

bool library_can(LibraryKind kind, const Task *task)
{
    (void)kind, (void)task;
    return false;
}

void library_append_identity(Buffer *out)
{
    buffer_puts(out, "no libraries");
}

int library_prepare(LibraryCall **out, LibraryKind kind, const Task *task, void *const *tensors, Error *err)
{
    (void)out, (void)kind, (void)task, (void)tensors;
    return library_run(NULL, err);
}

int library_run(const LibraryCall *call, Error *err)
{
    (void)call;
    return fail(err, "this program was built without CUDA");
}

void *library_stream(const LibraryCall *call)
{
    (void)call;
    return NULL;
}

#endif
