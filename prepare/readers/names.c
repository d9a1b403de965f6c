// What a file's name says of it.
#include "prepare/readers/kind.h"

#include <string.h>
#include <strings.h>

bool is_listed(const char *list, const char *word, size_t length)
{
    for (; *list; list = strchr(list, ' ') + 1)
        if (strncasecmp(list, word, length) == 0 && list[length] == ' ' && !memchr(word, ' ', length))
            return true;
    return false;
}

bool name_is_packed(const char *path)
{
    const char *dot = strrchr(basename(path), '.');
    return dot && is_listed("gz gzip zst zstd xz bz2 ", dot + 1, strlen(dot + 1));
}

bool name_has_ending(const char *path, const char *endings)
{
    const char *name = basename(path), *dot = strrchr(name, '.'), *end = name + strlen(name);
    if (name_is_packed(path)) {
        end = dot;
        dot = memrchr(name, '.', (size_t)(end - name));
    }
    return dot && is_listed(endings, dot + 1, (size_t)(end - dot - 1));
}

Format format_of_name(const char *path)
{
    if (name_has_ending(path, "parquet pq "))
        return FORMAT_PARQUET;
    if (name_has_ending(path, "jsonl ndjson json "))
        return FORMAT_JSONL;
    return name_has_ending(path, "csv tsv ") ? FORMAT_CSV : FORMAT_TEXT;
}

bool name_is_source(const char *path)
{
    const char *name = basename(path);
    return is_listed("Makefile CMakeLists.txt Dockerfile ", name, strlen(name)) ||
           name_has_ending(path,
                           "c h cc cpp cxx hpp hh cu cuh py pyi pyx ipynb js mjs cjs jsx ts tsx vue css scss java "
                           "kt scala go rs rb php pl pm lua r jl swift m mm cs fs hs ml mli ex exs erl clj lisp el "
                           "scm dart zig nim v sv vhd asm s f f90 sh bash zsh bat ps1 sql cmake mk proto sol lean ");
}

bool name_is_page(const char *path)
{
    return name_has_ending(path, "md mdx markdown rst adoc tex html htm ");
}

bool name_is_asset(const char *path)
{
    return name_has_ending(path,
                           "png jpg jpeg gif webp bmp ico svg tif tiff mp3 wav flac ogg mp4 mov webm ttf otf woff "
                           "woff2 pyc o a so dll exe class jar safetensors ckpt onnx gguf ");
}

bool name_is_hub_metadata(const char *path)
{
    const char *name = basename(path);
    return is_listed("dataset_info.json dataset_infos.json dataset_dict.json dataset-metadata.json croissant.json ",
                     name, strlen(name));
}

NamedSplit split_of_name(const InputFile *input, bool is_table)
{
    const char *separators = is_table ? "/.-_ 0123456789" : "/.";
    NamedSplit split = NAMED_NO_SPLIT;
    for (const char *at = input->path + input->root_length; input->folder && *(at += strspn(at, separators));) {
        size_t length = strcspn(at, separators);
        if (is_listed("train training ", at, length))
            split = NAMED_TRAINING;
        else if (is_listed("test testing validation valid val dev eval heldout ", at, length))
            split = NAMED_TEST;
        at += length;
    }
    return split;
}

bool name_describes_data(const char *path)
{
    const char *name = basename(path);
    size_t stem = strcspn(name, ".");
    bool is_table = format_of_name(path) != FORMAT_TEXT, is_json = name_has_ending(path, "json ");
    if (name_is_hub_metadata(path) || is_listed("metadata manifest ", name, stem) ||
        name_has_ending(path, "yaml yml toml cff cfg ini bib md5 sha1 sha256 lock "))
        return true;
    if (strncmp(name, "cache-", strlen("cache-")) == 0 && name_has_ending(path, "arrow ")) // left by datasets' map
        return true;
    if (is_table)
        return is_json && is_listed("meta state info stats statistics config schema datapackage ", name, stem);
    return !name_is_source(path) &&
           (is_listed("readme license licence copying ", name, strcspn(name, ".-_")) ||
            is_listed("notice citation changelog authors contributing code_of_conduct datasheet datacard dataset_card "
                      "requirements md5sums sha1sums sha256sums checksums _success ",
                      name, stem));
}
