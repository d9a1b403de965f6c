#include "prepare/hub_source.h"

#include "base/memory.h"
#include "base/text.h"
#include "prepare/build.h"
#include "prepare/hub/hub.h"
#include "prepare/splits.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { LISTING_TRIES = 6, BRIEF_TRIES = 2 };

// A recipe's source is the repository, then a line for each pattern: + to include, - to exclude.
static int write_source(Recipe *recipe, const char *repo, Patterns patterns, Error *err)
{
    Buffer text = {0};
    buffer_puts(&text, repo);
    for (const char *const *pattern = patterns.include; pattern && *pattern; pattern++)
        buffer_printf(&text, "\n+%s", *pattern);
    for (const char *const *pattern = patterns.exclude; pattern && *pattern; pattern++)
        buffer_printf(&text, "\n-%s", *pattern);
    bool fits = snprintf(recipe->source, sizeof recipe->source, "%s", text.data) < (int)sizeof recipe->source;
    buffer_free(&text);
    return fits ? 0 : fail(err, "the patterns are past the limit of %zu bytes in all", sizeof recipe->source);
}

static void read_patterns(HubSource *source)
{
    for (const char *line = source->recipe.source; (line = strchr(line, '\n')) && line[1]; line++)
        words_addf(line[1] == '+' ? &source->include : &source->exclude, "%.*s", (int)strcspn(line + 2, "\n"),
                   line + 2);
}

int hub_source_init(HubSource *out, const PrepareOptions *options, const Manifest *earlier, Error *err)
{
    const CatalogueEntry *named = catalogue_find(options->name);
    *out = (HubSource){.recipe = earlier->recipe, .published = named != NULL};
    out->entry =
        named ? *named
              : (CatalogueEntry){
                    .name = options->name, .repo = options->name + strlen("hf:"), .revision = "main", .folder = ""};
    out->repo.repo = out->entry.repo;
    Recipe *recipe = &out->recipe;
    if ((!recipe->source[0] || options->patterns.include || options->patterns.exclude) &&
        write_source(recipe, out->entry.repo, options->patterns, err) < 0)
        return -1;
    read_patterns(out);
    if (named || options->column)
        snprintf(recipe->column, sizeof recipe->column, "%s", named ? named->column : options->column);
    recipe->vocab = options->vocab ? options->vocab : recipe->vocab ? recipe->vocab : DEFAULT_VOCAB;
    recipe->split_long = options->split_long ? options->split_long : recipe->split_long;
    if (options->encoding)
        snprintf(recipe->encoding, sizeof recipe->encoding, "%s", options->encoding);
    size_t had = dataset_exists(options->name) ? manifest_count(earlier, SPLIT_TRAIN) : 0;
    // A stored dataset goes on under the filter and the splits that it began with.
    if (!had || !recipes_equal(recipe, &earlier->recipe)) {
        recipe->least_score = (int)out->entry.filter.least;
        snprintf(recipe->splits, sizeof recipe->splits, "%s", named ? "" : "chosen");
    }
    out->entry.filter.least = recipe->least_score ? recipe->least_score : FIRST_LEAST_SCORE;
    out->shards = options->shards ? (size_t)options->shards : had ? had : HUB_SHARDS;
    if (had > out->shards && recipes_equal(recipe, &earlier->recipe))
        out->shards = had;
    out->fewest = options->shards || had ? out->shards : TOKENIZER_SHARDS;
    return 0;
}

void hub_source_free(HubSource *source)
{
    words_free(&source->include);
    words_free(&source->exclude);
    hub_repo_clear(&source->repo);
}

bool hub_source_is_satisfied(const HubSource *source, const Manifest *made)
{
    return made->complete || (manifest_count(made, SPLIT_TRAIN) >= source->shards && manifest_count(made, SPLIT_VAL) &&
                              manifest_count(made, SPLIT_HELDOUT));
}

// A stored dataset without chosen splits numbers its files by the second rule, and goes on from such a number.
static bool is_left_out(const HubSource *source, const char *path)
{
    if (source->recipe.splits[0])
        return name_describes_data(path);
    bool packed_otherwise = text_ends_with(path, ".xz") || text_ends_with(path, ".bz2");
    return packed_otherwise || strstr(path, "dataset_info") || text_ends_with(path, "dataset_dict.json");
}

static bool is_data(const HubSource *source, const char *path, Format format)
{
    Patterns patterns = {(const char *const *)source->include.items, (const char *const *)source->exclude.items};
    bool describes_data = path[0] == '.' || is_left_out(source, path);
    return format_of_name(path) == format && !describes_data && patterns_allow(patterns, path) &&
           (format != FORMAT_TEXT || source->include.count || strstr(path, ".txt"));
}

// Counts the data files of this format whose paths hold `word`, in any case.
static size_t count_files(const HubSource *source, Format format, const char *word)
{
    size_t count = 0;
    for (size_t i = 0; i < source->repo.count; i++)
        count += is_data(source, source->repo.files[i].path, format) && strcasestr(source->repo.files[i].path, word);
    return count;
}

// Keeps the files of the best format that the repository has, and of those the training split, if it names one.
static void choose_files(HubSource *source)
{
    static const Format formats[] = {FORMAT_PARQUET, FORMAT_JSONL, FORMAT_CSV, FORMAT_TEXT};
    size_t choice = 0;
    while (!source->entry.column && choice + 1 < COUNT_OF(formats) && !count_files(source, formats[choice], ""))
        choice++;
    bool names_split = !source->entry.column && !source->include.count && count_files(source, formats[choice], "train");
    size_t kept = 0;
    for (size_t i = 0; i < source->repo.count; i++) {
        HubFile file = source->repo.files[i];
        if (is_data(source, file.path, formats[choice]) && (!names_split || strcasestr(file.path, "train")))
            source->repo.files[kept++] = file;
        else
            free(file.path);
    }
    source->repo.count = kept;
}

static int put_scored_files_first(HubSource *source, Error *err)
{
    HubRepo ordered = source->repo;
    ordered.files = NULL;
    ordered.count = 0;
    hub_repo_add(&ordered, (HubFile){0});
    hub_repo_add(&ordered, (HubFile){0});
    for (size_t i = 0; i < source->repo.count; i++) {
        HubFile file = source->repo.files[i];
        if (!ordered.files[VAL_FILE].path && strcmp(file.path, source->entry.val_file) == 0)
            ordered.files[VAL_FILE] = file;
        else if (!ordered.files[HELDOUT_FILE].path && strcmp(file.path, source->entry.heldout_file) == 0)
            ordered.files[HELDOUT_FILE] = file;
        else
            hub_repo_add(&ordered, file);
    }
    free(source->repo.files);
    source->repo = ordered;
    if (!ordered.files[VAL_FILE].path || ordered.count == FIRST_TRAIN_FILE)
        return fail(err, "%s lacks %s", ordered.repo,
                    ordered.files[VAL_FILE].path ? "training files" : source->entry.val_file);
    return 0;
}

static bool add_original(HubRepo *repo, const char *name)
{
    char *path = download_original_path(name);
    struct stat info;
    bool found = stat(path, &info) == 0;
    if (found)
        hub_repo_add(repo, (HubFile){.path = xstrdup(name), .size = info.st_size});
    free(path);
    return found;
}

// Lists the original's copies in place of the hub's files. True if they are enough.
static bool list_originals(HubSource *source)
{
    hub_repo_clear(&source->repo);
    add_original(&source->repo, source->entry.heldout_file);
    if (!add_original(&source->repo, source->entry.val_file))
        return false;
    size_t found = 0;
    for (char name[48]; found < source->shards; found++) {
        snprintf(name, sizeof name, "shard_%05zu.parquet", found);
        if (!add_original(&source->repo, name))
            break;
    }
    return found >= source->fewest;
}

static int list_and_choose(HubSource *source, const char *revision, int tries, Error *err)
{
    if (hub_list(&source->repo, revision, source->entry.folder, tries, err) < 0)
        return -1;
    choose_files(source);
    return 0;
}

int hub_source_list(HubSource *source, const Manifest *made, Error *err)
{
    const CatalogueEntry *entry = &source->entry;
    memcpy(source->repo.commit, made->commit, sizeof made->commit);
    bool has_originals = entry->val_file && list_originals(source);
    if (list_and_choose(source, entry->revision, has_originals || source->optional ? BRIEF_TRIES : LISTING_TRIES, err) <
        0) {
        if (!has_originals)
            return -1;
        progress_note("%s; using the original's downloads, whose hashes cannot be checked", err->message);
        source->offline = list_originals(source);
    }
    if (source->repo.count == 0 && !entry->column && !made->commit[0]) {
        source->repo.commit[0] = '\0';
        if (list_and_choose(source, CONVERTED_REVISION, LISTING_TRIES, err) < 0)
            hub_repo_clear(&source->repo);
    }
    if (source->repo.count == 0)
        return fail(err, "%s has no Parquet, JSON Lines, CSV or text files%s%s", entry->repo,
                    *entry->folder                                   ? " in "
                    : source->include.count || source->exclude.count ? " that the patterns allow"
                                                                     : "",
                    entry->folder);
    return entry->val_file ? put_scored_files_first(source, err) : 0;
}

bool hub_source_needs_file(const HubSource *source, const Manifest *made, size_t index)
{
    if (index < FIRST_TRAIN_FILE)
        return source->repo.files[index].path && !manifest_count(made, index == VAL_FILE ? SPLIT_VAL : SPLIT_HELDOUT);
    return index - FIRST_TRAIN_FILE >= manifest_count(made, SPLIT_TRAIN) && index - FIRST_TRAIN_FILE < source->shards;
}

int64_t hub_source_scored_documents(const HubSource *source, int64_t in_first_file)
{
    double bytes = 0;
    for (size_t i = 0; i < source->repo.count; i++)
        bytes += (double)source->repo.files[i].size;
    double share = bytes / (double)source->repo.files[0].size * (double)in_first_file / SCORED_SHARE;
    return share > SHARD_DOCUMENTS ? SHARD_DOCUMENTS : share >= 1 ? (int64_t)share : 1;
}

static int64_t count_rows(const HubSource *source, size_t index)
{
    const HubFile *file = &source->repo.files[index];
    return format_of_name(file->path) == FORMAT_PARQUET ? download_count_rows(&source->repo, file) : -1;
}

size_t hub_source_reach(const HubSource *source, size_t first, int64_t documents, bool *certain)
{
    size_t end = first;
    int64_t rows = 0;
    while (end < source->repo.count && documents > 0 && (rows = count_rows(source, end++)) >= 0)
        documents -= rows;
    *certain = end == source->repo.count || (rows >= 0 && !source->entry.filter.column);
    return end;
}

size_t hub_source_reach_all(const HubSource *source, bool *certain)
{
    int64_t rows = count_rows(source, 0);
    *certain = source->repo.count == 1;
    if (rows < 0)
        return 1;
    // Chosen documents count towards the shards that they are taken from, but are chosen from more than one shard's.
    int64_t scored = source->recipe.splits[0] && source->shards > 1 ? 0 : 2 * hub_source_scored_documents(source, rows);
    int64_t documents = scored + (int64_t)source->shards * SHARD_DOCUMENTS;
    return hub_source_reach(source, 1, documents - rows, certain);
}
