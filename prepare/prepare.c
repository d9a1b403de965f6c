#include "prepare/prepare.h"

#include "base/memory.h"
#include "base/text.h"
#include "prepare/build.h"
#include "prepare/catalogue.h"
#include "prepare/recheck.h"

#include <inttypes.h>
#include <stdlib.h>

typedef enum { FROM_FILES, FROM_SAMPLE, FROM_HUB, FROM_CACHE } Origin;

static int explain_unknown(const char *name, Error *err)
{
    Suggestion meant = {.word = name};
    for (const CatalogueEntry *entry = catalogue; entry->name; entry++)
        suggestion_offer(&meant, entry->name);
    if (meant.best)
        return fail(err, "there is no dataset named '%s'; did you mean '%s'?", name, meant.best);
    return fail(err,
                "there is no dataset named '%s'; `autoresearch prepare --list` shows the names, and "
                "`autoresearch prepare %s --from PATH` makes it from your own files",
                name, name);
}

static int check_spelling(const char *name, Error *err)
{
    char *folder = NULL;
    int status = dataset_folder_name(&folder, name, err);
    free(folder);
    return status;
}

static bool is_public(const char *name)
{
    return catalogue_find(name) || text_starts_with(name, "hf:");
}

int prepare_check_name(const char *name, Error *err)
{
    if (check_spelling(name, err) < 0)
        return -1;
    return is_public(name) ? 0 : explain_unknown(name, err);
}

static int find_origin(Origin *out, const PrepareOptions *options, Error *err)
{
    const char *name = options->name;
    if (check_spelling(name, err) < 0)
        return -1;
    const CatalogueEntry *entry = catalogue_find(name);
    bool known = is_public(name);
    if (options->adds && known)
        return fail(err,
                    "'%s' names a published dataset, whose scores people compare; --add is for those made with --from",
                    name);
    if (options->adds && !dataset_exists(name))
        return fail(err, "there is no dataset named '%s' to add to; --from makes it", name);
    if (options->from && known)
        return fail(err, "'%s' names a published dataset, whose scores people compare; give your files another name",
                    name);
    if (!options->from && !known && !dataset_exists(name))
        return explain_unknown(name, err);
    *out = options->from ? FROM_FILES : !known ? FROM_CACHE : entry && !entry->repo ? FROM_SAMPLE : FROM_HUB;
    if (*out == FROM_CACHE &&
        (options->shards || options->vocab || options->split_long || options->column || options->rebuild))
        return fail(err, "%s was made from your own files; to change it, name them again with --from", name);
    return 0;
}

static int find_inputs(InputFiles *out, const PrepareOptions *options, Error *err)
{
    for (const char *const *path = options->from; *path; path++) {
        size_t before = out->count;
        if (input_files_add(out, *path, options->patterns, err) < 0)
            return -1;
        bool filtered = options->patterns.include || options->patterns.exclude;
        if (out->count == before)
            return fail(err, "the folder %s %s", *path,
                        filtered ? "has no file that --include and --exclude allow"
                                 : "is empty: it has no files to read");
    }
    return 0;
}

static int read_files(Corpus *corpus, const PrepareOptions *options, Error *err)
{
    InputFiles inputs = {0};
    int status = find_inputs(&inputs, options, err);
    ReadOptions reading = {.format = options->format,
                           .column = options->column,
                           .encoding = options->encoding,
                           .markers = options->markers,
                           .patterns = options->patterns};
    if (status == 0)
        status = input_files_read(corpus, inputs, &reading, err);
    input_files_free(&inputs);
    const ReadCounts *counts = &corpus->counts;
    if (status == 0 && corpus->documents.count == 0)
        return fail(
            err, "the corpus is empty: there is no text in %s%s (files: %" PRId64 ", of which binary: %" PRId64 ")",
            options->from[0], options->from[1] ? " or the other paths" : "", counts->files, counts->binary_files);
    return status;
}

int prepare(const PrepareOptions *options, ReadCounts *counts, Error *err)
{
    Origin origin = FROM_CACHE;
    *counts = (ReadCounts){0};
    if (find_origin(&origin, options, err) < 0)
        return -1;
    if (origin == FROM_CACHE)
        return dataset_check(options->name, err);
    // Asking for the sample with no options does not undo those that it was prepared with.
    bool no_options = !options->vocab && !options->split_long && !options->shards && !options->rebuild;
    if (origin == FROM_SAMPLE && no_options && dataset_check(options->name, err) == 0)
        return 0;
    if (options->adds && recheck_dataset(options->name, err) < 0)
        return -1;
    Build build;
    int status = build_open(&build, options, err);
    if (status == 0 && origin != FROM_HUB)
        status = origin == FROM_FILES ? read_files(&build.corpus, options, err) : sample_read(&build.corpus, err);
    if (status == 0)
        status = (origin == FROM_HUB ? build_from_hub : options->adds ? build_add : build_from_corpus)(&build, err);
    if (origin != FROM_HUB)
        *counts = build.corpus.counts;
    build_close(&build);
    return status;
}

int prepare_if_missing(const char *name, Error *err)
{
    ReadCounts counts;
    if (dataset_exists(name))
        return 0;
    if (is_public(name))
        progress_note("preparing the dataset %s, once; `autoresearch prepare --list` shows the others", name);
    return prepare(&(PrepareOptions){.name = name}, &counts, err);
}

void forecast_add(Forecast *forecast, const char *path, int64_t size, bool fetch)
{
    forecast->files = array_grow(forecast->files, forecast->count, sizeof *forecast->files);
    forecast->files[forecast->count++] = (PlannedFile){xstrdup(path), size, fetch};
    forecast->fetch_bytes += fetch ? size : 0;
    forecast->disk_bytes += fetch ? size : 0;
}

static int files_forecast(Forecast *out, const PrepareOptions *options, Error *err)
{
    InputFiles inputs = {0};
    int status = find_inputs(&inputs, options, err);
    int64_t text = 0;
    for (size_t i = 0; i < inputs.count; i++) {
        forecast_add(out, inputs.items[i].path, inputs.items[i].size, false);
        text += likely_text_bytes(inputs.items[i].path, inputs.items[i].size);
    }
    out->disk_bytes += likely_disk_bytes(text, text);
    input_files_free(&inputs);
    return status;
}

int prepare_forecast(Forecast *out, const PrepareOptions *options, Error *err)
{
    Origin origin = FROM_CACHE;
    *out = (Forecast){0};
    if (find_origin(&origin, options, err) < 0)
        return -1;
    if (origin == FROM_SAMPLE && !dataset_exists(options->name))
        sample_forecast(out);
    return origin == FROM_HUB     ? hub_forecast(out, options, err)
           : origin == FROM_FILES ? files_forecast(out, options, err)
                                  : 0;
}

void forecast_free(Forecast *forecast)
{
    for (size_t i = 0; i < forecast->count; i++)
        free(forecast->files[i].path);
    free(forecast->files);
    *forecast = (Forecast){0};
}
