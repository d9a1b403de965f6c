#include "tests/backends/cases.h"

#include "base/memory.h"

// "many tiles" is more 128 x 256 tiles than a card has SMs, so a persistent kernel takes several each.
#define PRODUCT(name, how, rows, cols, depth, ...)                                                 \
    {                                                                                              \
        "matmul/" name, drive_matmul, .stored = how, .m = rows, .n = cols, .k = depth, __VA_ARGS__ \
    }
#define HEADS(name, rows, depth, ...) \
    PRODUCT("heads " name, "nt", rows, 0, depth, .epilogue = EPILOGUE_HEADS, .heads = {__VA_ARGS__})
#define ROWS(kernel, name, count, channels, ...)                                          \
    {                                                                                     \
#kernel "/" name, drive_##kernel, .tokens = count, .width = channels, __VA_ARGS__ \
    }
#define BOTH_WAYS(kernel, ...) ROWS(kernel##_forward, __VA_ARGS__), ROWS(kernel##_backward, __VA_ARGS__)

// clang-format off
#define RANDOM_FORMULA(seed, count, channels, depth, ...) \
    {"formula/random " #seed, drive_random_formula, count, channels, .rows = 3, .n = seed, .k = depth, __VA_ARGS__}
#define RANDOM_FORMULAS(tens)                                                                 \
    RANDOM_FORMULA(tens##0, 63, 32, 3), RANDOM_FORMULA(tens##1, 129, 512, 3),                 \
    RANDOM_FORMULA(tens##2, 33, 640, 4), RANDOM_FORMULA(tens##3, 999, 64, 2),                 \
    RANDOM_FORMULA(tens##4, 6, 4096, 3), RANDOM_FORMULA(tens##5, 99, 96, 4, .no_gradient = true)

const Case cases[] = {
    // Forward: x W^T.
    PRODUCT("nt one row",            "nt", 1, 8, 8),
    PRODUCT("nt one tile",           "nt", 128, 256, 64),
    PRODUCT("nt partial tiles",      "nt", 131, 264, 72),
    PRODUCT("nt deep",               "nt", 512, 512, 2048),
    PRODUCT("nt many tiles",         "nt", 7001, 640, 448),
    PRODUCT("nt add",                "nt", 1003, 384, 1536, .add = ADD_OTHER),
    PRODUCT("nt add in place",       "nt", 777, 896, 896, .add = ADD_IN_PLACE),
    PRODUCT("nt add many tiles",     "nt", 9000, 512, 320, .add = ADD_OTHER),
    PRODUCT("nt vocabulary",         "nt", 300, 8192, 384),
    // Gradient of the input: dy W.
    PRODUCT("nn small",              "nn", 37, 24, 40),
    PRODUCT("nn partial tiles",      "nn", 1029, 384, 1160),
    PRODUCT("nn add in place",       "nn", 640, 640, 1920, .add = ADD_IN_PLACE),
    PRODUCT("nn many tiles",         "nn", 9001, 512, 384, .add = ADD_OTHER),
    // Gradient of the weight: dy^T x, over any number of tokens.
    PRODUCT("tn small",              "tn", 24, 16, 37, .fp32 = true, .add = ADD_IN_PLACE),
    PRODUCT("tn odd tokens",         "tn", 384, 640, 1031, .fp32 = true, .add = ADD_IN_PLACE),
    PRODUCT("tn deep",               "tn", 512, 256, 8192, .fp32 = true, .add = ADD_IN_PLACE),
    PRODUCT("tn wide",               "tn", 896, 3584, 512, .fp32 = true, .add = ADD_IN_PLACE),
    PRODUCT("tn fp32 scaled",        "tn", 136, 264, 256, .fp32 = true, .scale = 0.5F),
    PRODUCT("tn bf16",               "tn", 256, 512, 640),
    PRODUCT("tt small",              "tt", 40, 24, 56),
    PRODUCT("tt large",              "tt", 384, 520, 1024, .scale = -2, .add = ADD_OTHER, .add_scale = 0.25F),
    // Newton-Schulz.
    PRODUCT("batched nt",            "nt", 128, 128, 512, .batch = 5),
    PRODUCT("batched tn",            "tn", 384, 384, 1536, .batch = 3),
    PRODUCT("batched nn add",        "nn", 640, 640, 640, .batch = 2, .scale = 3, .add = ADD_OTHER, .add_scale = -2.5F),
    PRODUCT("batched fp32",          "tn", 136, 264, 72, .batch = 3, .fp32 = true),
    PRODUCT("batched tiny",          "nn", 8, 32, 8, .batch = 4, .add = ADD_OTHER, .add_scale = 8.15F),
    // Epilogues.
    PRODUCT("relu2 small",           "nt", 19, 40, 16, .epilogue = EPILOGUE_RELU2),
    PRODUCT("relu2 partial tiles",   "nt", 515, 1544, 392, .epilogue = EPILOGUE_RELU2),
    PRODUCT("relu2 many tiles",      "nt", 2300, 2048, 512, .epilogue = EPILOGUE_RELU2),
    PRODUCT("relu2 threshold",       "nt", 259, 520, 136, .epilogue = EPILOGUE_RELU2, .threshold = 0.3F),
    PRODUCT("drelu2 small",          "nn", 19, 40, 16, .epilogue = EPILOGUE_RELU2_BACKWARD),
    PRODUCT("drelu2 partial tiles",  "nn", 515, 1544, 392, .epilogue = EPILOGUE_RELU2_BACKWARD),
    PRODUCT("drelu2 many tiles",     "nn", 2048, 2560, 640, .epilogue = EPILOGUE_RELU2_BACKWARD),
    // Strips: whole rows of 32, and more of them than there are warps for so many columns.
    PRODUCT("strips relu2",          "nt", 1056, 8192, 128, .epilogue = EPILOGUE_RELU2, .threshold = 0.3F),
    PRODUCT("strips drelu2",         "nn", 1568, 6144, 256, .epilogue = EPILOGUE_RELU2_BACKWARD),
    PRODUCT("strips add",            "nn", 96, 128, 384, .add = ADD_OTHER),
    HEADS("strips 64",               4096, 128, .seq = 2048, .heads = 4, .kv_heads = 1, .head_dim = 64, .gains = true),
    HEADS("16",                      66, 32,    .seq = 33,   .heads = 2, .kv_heads = 1, .head_dim = 16),
    HEADS("64 grouped",              600, 384,  .seq = 200,  .heads = 6, .kv_heads = 2, .head_dim = 64),
    HEADS("96",                      262, 384,  .seq = 131,  .heads = 4, .kv_heads = 4, .head_dim = 96),
    HEADS("128 odd count",           768, 640,  .seq = 256,  .heads = 5, .kv_heads = 5, .head_dim = 128),
    HEADS("128 grouped",             300, 896,  .seq = 100,  .heads = 7, .kv_heads = 1, .head_dim = 128),
    HEADS("128 many tiles",          3072, 512, .seq = 1024, .heads = 4, .kv_heads = 4, .head_dim = 128),
    PRODUCT("heads 128 table", "nt", 12100, 0, 64, .epilogue = EPILOGUE_HEADS, .heads = {100, 2, 2, 128}, .vocab = 301),
    PRODUCT("heads 64 table",  "nt", 300, 0, 512,  .epilogue = EPILOGUE_HEADS, .heads = {100, 6, 3, 64}, .vocab = 50),
    PRODUCT("heads 96 table",  "nt", 66, 0, 32,    .epilogue = EPILOGUE_HEADS, .heads = {33, 2, 1, 96}, .vocab = 50),
    HEADS("128 gains",               256, 128,  .seq = 128,  .heads = 3, .kv_heads = 1, .head_dim = 128, .gains = true),
    HEADS("128 no norm",             256, 256,  .seq = 128,  .heads = 2, .kv_heads = 2, .head_dim = 128, .no_norm = true),

#define FP8(name, driver, type, rows, cols, depth, ...) \
    {"fp8/" name, drive_fp8_##driver, .format = FP8_##type, .m = rows, .n = cols, .k = depth, __VA_ARGS__}
    FP8("smallest",             matmul, E4M3, 16, 16, 16),
    FP8("head",                 matmul, E4M3, 1200, 4112, 384),
    FP8("down",                 matmul, E4M3, 2064, 528, 1552, .add = ADD_OTHER),
    FP8("dx",                   matmul, E5M2, 272, 640, 2240),
    FP8("dx many tiles",        matmul, E5M2, 9008, 512, 272, .add = ADD_IN_PLACE),
    FP8("dx deep",              matmul, E5M2, 256, 384, 8192, .add = ADD_IN_PLACE),
    FP8("relu2 small",          matmul, E4M3, 32, 48, 32, .epilogue = EPILOGUE_RELU2),
    FP8("relu2 many tiles",     matmul, E4M3, 2320, 2064, 512, .epilogue = EPILOGUE_RELU2),
    FP8("relu2 threshold",      matmul, E4M3, 272, 528, 144, .epilogue = EPILOGUE_RELU2, .threshold = 0.5F),
    FP8("heads 128 gains",      matmul, E4M3, 400, 0, 384, .epilogue = EPILOGUE_HEADS, .heads = {200, 3, 3, 128, .gains = true}),
    FP8("heads 64 no norm",     matmul, E4M3, 144, 0, 256, .epilogue = EPILOGUE_HEADS, .heads = {48, 4, 2, 64, true}),
    FP8("heads 128 table",      matmul, E4M3, 400, 0, 256, .epilogue = EPILOGUE_HEADS, .heads = {200, 3, 3, 128}, .vocab = 50),
    FP8("heads 64 table",       matmul, E4M3, 144, 0, 128, .epilogue = EPILOGUE_HEADS, .heads = {48, 4, 2, 64}, .vocab = 50),
    FP8("heads 32",             matmul, E4M3, 48, 0, 64, .epilogue = EPILOGUE_HEADS, .heads = {16, 2, 2, 32}),
    FP8("drelu2 small",         matmul, E5M2, 32, 48, 32, .epilogue = EPILOGUE_RELU2_BACKWARD),
    FP8("drelu2 many tiles",    matmul, E5M2, 2320, 2240, 640, .epilogue = EPILOGUE_RELU2_BACKWARD),
    FP8("formula",              formula, E4M3, 4400, 80, 64, .terms = "s * silu(x)"),
    FP8("formula gated",        formula, E4M3, 272, 400, 272, .terms = "s * silu(x) * y", .gated = true),
    FP8("formula backward",     formula, E5M2, 4400, 80, 64, .terms = "s * silu(x)"),
    FP8("formula gated backward", formula, E5M2, 272, 400, 272, .terms = "s * silu(x) * y", .gated = true),
    FP8("formula as a pass",    formula, E5M2, 48, 48, 32, .terms = "s * norm(x)", .skipped = true),
    FP8("dW smallest",          weight_gradient, E5M2, 16, 16, 16),
    FP8("dW partial tiles",     weight_gradient, E5M2, 1552, 400, 1040),
    FP8("dW whole tiles",       weight_gradient, E5M2, 256, 512, 528),
    FP8("dW 640",               weight_gradient, E4M3, 144, 640, 528),
    FP8("dW 768",               weight_gradient, E4M3, 144, 768, 528),
    FP8("dW turned",            weight_gradient, E4M3, 400, 272, 4112),
    FP8("dW deep, one sign",    weight_gradient, E4M3, 128, 64, 65536, .skewed = true),
    FP8("dW in pieces",         weight_gradient, E5M2, 48, 16, 32784),
    FP8("drelu2 in pieces",     matmul, E5M2, 32784, 16, 16, .epilogue = EPILOGUE_RELU2_BACKWARD),
    ROWS(quantise, "smallest",  16, 16, .format = FP8_E4M3, .scale = 1),
    ROWS(quantise, "weights",   2240, 656, .format = FP8_E4M3, .scale = 0.03F),
    ROWS(quantise, "sampled",   16400, 128, .format = FP8_E5M2, .scale = 1e-6F),
    ROWS(quantise, "one way",   144, 208, .format = FP8_E5M2, .scale = 2, .skipped = true),
    ROWS(quantise, "zeros",     48, 64, .format = FP8_E4M3),

#define ATTENTION(name, driver, count, length, queries, keys, size, ...) \
    {"attention/" name, driver, .rows = count, .heads = {length, queries, keys, .head_dim = size}, __VA_ARGS__}
    //                                             rows  seq heads kv size
    ATTENTION("128 one tile",        drive_attention, 1, 128,  1, 1, 128),
    ATTENTION("128 baseline",        drive_attention, 2, 2048, 2, 2, 128, .window = 1024),
    ATTENTION("128 many tiles",      drive_attention, 9, 512,  5, 5, 128),
    ATTENTION("128 odd grouped",     drive_attention, 3, 333,  6, 2, 128, .window = 100, .scale = 0.12F),
    ATTENTION("64 short window",     drive_attention, 2, 512,  6, 3, 64,  .window = 7),
    ATTENTION("96",                  drive_attention, 2, 200,  4, 4, 96),
    ATTENTION("16 tiny",             drive_attention, 3, 33,   2, 1, 16,  .window = 16),
    {"attention/128 no norm",        drive_attention, .rows = 1, .heads = {128, 1, 1, 128, .no_norm = true}},
    {"attention/128 gains",          drive_attention, .rows = 2, .heads = {256, 4, 2, 128, .gains = true}, .window = 100},
    {"attention/16 gains",           drive_attention, .rows = 2, .heads = {33, 3, 3, 16, .gains = true}},
    {"fp8/attention 128",            drive_attention, .rows = 2, .heads = {256, 3, 3, 128, .gains = true}, .format = FP8_E5M2},
    {"fp8/attention 64",             drive_attention, .rows = 1, .heads = {256, 4, 2, 64}, .documents = 90, .format = FP8_E5M2},
#define VALUES(name, count, length, queries, keys, size, values, ...) \
    {"attention/" name, drive_attention, .rows = count, .heads = {length, queries, keys, size, .value_dim = values}, __VA_ARGS__}
    VALUES("values 64 128",          3, 512, 6, 3, 64, 128, .window = 200),
    VALUES("values 64 128 documents", 2, 1024, 2, 2, 64, 128, .documents = 200, .sinks = true),
    VALUES("values 128 64",          2, 256, 4, 2, 128, 64),
    VALUES("values 16 48 documents", 3, 33,  2, 1, 16, 48, .documents = 9, .sinks = true),
    ATTENTION("keys apart",          drive_attention, 2, 512,  4, 2, 128, .documents = 300, .keys_apart = true),
    ATTENTION("keys apart fp8",      drive_attention, 2, 256,  2, 2, 64,  .keys_apart = true, .format = FP8_E5M2),
    ATTENTION("128 sharp",           drive_attention, 2, 640,  2, 2, 128, .scale = 0.5F),
    ATTENTION("128 sharper",         drive_attention, 2, 640,  2, 2, 128, .scale = 1.5F, .window = 300),
    ATTENTION("64 sharper",          drive_attention, 2, 384,  2, 2, 64,  .scale = 2, .documents = 300),
    ATTENTION("128 long",            drive_attention, 1, 2304, 2, 1, 128),
    ATTENTION("sinks",               drive_attention, 3, 256,  3, 3, 128, .window = 20, .sinks = true),
    ATTENTION("documents long",      drive_attention, 1, 4096, 1, 1, 128, .documents = 3000),
    ATTENTION("documents many jobs", drive_attention, 9, 1024, 4, 4, 128, .documents = 200),
    ATTENTION("documents window",    drive_attention, 2, 1024, 4, 2, 128, .documents = 300, .window = 191),
    ATTENTION("documents short",     drive_attention, 2, 512,  6, 3, 64,  .documents = 5),
    ATTENTION("documents odd",       drive_attention, 3, 333,  6, 2, 128, .documents = 70, .window = 100),
    ATTENTION("edge documents",      drive_window_edge, 4, 1024, 2, 2, 128, .documents = 150, .window = 256),
    ATTENTION("edge 128 baseline",   drive_window_edge, 2, 2048, 2, 2, 128, .window = 1024),
    ATTENTION("edge 128 grouped",    drive_window_edge, 3, 333,  6, 2, 128, .window = 100),
    ATTENTION("edge 128 tile less 1", drive_window_edge, 1, 512, 2, 2, 128, .window = 127),
    ATTENTION("edge 128 whole row",  drive_window_edge, 9, 512,  5, 5, 128),
    ATTENTION("edge 64",             drive_window_edge, 2, 512,  6, 3, 64,  .window = 7),
    ATTENTION("edge 16",             drive_window_edge, 3, 33,   2, 1, 16,  .window = 16),

    BOTH_WAYS(norm, "one row",       1, 8),
    BOTH_WAYS(norm, "384",           131, 384, .add = ADD_OTHER),
    BOTH_WAYS(norm, "512 many rows", 4099, 512),
    BOTH_WAYS(norm, "640",           257, 640, .add = ADD_IN_PLACE),
    BOTH_WAYS(norm, "896",           63, 896),
    BOTH_WAYS(norm, "1344",          33, 1344, .add = ADD_OTHER),
    BOTH_WAYS(norm, "widest",        17, 4096, .add = ADD_IN_PLACE),
    ROWS(norm_forward, "epsilon",    9, 128, .scale = 3e-4F),

    BOTH_WAYS(mix, "baseline",       2051, 512, .terms = "AB", .sum = true, .normed = true, .add = ADD_IN_PLACE),
    BOTH_WAYS(mix, "first layer",    131, 640, .terms = "AA", .sum = true, .normed = true),
    BOTH_WAYS(mix, "table",          2051, 640, .terms = "AT", .vocab = 301, .sum = true, .normed = true, .add = ADD_OTHER),
    BOTH_WAYS(mix, "table twice",    131, 512, .terms = "TaT", .vocab = 77, .sum = true, .normed = true),
    BOTH_WAYS(mix, "one term",       3, 8, .terms = "A", .sum = true),
    BOTH_WAYS(mix, "no weights",     77, 384, .terms = "ab", .sum = true, .add = ADD_OTHER),
    BOTH_WAYS(mix, "only normed",    65, 896, .terms = "aBC", .normed = true),
    BOTH_WAYS(mix, "shared x",       50, 1344, .terms = "ABaC", .sum = true, .normed = true, .add = ADD_OTHER),
    BOTH_WAYS(mix, "ten terms",      77, 768, .terms = "uBCtEFbGHI", .vocab = 50, .normed = true, .add = ADD_OTHER),
    BOTH_WAYS(mix, "five terms",     35, 72, .terms = "AuCDE", .vocab = 9, .sum = true),
    BOTH_WAYS(mix, "fp8 norm",       8400, 48, .terms = "a", .normed = true, .normed_channels = 16, .add = ADD_OTHER, .format = FP8_E4M3),
    BOTH_WAYS(mix, "fp8 layer",      208, 640, .terms = "TA", .vocab = 77, .sum = true, .normed = true, .format = FP8_E4M3),
    BOTH_WAYS(mix, "fp8 widest",     48, 4096, .terms = "ABCDE", .sum = true, .format = FP8_E4M3),
    BOTH_WAYS(mix, "widest",         19, 4096, .terms = "ABCD", .sum = true, .normed = true, .add = ADD_IN_PLACE),

    RANDOM_FORMULAS(1), RANDOM_FORMULAS(2), RANDOM_FORMULAS(3), RANDOM_FORMULAS(4), RANDOM_FORMULAS(5),
    ROWS(formula, "convolution",  4098, 512, .rows = 6, .terms = "v * norm(x) + t * prev(norm(x)) + h * prev(norm(x), 3)"),
    ROWS(formula, "past the row", 30, 64, .rows = 3, .terms = "s * prev(x, 13) + n * prev(y, 9)"),
    ROWS(formula, "dropout",      2050, 384, .rows = 5, .terms = "x * mask(0.1) + y * mask(0.5, 2) + noise()"),
    ROWS(formula, "head norms",   393, 640, .rows = 3, .terms = "n * norm(x, 5) + softmax(y, 10)"),
    ROWS(formula, "activations",  131, 4736, .rows = 1, .terms = "silu(4 * x) * y + gelu(4 * y) + sigmoid(100 * x)"),

    BOTH_WAYS(gate, "raw",           333, 64, .inputs = 16, .groups = 3, .scale = -1),
    BOTH_WAYS(gate, "baseline",      4099, 512, .inputs = 32, .groups = 4),
    BOTH_WAYS(gate, "smallest",      5, 8, .inputs = 8, .groups = 1, .scale = 1),
    BOTH_WAYS(gate, "odd",           333, 640, .inputs = 24, .groups = 5),
    BOTH_WAYS(gate, "four at once",  333, 640, .inputs = 32, .groups = 5, .stride = 136, .more_tables = 3),
    BOTH_WAYS(gate, "many tiles",    140001, 16, .inputs = 8, .groups = 2, .more_tables = 1),
    BOTH_WAYS(gate, "largest",       131, 896, .inputs = MAX_GATE_INPUTS, .groups = MAX_GATES),

    BOTH_WAYS(lookup, "one token",   1, 8, .vocab = 3),
    BOTH_WAYS(lookup, "even",        1031, 384, .vocab = 301),
    BOTH_WAYS(lookup, "skewed",      5003, 512, .vocab = 2048, .skewed = true),
    BOTH_WAYS(lookup, "long run",    9001, 8, .vocab = 2),
    BOTH_WAYS(lookup, "one id",      700, 896, .vocab = 1, .add = ADD_IN_PLACE),
    BOTH_WAYS(lookup, "values 128",  2050, 640, .vocab = 999, .skewed = true, .groups = 5, .stride = 1920, .add = ADD_IN_PLACE),
    BOTH_WAYS(lookup, "values 96",   262, 384, .vocab = 50, .groups = 4, .stride = 1152, .add = ADD_IN_PLACE),
    BOTH_WAYS(lookup, "values 16",   66, 16, .vocab = 40, .groups = 1, .stride = 64, .add = ADD_IN_PLACE),
    BOTH_WAYS(lookup, "two hashes",  1031, 768, .vocab = 301, .more_hashes = 1, .skewed = true),
    BOTH_WAYS(lookup, "split gates", 2050, 640, .vocab = 99, .more_hashes = 1, .groups = 5, .stride = 1920, .add = ADD_IN_PLACE),
    BOTH_WAYS(lookup, "eight hashes", 66, 64, .vocab = 40, .more_hashes = 7, .groups = 1, .signs = true),
    BOTH_WAYS(lookup, "signs",       700, 384, .vocab = 50, .signs = true),
    BOTH_WAYS(lookup, "one gate",    130, 768, .vocab = 64, .groups = 1),
    ROWS(lookup_forward, "two tables", 131, 384, .vocab = 50, .groups = 3, .stride = 1152, .add = ADD_IN_PLACE, .more_tables = 1),
    ROWS(lookup_forward, "four tables", 131, 640, .vocab = 50, .groups = 5, .add = ADD_IN_PLACE, .more_tables = 3),
    ROWS(lookup_backward, "from fp8", 272, 384, .vocab = 50, .more_hashes = 1, .groups = 3, .stride = 1152, .format = FP8_E5M2),
    ROWS(lookup_backward, "four tables", 2050, 640, .vocab = 99, .skewed = true, .groups = 5, .format = FP8_E5M2, .more_tables = 3),
    ROWS(lookup_backward, "seven tables", 1031, 48, .vocab = 9, .skewed = true, .more_tables = 6),
    BOTH_WAYS(lookup, "longer run",  70001, 16, .vocab = 2, .skewed = true),
    BOTH_WAYS(lookup, "widest",      40, 4096, .vocab = 9, .groups = 64),



    BOTH_WAYS(heads, "128",          0, 0, .rows = 2, .heads = {333, 5, 5, 128, false}),
    BOTH_WAYS(heads, "gains",        0, 0, .rows = 2, .heads = {37, 4, 2, 48, .gains = true}),
    ROWS(heads_backward, "offset",   0, 0, .rows = 3, .heads = {37, 3, 1, 96}, .offset = 32),
    ROWS(heads_backward, "to fp8",   0, 0, .rows = 2, .heads = {40, 3, 1, 64, .gains = true}, .format = FP8_E5M2),
    BOTH_WAYS(heads, "96",           0, 0, .rows = 2, .heads = {37, 4, 2, 96, false}),
    BOTH_WAYS(heads, "16 no norm",   0, 0, .rows = 2, .heads = {33, 3, 1, 16, true}),
    BOTH_WAYS(scan, "one token",     3, 8, .rows = 3),
    BOTH_WAYS(scan, "ragged",        999, 200, .rows = 3, .add = ADD_OTHER),
    BOTH_WAYS(scan, "documents",     4096, 128, .rows = 2, .documents = 100),

    ROWS(loss, "baseline",           301, 0, .vocab = 8192, .softcap = 15),
    ROWS(loss, "evaluation",         67, 0, .vocab = 8192, .softcap = 15, .no_gradient = true),
    ROWS(loss, "tiny",               3, 0, .vocab = 5, .stride = 8, .softcap = 15),
    ROWS(loss, "padded",             131, 0, .vocab = 301, .stride = 304, .softcap = 15),
    ROWS(loss, "padded far",         33, 0, .vocab = 1003, .stride = 1152, .softcap = 30),
    ROWS(loss, "large vocabulary",   9, 0, .vocab = 50257, .stride = 50264, .softcap = 15),
    ROWS(loss, "largest vocabulary", 5, 0, .vocab = 65536),
    ROWS(loss, "no cap, huge logits", 40, 0, .vocab = 2048, .scale = 60),
    ROWS(loss, "equal huge logits",  3, 0, .vocab = 2048, .level = 0x3p40F, .no_gradient = true),
    ROWS(loss, "fp8",                64, 0, .vocab = 8192, .softcap = 15, .format = FP8_E5M2),
    ROWS(loss, "fp8 padded",         32, 0, .vocab = 1003, .stride = 1152, .softcap = 15, .format = FP8_E5M2),
    ROWS(loss, "high cap",           40, 0, .vocab = 2048, .softcap = 200),
    ROWS(head_loss, "tiny",          3, 8, .vocab = 5, .stride = 64, .softcap = 15),
    ROWS(head_loss, "many tiles",    1100, 64, .vocab = 8192, .softcap = 15),
    ROWS(head_loss, "many deep tiles", 1100, 328, .vocab = 8192, .softcap = 15),
    ROWS(head_loss, "padded",        300, 520, .vocab = 1003, .stride = 1344, .softcap = 30),
    ROWS(head_loss, "deep",          40, 1096, .vocab = 301, .stride = 320, .softcap = 15),
    ROWS(head_loss, "wide",          24, 16, .vocab = 20001, .stride = 20032, .softcap = 15),
    ROWS(head_loss, "sure",          200, 64, .vocab = 640, .softcap = 15, .skewed = true),
    ROWS(head_loss, "no cap",        40, 64, .vocab = 512, .skipped = true),
    ROWS(head_loss, "high cap",      40, 64, .vocab = 512, .softcap = 200, .skipped = true),
    {"fp8/head_loss deep",       drive_head_loss, 208, 768, .vocab = 384, .softcap = 15, .format = FP8_E5M2},
    {"fp8/head_loss many tiles", drive_head_loss, 1104, 144, .vocab = 4096, .softcap = 15, .format = FP8_E5M2},
    {"fp8/head_loss padded",     drive_head_loss, 304, 640, .vocab = 1003, .stride = 1344, .softcap = 15, .format = FP8_E5M2},

    {"clip/over",      drive_clip, .n = 2500008, .scale = 0.3F},
    {"clip/under",     drive_clip, .n = 128, .scale = 5},
    {"qr/one value",   drive_qr, .n = 1, .batch = 3, .scale = 1},
    {"qr/padded",      drive_qr, .n = 45, .batch = 3, .scale = 1},
    {"qr/tiny values", drive_qr, .n = 128, .batch = 2, .scale = 1e-24F},
    {"qr/zeros",       drive_qr, .n = 20, .batch = 1},
    {"qr/not now",     drive_qr, .n = 16, .batch = 2, .scale = 1, .skipped = true},
    {"qr/520",         drive_qr, .n = 520, .batch = 1, .scale = 1},
    {"average/usual",  drive_average, .n = 100008, .scale = 0.9F},
    {"convert/scalar", drive_convert, .n = 1},
    {"convert/odd",    drive_convert, .n = 100003},
};
// clang-format on
const int case_count = COUNT_OF(cases);
