#include "kernel_search/judge/cubin.h"

#include "base/text.h"

#include <elf.h>
#include <stdio.h>
#include <string.h>

// A kernel's .nv.info section is a run of records: a format, an attribute, 16 bits, and for one format that many bytes.
enum { FORMAT_SIZED = 4, ATTRIBUTE_PARAMETER = 0x17, MAP_BYTES = 128 };
typedef struct {
    uint8_t format, attribute;
    uint16_t size;
} InfoHeader;
typedef struct {
    uint32_t index;
    uint16_t ordinal, offset;
    uint32_t flags; // the size is in the top 14 bits
} InfoParameter;

static bool copy_out(void *to, size_t size, const Buffer *cubin, uint64_t at)
{
    if (at > cubin->size || size > cubin->size - at)
        return false;
    memcpy(to, cubin->data + at, size);
    return true;
}

static bool section_at(Elf64_Shdr *out, const Buffer *cubin, size_t index)
{
    Elf64_Ehdr header;
    return copy_out(&header, sizeof header, cubin, 0) && header.e_machine == EM_CUDA && index < header.e_shnum &&
           copy_out(out, sizeof *out, cubin, header.e_shoff + index * sizeof *out);
}

// A Buffer ends in a NUL, so the text does too.
static const char *string_at(const Buffer *cubin, size_t table, uint32_t offset)
{
    Elf64_Shdr strings;
    if (!section_at(&strings, cubin, table) || strings.sh_offset + offset >= cubin->size)
        return "";
    return cubin->data + strings.sh_offset + offset;
}

static bool find_section(Elf64_Shdr *out, const Buffer *cubin, const char *name)
{
    Elf64_Ehdr header;
    for (size_t i = 0; copy_out(&header, sizeof header, cubin, 0) && section_at(out, cubin, i); i++)
        if (strcmp(string_at(cubin, header.e_shstrndx, out->sh_name), name) == 0)
            return true;
    return false;
}

static int check_symbol(const Buffer *cubin, const Elf64_Sym *symbol, const char *name, Error *err)
{
    Elf64_Ehdr header;
    Elf64_Shdr home;
    if (symbol->st_shndx == SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC)
        return fail(err, "it calls %.100s; a kernel may call no library, printf, assert or allocator", name);
    // Names with __ or $ are the toolkit's own: tables for sin and cos, and texts.
    if (symbol->st_size == 0 || name[0] == '$' || text_starts_with(name, "__cudart_") ||
        !copy_out(&header, sizeof header, cubin, 0) || !section_at(&home, cubin, symbol->st_shndx))
        return 0;
    // The toolkit's C++ headers leave empty objects of one byte.
    if (text_starts_with(string_at(cubin, header.e_shstrndx, home.sh_name), ".nv.global") && symbol->st_size > 1)
        return fail(err, "the variable %.100s would outlast a call; use scratch, or __constant__ for a table", name);
    return 0;
}

int cubin_check_contents(const Buffer *cubin, Error *err)
{
    Elf64_Shdr table;
    Elf64_Sym symbol;
    if (!find_section(&table, cubin, ".symtab"))
        return fail(err, "the compiler's result is no cubin; remove the folder `kernels` from the cache");
    for (uint64_t at = 0; at < table.sh_size && copy_out(&symbol, sizeof symbol, cubin, table.sh_offset + at);
         at += sizeof symbol)
        if (check_symbol(cubin, &symbol, string_at(cubin, table.sh_link, symbol.st_name), err) < 0)
            return -1;
    return 0;
}

// Returns their number, or -1 if there is no such kernel.
static int parameter_sizes(uint32_t sizes[MAX_ARGUMENTS], const Buffer *cubin, const char *kernel)
{
    char name[NAME_SIZE + 16];
    snprintf(name, sizeof name, ".nv.info.%s", kernel);
    Elf64_Shdr info;
    if (!find_section(&info, cubin, name))
        return -1;
    int count = 0;
    InfoHeader record;
    InfoParameter parameter;
    for (uint64_t at = 0; at < info.sh_size && copy_out(&record, sizeof record, cubin, info.sh_offset + at);) {
        at += sizeof record;
        if (record.attribute == ATTRIBUTE_PARAMETER &&
            copy_out(&parameter, sizeof parameter, cubin, info.sh_offset + at)) {
            count++;
            if (parameter.ordinal < MAX_ARGUMENTS)
                sizes[parameter.ordinal] = parameter.flags >> 18;
        }
        at += record.format == FORMAT_SIZED ? record.size : 0;
    }
    return count;
}

static int check_launch(const Buffer *cubin, const KernelLaunch *launch, Error *err)
{
    static const char *const wanted[] = {"an int or an int64_t", "a pointer", "a __grid_constant__ CUtensorMap"};
    uint32_t sizes[MAX_ARGUMENTS] = {0};
    int count = parameter_sizes(sizes, cubin, launch->kernel);
    if (count < 0)
        return fail(err, "there is no kernel %s; define it as extern \"C\" __global__", launch->kernel);
    if (count != launch->argument_count)
        return fail(err, "%s takes %d arguments, and its launch gives %d", launch->kernel, count,
                    launch->argument_count);
    for (int i = 0; i < count; i++) {
        Argument given = launch->arguments[i];
        bool small = given.kind == ARGUMENT_NUMBER && given.value == (int32_t)given.value;
        if (sizes[i] != (given.kind == ARGUMENT_MAP ? MAP_BYTES : 8) && !(small && sizes[i] == 4))
            return fail(err, "parameter %d of %s has %u bytes, and its launch gives %s", i + 1, launch->kernel,
                        sizes[i], given.kind == ARGUMENT_NUMBER && !small ? "an int64_t" : wanted[given.kind]);
    }
    return 0;
}

int cubin_check_launches(const Buffer *cubin, const Declaration *declaration, Error *err)
{
    for (int i = 0; i < declaration->launch_count; i++)
        if (check_launch(cubin, &declaration->launches[i], err) < 0)
            return -1;
    return 0;
}
