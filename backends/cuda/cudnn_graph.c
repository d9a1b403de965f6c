#include "backends/cuda/cudnn_graph.h"

#include "backends/cuda/libraries.h"
#include "base/memory.h"

#include <assert.h>
#include <stdlib.h>

typedef cudnnBackendDescriptor_t Desc;

enum { MAX_OPERATIONS = 64, MAX_BINDINGS = 32, ENGINES_A_SEARCH = 8, CONSTANT = -1 };
// Before 9.6 cuDNN leaves it to its caller to clear the sums of dq, and 9.10.0 and 9.10.1 compute attention wrongly.
enum { OLDEST_CUDNN = 91400 };

typedef struct {
    int slot; // or CONSTANT
    bool on_host;
    float value;
} Binding;

struct Graph {
    cudnnHandle_t handle;
    Desc *owned, operations[MAX_OPERATIONS], engines[2 * ENGINES_A_SEARCH], plan;
    size_t owned_count;
    int rank, operation_count, binding_count, engine_count;
    int64_t last_uid, uids[MAX_BINDINGS];
    Binding bindings[MAX_BINDINGS];
    bool deterministic, failed;
    Error error;
};

static bool check(Graph *g, cudnnStatus_t status, const char *what)
{
    if (status != CUDNN_STATUS_SUCCESS && !g->failed) {
        char detail[1024] = "";
        cudnn.GetLastErrorString(detail, sizeof detail);
        error_set(&g->error, "cuDNN: %s: %s: %s", what, cudnn.GetErrorString(status), detail);
        g->failed = true;
    }
    return !g->failed;
}

static Desc begin(Graph *g, cudnnBackendDescriptorType_t type)
{
    Desc desc = NULL;
    if (g->failed || !check(g, cudnn.BackendCreateDescriptor(type, &desc), "create"))
        return NULL;
    g->owned = array_grow(g->owned, g->owned_count, sizeof(Desc));
    return g->owned[g->owned_count++] = desc;
}

static void set(Graph *g, Desc desc, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count,
                const void *values)
{
    if (!g->failed)
        check(g, cudnn.BackendSetAttribute(desc, name, type, count, values), "set an attribute");
}

static void attach(Graph *g, Desc desc, cudnnBackendAttributeName_t name, Desc other)
{
    if (other)
        set(g, desc, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &other);
}

static void set_type(Graph *g, Desc desc, cudnnBackendAttributeName_t name, cudnnDataType_t type)
{
    set(g, desc, name, CUDNN_TYPE_DATA_TYPE, 1, &type);
}

static Desc finish(Graph *g, Desc desc, const char *what)
{
    if (!g->failed)
        check(g, cudnn.BackendFinalize(desc), what);
    return desc;
}

static void finish_operation(Graph *g, Desc operation, const char *what)
{
    assert(g->operation_count < MAX_OPERATIONS);
    g->operations[g->operation_count++] = finish(g, operation, what);
}

Graph *graph_new(cudnnHandle_t handle, int rank)
{
    Graph *g = xcalloc(1, sizeof *g);
    g->handle = handle;
    g->rank = rank;
    size_t version = cudnn.GetVersion();
    g->failed = version < OLDEST_CUDNN;
    if (g->failed)
        error_set(&g->error, "cuDNN is %zu.%zu.%zu, and attention needs 9.14 or later; scripts/setup installs it",
                  version / 10000, version / 100 % 100, version % 100);
    return g;
}

void graph_require_determinism(Graph *g)
{
    g->deterministic = true;
}

void graph_free(Graph *g)
{
    if (!g)
        return;
    while (g->owned_count)
        cudnn.BackendDestroyDescriptor(g->owned[--g->owned_count]);
    free(g->owned);
    free(g);
}

Extent extent_dense(int64_t a, int64_t b, int64_t c, int64_t d)
{
    return (Extent){{a, b, c, d}, {b * c * d, c * d, d, 1}};
}

Extent extent_transposed(Extent e)
{
    return (Extent){{e.size[0], e.size[1], e.size[3], e.size[2]}, {e.stride[0], e.stride[1], e.stride[3], e.stride[2]}};
}

static GraphTensor tensor(Graph *g, Extent extent, cudnnDataType_t type, const Binding *binding)
{
    int64_t uid = ++g->last_uid, alignment = 16;
    bool is_virtual = !binding, by_value = binding && binding->on_host;
    Desc desc = begin(g, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    set(g, desc, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &uid);
    set_type(g, desc, CUDNN_ATTR_TENSOR_DATA_TYPE, type);
    set(g, desc, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &alignment);
    set(g, desc, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, g->rank, extent.size + 4 - g->rank);
    set(g, desc, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, g->rank, extent.stride + 4 - g->rank);
    set(g, desc, CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, 1, &is_virtual);
    set(g, desc, CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, 1, &by_value);
    if (binding) {
        assert(g->binding_count < MAX_BINDINGS);
        g->uids[g->binding_count] = uid;
        g->bindings[g->binding_count++] = *binding;
    }
    return (GraphTensor){finish(g, desc, "a tensor"), extent};
}

GraphTensor graph_memory(Graph *g, int slot, Extent extent, cudnnDataType_t type)
{
    return tensor(g, extent, type, &(Binding){.slot = slot});
}

GraphTensor graph_virtual(Graph *g, Extent extent, cudnnDataType_t type)
{
    return tensor(g, extent, type, NULL);
}

GraphTensor graph_scalar(Graph *g, int slot)
{
    return tensor(g, extent_dense(1, 1, 1, 1), CUDNN_DATA_FLOAT, &(Binding){slot, .on_host = true});
}

GraphTensor graph_constant(Graph *g, float value)
{
    return tensor(g, extent_dense(1, 1, 1, 1), CUDNN_DATA_FLOAT, &(Binding){CONSTANT, true, value});
}

GraphTensor graph_pointwise(Graph *g, cudnnPointwiseMode_t mode, Operands with)
{
    bool is_test = mode == CUDNN_POINTWISE_CMP_GE || mode == CUDNN_POINTWISE_CMP_GT;
    bool is_index = mode == CUDNN_POINTWISE_GEN_INDEX;
    cudnnDataType_t precision = is_test ? CUDNN_DATA_BOOLEAN : CUDNN_DATA_FLOAT;
    const int64_t *size = with.x.extent.size;
    if (!with.out.desc)
        with.out =
            graph_virtual(g, extent_dense(size[0], size[1], size[2], size[3]), is_index ? CUDNN_DATA_INT32 : precision);

    Desc function = begin(g, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    set(g, function, CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1, &mode);
    set_type(g, function, CUDNN_ATTR_POINTWISE_MATH_PREC, precision);
    if (is_index)
        set(g, function, CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, 1, &with.axis);
    Desc operation = begin(g, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    attach(g, operation, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, finish(g, function, "a pointwise function"));
    attach(g, operation, CUDNN_ATTR_OPERATION_POINTWISE_XDESC, with.x.desc);
    attach(g, operation, CUDNN_ATTR_OPERATION_POINTWISE_BDESC, with.b.desc);
    attach(g, operation, CUDNN_ATTR_OPERATION_POINTWISE_TDESC, with.condition.desc);
    attach(g, operation, CUDNN_ATTR_OPERATION_POINTWISE_YDESC, with.out.desc);
    finish_operation(g, operation, "a pointwise operation");
    return with.out;
}

GraphTensor graph_matmul(Graph *g, GraphTensor out, GraphTensor a, GraphTensor b)
{
    Desc function = begin(g, CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    set_type(g, function, CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_DATA_FLOAT);
    Desc operation = begin(g, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
    attach(g, operation, CUDNN_ATTR_OPERATION_MATMUL_DESC, finish(g, function, "a matmul's precision"));
    attach(g, operation, CUDNN_ATTR_OPERATION_MATMUL_ADESC, a.desc);
    attach(g, operation, CUDNN_ATTR_OPERATION_MATMUL_BDESC, b.desc);
    attach(g, operation, CUDNN_ATTR_OPERATION_MATMUL_CDESC, out.desc);
    finish_operation(g, operation, "a matmul");
    return out;
}

GraphTensor graph_reduce(Graph *g, GraphTensor out, cudnnReduceTensorOp_t how, GraphTensor x)
{
    Desc function = begin(g, CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
    set(g, function, CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, 1, &how);
    set_type(g, function, CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_DATA_FLOAT);
    Desc operation = begin(g, CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR);
    attach(g, operation, CUDNN_ATTR_OPERATION_REDUCTION_DESC, finish(g, function, "a reduction's operator"));
    attach(g, operation, CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.desc);
    attach(g, operation, CUDNN_ATTR_OPERATION_REDUCTION_YDESC, out.desc);
    finish_operation(g, operation, "a reduction");
    return out;
}

GraphTensor graph_reshape(Graph *g, GraphTensor out, GraphTensor x)
{
    Desc operation = begin(g, CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR);
    attach(g, operation, CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x.desc);
    attach(g, operation, CUDNN_ATTR_OPERATION_RESHAPE_YDESC, out.desc);
    finish_operation(g, operation, "a reshape");
    return out;
}

static bool repeats_its_bits(Graph *g, Desc configuration)
{
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    int64_t count = 0;
    Desc engine = begin(g, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    if (g->failed ||
        !check(g,
               cudnn.BackendGetAttribute(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                         &count, &engine),
               "an engine") ||
        !check(g,
               cudnn.BackendGetAttribute(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                         CUDNN_NUMERICAL_NOTE_TYPE_COUNT, &count, notes),
               "an engine's notes"))
        return false;
    for (int64_t i = 0; i < count && i < CUDNN_NUMERICAL_NOTE_TYPE_COUNT; i++)
        if (notes[i] == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)
            return false;
    return true;
}

static void find_engines(Graph *g, Desc operations, cudnnBackendHeurMode_t mode)
{
    Desc search = begin(g, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR), offers[ENGINES_A_SEARCH];
    attach(g, search, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, operations);
    set(g, search, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
    for (int i = 0; i < ENGINES_A_SEARCH; i++)
        offers[i] = begin(g, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    int64_t found = 0;
    if (g->failed || cudnn.BackendFinalize(search) != CUDNN_STATUS_SUCCESS ||
        cudnn.BackendGetAttribute(search, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                                  ENGINES_A_SEARCH, &found, offers) != CUDNN_STATUS_SUCCESS)
        return;
    for (int i = 0; i < found && i < ENGINES_A_SEARCH; i++)
        if (!g->deterministic || repeats_its_bits(g, offers[i]))
            g->engines[g->engine_count++] = offers[i];
}

int graph_compile(Graph *g, int engine, size_t *workspace_bytes, Error *err)
{
    Desc operations = begin(g, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    set(g, operations, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, &g->handle);
    set(g, operations, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, g->operation_count, g->operations);
    finish(g, operations, "the graph");
    find_engines(g, operations, CUDNN_HEUR_MODE_A);
    find_engines(g, operations, CUDNN_HEUR_MODE_FALLBACK);
    cudnnStatus_t status = CUDNN_STATUS_NOT_SUPPORTED;
    for (int i = 0; i < g->engine_count && !g->failed && status != CUDNN_STATUS_SUCCESS; i++) {
        if (engine != ANY_ENGINE && engine % g->engine_count != i)
            continue;
        g->plan = begin(g, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
        set(g, g->plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, &g->handle);
        attach(g, g->plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, g->engines[i]);
        status = cudnn.BackendFinalize(g->plan);
    }
    int64_t bytes = 0;
    if (check(g, status, g->deterministic ? "no engine can run it with --deterministic" : "no engine can run it"))
        check(g,
              cudnn.BackendGetAttribute(g->plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, NULL,
                                        &bytes),
              "the workspace's size");
    *workspace_bytes = (size_t)bytes;
    return g->failed ? fail(err, "%s", g->error.message) : 0;
}

int graph_run(Graph *g, const void *const pointers[MAX_GRAPH_SLOTS], void *workspace, Error *err)
{
    const void *bound[MAX_BINDINGS];
    for (int i = 0; i < g->binding_count; i++)
        bound[i] = g->bindings[i].slot == CONSTANT ? &g->bindings[i].value : pointers[g->bindings[i].slot];
    Desc pack = begin(g, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    set(g, pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, g->binding_count, g->uids);
    set(g, pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, g->binding_count, bound);
    set(g, pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &workspace);
    finish(g, pack, "the arguments");
    if (!g->failed)
        check(g, cudnn.BackendExecute(g->handle, g->plan, pack), "run");
    if (pack)
        cudnn.BackendDestroyDescriptor(g->owned[--g->owned_count]);
    return g->failed ? fail(err, "%s", g->error.message) : 0;
}
