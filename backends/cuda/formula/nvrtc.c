#include "backends/cuda/formula/nvrtc.h"

#include "base/memory.h"
#include "base/store/cache.h"
#include "base/symbols.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

// The path and the text of each of the project's files that generated source may include, and then NULLs.
extern const char *const generated_kernel_headers[][2];

// All that those files need of the system's and the toolkit's headers.
static const char *const stand_ins[][2] = {
    {"stdint.h", "#pragma once\ntypedef unsigned char uint8_t; typedef unsigned short uint16_t;\n"
                 "typedef unsigned uint32_t; typedef int int32_t;\n"
                 "typedef unsigned long long uint64_t; typedef long long int64_t;\n"},
    {"cuda.h", "#pragma once\nstruct alignas(128) CUtensorMap { char bytes[128]; };\n"},
    {"cuda_bf16.h", ""},
    {"cuda_runtime.h", ""},
    {"math.h", ""},
};

enum { MAX_HEADERS = 32, MAX_ARCHS = 256 };
typedef struct {
    const char *source, *names[MAX_HEADERS], *texts[MAX_HEADERS];
    int count;
} Sources;

// From nvrtc.h. Each returns 0 on success.
typedef struct {
    int (*version)(int *major, int *minor);
    int (*count_archs)(int *count), (*list_archs)(int *archs);
    int (*create)(void **program, const char *source, const char *name, int count, const char *const *texts,
                  const char *const *names);
    int (*compile)(void *program, int count, const char *const *options);
    int (*destroy)(void **program);
    struct NvrtcResult {
        int (*size)(void *program, size_t *bytes);
        int (*copy)(void *program, char *bytes);
    } log, cubin, ptx;
} Nvrtc;

static int load(Nvrtc *out, int major, Error *err)
{
    const Symbol calls[] = {{&out->version, "nvrtcVersion"},
                            {&out->count_archs, "nvrtcGetNumSupportedArchs"},
                            {&out->list_archs, "nvrtcGetSupportedArchs"},
                            {&out->create, "nvrtcCreateProgram"},
                            {&out->compile, "nvrtcCompileProgram"},
                            {&out->destroy, "nvrtcDestroyProgram"},
                            {&out->log.size, "nvrtcGetProgramLogSize"},
                            {&out->log.copy, "nvrtcGetProgramLog"},
                            {&out->cubin.size, "nvrtcGetCUBINSize"},
                            {&out->cubin.copy, "nvrtcGetCUBIN"},
                            {&out->ptx.size, "nvrtcGetPTXSize"},
                            {&out->ptx.copy, "nvrtcGetPTX"}};
    char file[64];
    snprintf(file, sizeof file, "libnvrtc.so.%d", major);
    if (symbols_find(dlopen(file, RTLD_LAZY), calls, COUNT_OF(calls)))
        return fail(err, "cannot load NVRTC (%s), which compiles formulas; scripts/setup installs it", file);
    // NVRTC opens this by name, and does not look along the program's run path.
    int minor = 0;
    out->version(&major, &minor);
    snprintf(file, sizeof file, "libnvrtc-builtins.so.%d.%d", major, minor);
    dlopen(file, RTLD_LAZY);
    return 0;
}

static bool knows_arch(const Nvrtc *nvrtc, int arch)
{
    int archs[MAX_ARCHS], count = 0;
    if (nvrtc->count_archs(&count) != 0 || count > MAX_ARCHS || nvrtc->list_archs(archs) != 0)
        return false;
    while (count > 0 && archs[count - 1] != arch)
        count--;
    return count > 0;
}

static bool take(Buffer *out, struct NvrtcResult result, void *program)
{
    size_t size = 0;
    buffer_free(out);
    if (result.size(program, &size) != 0 || result.copy(program, buffer_reserve(out, size)) != 0)
        return false;
    buffer_resize(out, size);
    return true;
}

static int compile(Buffer *image, const Sources *sources, NvrtcTarget target, Error *err)
{
    Nvrtc nvrtc;
    if (load(&nvrtc, target.cuda_major, err) < 0)
        return -1;
    bool native = knows_arch(&nvrtc, target.arch);
    char arch[32];
    snprintf(arch, sizeof arch, "-arch=sm_%d%s", target.arch, target.arch == 90 ? "a" : "");
    const char *options[] = {native             ? arch
                             : target.arch < 89 ? "-arch=compute_80"
                                                : "-arch=compute_89",
                             "-std=c++17", "-default-device", "-w"};
    void *program = NULL;
    int status = nvrtc.create(&program, sources->source, "formula.cu", sources->count, sources->texts, sources->names);
    if (status != 0)
        return fail(err, "NVRTC cannot start (error %d)", status);
    status = nvrtc.compile(program, COUNT_OF(options), options);
    if (status != 0 || !take(image, native ? nvrtc.cubin : nvrtc.ptx, program)) {
        take(image, nvrtc.log, program);
        status = fail(err, "NVRTC cannot compile a formula's kernel (error %d): %s", status, buffer_text(image));
    }
    nvrtc.destroy(&program);
    return status;
}

static void add_header(Sources *sources, Buffer *key, const char *const header[2])
{
    sources->names[sources->count] = header[0];
    sources->texts[sources->count++] = header[1];
    buffer_puts(key, header[1]);
}

int nvrtc_compile(Buffer *image, const char *source, NvrtcTarget target, Error *err)
{
    Sources sources = {.source = source};
    Buffer key = {0};
    buffer_printf(&key, "NVRTC %d, sm_%d\n%s", target.cuda_major, target.arch, source);
    for (size_t i = 0; generated_kernel_headers[i][0]; i++)
        add_header(&sources, &key, generated_kernel_headers[i]);
    for (size_t i = 0; i < COUNT_OF(stand_ins); i++)
        add_header(&sources, &key, stand_ins[i]);
    char *path = cache_path("formulas", &key);
    int status = 0;
    if (!cache_load(image, NULL, path) && (status = compile(image, &sources, target, err)) == 0)
        cache_store(path, image, "", &(Error){0}); // only a saving
    free(path);
    buffer_free(&key);
    return status;
}
