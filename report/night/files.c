// Finds journals and results files, and turns them into nights.
#include "report/night/night.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "records/layout.h"
#include "report/night/heartbeat.h"
#include "report/night/scores.h"
#include "report/night/table_reader.h"

#include <dirent.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FRESH_HEARTBEAT_SECONDS = 30 }; // a run writes one every 5

struct NightFile {
    char *path, *dir, *name;
    bool is_journal;
    bool named; // by the user, not found in a folder
    bool beside_journal;
    Error problem;    // why it could not be read, or empty
    struct stat seen; // when it was last read
    Journal journal;
    Table table;
    Night *nights; // they own their names and rows
    size_t night_count;
};

static Night *add_night(NightFile *file)
{
    file->nights = array_grow(file->nights, file->night_count, sizeof *file->nights);
    Night *night = &file->nights[file->night_count++];
    *night = (Night){.dataset = file->name,
                     .tag_name = "",
                     .card = "",
                     .model = "",
                     .path = file->path,
                     .dir = file->dir,
                     .noise = NAN,
                     .journal = file->is_journal ? &file->journal : NULL,
                     .skipped_lines = file->is_journal ? file->journal.skipped_lines : file->table.skipped_lines};
    return night;
}

static void add_row(Night *night, const Row *row)
{
    night->rows = array_grow(night->rows, (size_t)night->row_count, sizeof *night->rows);
    night->rows[night->row_count++] = *row;
}

static double known(double figure)
{
    return figure > 0 ? figure : NAN;
}

static Row experiment_row(const Experiment *experiment)
{
    static const RowKind kinds[] = {
        [STATUS_BASELINE] = ROW_BASELINE, [STATUS_KEEP] = ROW_KEEP,     [STATUS_DISCARD] = ROW_DISCARD,
        [STATUS_CRASH] = ROW_CRASH,       [STATUS_TIMEOUT] = ROW_CRASH, [STATUS_EARLY_STOP] = ROW_DISCARD,
        [STATUS_MANUAL] = ROW_OTHER,
    };
    static const TrainingRecord untrained = {0};
    const TrainingRecord *result = experiment_result(experiment);
    result = result ? result : &untrained;
    Row row = {
        .description = experiment->description,
        .status = experiment_status_name(experiment->status),
        .notes = experiment->notes,
        .kind = kinds[experiment->status],
        .val_bpb = result->outcome == OUTCOME_OK ? known(result->val_bpb) : NAN,
        .memory_gb = known(result->peak_vram_mb / 1024),
        .tokens_per_second = known(result->tokens_per_second),
        .mfu_percent = known(result->mfu_percent),
        .steps = known((double)result->num_steps),
        .gain = experiment->gain != 0 ? experiment->gain : NAN,
        .changes = experiment->changes,
        .change_count = experiment->change_count,
        .changes_more = experiment->edits_code,
        .experiment = experiment,
    };
    snprintf(row.id, sizeof row.id, "exp%d", experiment->number);
    return row;
}

static Night *manual_night(NightFile *file, const Experiment *experiment)
{
    Conditions conditions = conditions_of(&file->journal, experiment, experiment_result(experiment));
    for (Night *night = file->nights; night < file->nights + file->night_count; night++)
        if (night->manual && *experiment->protocol->dataset &&
            conditions_same(night_conditions(night, night->rows[0].experiment), conditions))
            return night;
    Night *night = add_night(file);
    night->manual = true;
    night->protocol = experiment->protocol;
    night->card = conditions.chip;
    if (file->night_count > 1 && night[-1].manual)
        night_note_change(night, night[-1].rows[0].experiment, experiment);
    return night;
}

static void list_journal(NightFile *file)
{
    const Journal *journal = &file->journal;
    for (const Tag *tag = journal->tags; tag < journal->tags + journal->tag_count; tag++) {
        Night *night = add_night(file);
        night->tag = tag;
        night->tag_name = tag->name;
        night->judged = true;
        night->protocol = &tag->protocol;
        night->card = tag->chip;
        night->model = tag->model;
        night->failed = strcmp(tag->end_status, "failed") == 0;
        night->updated_at = tag->updated_at;
    }
    for (int i = 0; i < journal->row_count; i++) {
        const Experiment *experiment = &journal->experiments[journal->rows[i]];
        Night *night = experiment->tag < 0 ? manual_night(file, experiment) : &file->nights[experiment->tag];
        Row row = experiment_row(experiment);
        add_row(night, &row);
        night->noise = experiment->noise > 0 ? experiment->noise : night->noise;
        night->updated_at = fmax(night->updated_at, experiment->ended_at);
    }
    for (size_t i = 0; i < file->night_count; i++)
        if (*file->nights[i].protocol->dataset)
            file->nights[i].dataset = file->nights[i].protocol->dataset;
}

static Night *table_night(NightFile *file, const TableRow *line)
{
    enum { MOST_SEARCHED = 1000 };
    for (size_t i = file->night_count; i > 0 && file->night_count - i < MOST_SEARCHED && !table_row_begins_run(line);
         i--)
        if (table_row_belongs_to(line, &file->nights[i - 1]))
            return &file->nights[i - 1];
    Night *night = add_night(file);
    night->dataset = *line->dataset ? line->dataset : night->dataset;
    night->tag_name = line->tag;
    night->manual = line->ours && !*line->tag;
    night->judged = line->ours && *line->tag;
    return night;
}

static void list_table(NightFile *file)
{
    const Table *table = &file->table;
    for (size_t i = 0; i < table->count; i++) {
        const TableRow *line = &table->rows[i];
        Night *night = table_night(file, line);
        night->card = *night->card || isnan(line->row.val_bpb) ? night->card : line->card;
        if (*line->proposer && (!*night->model || strcmp(line->proposer, "optimiser") != 0))
            night->model = line->proposer;
        // Rows have no time of their own. This ranks the tags of one file by their last rows.
        night->updated_at = (double)file->seen.st_mtime + (double)i / (double)table->count;
        add_row(night, &line->row);
    }
    if (file->night_count == 0)
        add_night(file)->updated_at = (double)file->seen.st_mtime;
}

static void forget_nights(NightFile *file)
{
    for (size_t i = 0; i < file->night_count; i++) {
        free(file->nights[i].name);
        free(file->nights[i].rows);
    }
    free(file->nights);
    file->nights = NULL;
    file->night_count = 0;
}

static int read_table(NightFile *file, Error *err)
{
    Buffer bytes = {0};
    table_free(&file->table);
    int status = file_read(&bytes, file->path, TABLE_MAX_BYTES, err);
    if (status == 0 && table_parse(&file->table, bytes.data, bytes.size, err) < 0)
        status = fail_within(err, "%s", file->path);
    buffer_free(&bytes);
    return status;
}

static char *name_of(const Night *night)
{
    if (night->manual)
        return xformat("%s (manual)", night->dataset);
    bool own_name = *night->tag_name && strcmp(night->tag_name, night->dataset) != 0;
    return own_name ? xformat("%s/%s", night->dataset, night->tag_name) : xstrdup(night->dataset);
}

static int read_if_changed(NightFile *file)
{
    Error *err = &file->problem;
    struct stat now;
    if (stat(file->path, &now) < 0)
        return fail_errno(err, "%s", file->path);
    bool same_file = now.st_ino == file->seen.st_ino && now.st_size >= file->seen.st_size && file->seen.st_mode;
    if (same_file && now.st_size == file->seen.st_size && now.st_mtime == file->seen.st_mtime && !err->message[0])
        return 0;
    err->message[0] = '\0';
    forget_nights(file);
    if (file->is_journal && !same_file && file->seen.st_mode)
        journal_close(&file->journal);
    file->seen = now;
    int status = !file->is_journal ? read_table(file, err)
                 : same_file       ? journal_refresh(&file->journal, err)
                                   : journal_open(&file->journal, file->dir, err);
    if (status < 0)
        return -1;
    (file->is_journal ? list_journal : list_table)(file);
    for (size_t i = 0; i < file->night_count; i++) {
        file->nights[i].name = name_of(&file->nights[i]);
        night_summarise(&file->nights[i]);
    }
    return 0;
}

// The lock does not reach into a folder that is copied from another machine, but the heartbeat does.
static bool runs_elsewhere(const Heartbeat *heartbeat)
{
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    return heartbeat->alive && heartbeat->age_seconds < FRESH_HEARTBEAT_SECONDS && strcmp(host, heartbeat->host) != 0;
}

static void find_state(Night *night)
{
    Error ignored;
    if (tag_check_name(night->tag_name, &ignored) < 0)
        return;
    // The lock is asked first: a run that ends in between has by then cleared `alive`.
    bool locked = tag_is_running(&night->pid, night->dir, night->tag_name);
    Heartbeat heartbeat = heartbeat_read(night);
    if (locked || runs_elsewhere(&heartbeat))
        night->state = RUN_LIVE;
    else if ((night->tag && *night->tag->ending) || (heartbeat.json && !heartbeat.alive))
        night->state = RUN_ENDED;
    else if (night->tag || heartbeat.json)
        night->state = RUN_DEAD;
    night->failed = night->state == RUN_ENDED && (night->failed || strcmp(heartbeat.phase, "failed") == 0);
    heartbeat_free(&heartbeat);
}

static bool is_wanted(const Nights *nights, const NightFile *file, const Night *night)
{
    return (!nights->dataset || !strcmp(nights->dataset, night->dataset) || !strcmp(nights->dataset, file->name)) &&
           (!nights->tag || !strcmp(nights->tag, night->tag_name));
}

static int nights_refresh(Nights *nights, Error *err)
{
    free(nights->items);
    nights->items = NULL;
    nights->count = 0;
    nights->skipped_lines = 0;
    nights->problem = NULL;
    for (size_t i = 0; i < nights->file_count; i++) {
        NightFile *file = nights->files[i];
        if (read_if_changed(file) < 0) {
            if (file->named)
                return fail(err, "%s", file->problem.message);
            nights->problem = file->problem.message;
            continue;
        }
        if (file->beside_journal && file->table.ours) // an old copy of our own table, which someone has edited
            continue;
        nights->skipped_lines += file->is_journal ? file->journal.skipped_lines : file->table.skipped_lines;
        for (const Night *night = file->nights; night < file->nights + file->night_count; night++) {
            if (!is_wanted(nights, file, night))
                continue;
            nights->items = array_grow(nights->items, nights->count, sizeof *nights->items);
            nights->items[nights->count] = *night;
            if (!nights->own_run)
                find_state(&nights->items[nights->count]);
            nights->count++;
        }
    }
    return nights->problem && nights->count == 0 ? fail(err, "%s", nights->problem) : 0;
}

// A file under its usual name is called after its folder, and any other after itself.
static char *name_for(const char *path, const char *dir)
{
    const char *name = basename(path), *dot = strrchr(name, '.');
    if (strcmp(name, JOURNAL_FILE) != 0 && strcmp(name, RESULTS_FILE) != 0 && strcmp(name, RESULTS_ASIDE_FILE) != 0)
        return xformat("%.*s", (int)(dot && dot > name ? (size_t)(dot - name) : strlen(name)), name);
    char *real = realpath(dir, NULL), *folder = xstrdup(basename(real ? real : dir));
    free(real);
    return folder;
}

static NightFile *add_file(Nights *nights, const char *path)
{
    while (text_starts_with(path, "./"))
        path += 1 + strspn(path + 1, "/");
    for (size_t i = 0; i < nights->file_count; i++)
        if (strcmp(nights->files[i]->path, path) == 0)
            return nights->files[i];
    NightFile *file = xcalloc(1, sizeof *file);
    file->path = xstrdup(path);
    file->dir = path_parent(path);
    file->name = name_for(path, file->dir);
    file->is_journal = strcmp(basename(path), JOURNAL_FILE) == 0;
    nights->files = array_grow(nights->files, nights->file_count, sizeof(NightFile *));
    return nights->files[nights->file_count++] = file;
}

static bool folder_has(const char *dir, const char *name)
{
    char *path = xformat("%s/%s", dir, name);
    bool exists = path_exists(path);
    free(path);
    return exists;
}

// Beside a journal, results.tsv only repeats it, unless it is someone else's.
static bool add_dataset_folder(Nights *nights, const char *dir)
{
    bool has_journal = folder_has(dir, JOURNAL_FILE), has_table = folder_has(dir, RESULTS_FILE);
    const char *slash = text_ends_with(dir, "/") ? "" : "/";
    char *journal = xformat("%s%s" JOURNAL_FILE, dir, slash), *table = xformat("%s%s" RESULTS_FILE, dir, slash);
    if (has_journal)
        add_file(nights, journal);
    if (has_table && (!has_journal || folder_has(dir, RESULTS_ASIDE_FILE)))
        add_file(nights, table)->beside_journal = has_journal;
    free(journal);
    free(table);
    return has_journal || has_table;
}

static void add_folder(Nights *nights, const char *dir)
{
    bool is_lab = folder_has(dir, RESULTS_DIR);
    if (add_dataset_folder(nights, dir) && !is_lab)
        return;
    char *results = is_lab ? xformat("%s/" RESULTS_DIR, dir) : xstrdup(dir);
    if (is_lab)
        add_dataset_folder(nights, results);
    struct dirent **entries = NULL;
    int count = scandir(results, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        char *child = xformat("%s%s%s", results, text_ends_with(results, "/") ? "" : "/", entries[i]->d_name);
        if (entries[i]->d_name[0] != '.')
            add_dataset_folder(nights, child);
        free(child);
        free(entries[i]);
    }
    free(entries);
    free(results);
}

// The journal of which this file is the table, row for row; or NULL. It alone says which of the scores compare.
static char *journal_behind(const char *path)
{
    NightFile file = {.path = (char *)path, .dir = path_parent(path)};
    Error ignored;
    bool usual = !strcmp(basename(path), RESULTS_FILE) || !strcmp(basename(path), RESULTS_ASIDE_FILE);
    bool same = usual && folder_has(file.dir, JOURNAL_FILE) && read_table(&file, &ignored) == 0 && file.table.ours &&
                file.table.skipped_lines == 0;
    if (same) {
        same =
            journal_open(&file.journal, file.dir, &ignored) == 0 && (size_t)file.journal.row_count == file.table.count;
        journal_close(&file.journal);
    }
    char *journal = same ? xformat("%s/" JOURNAL_FILE, file.dir) : NULL;
    table_free(&file.table);
    free(file.dir);
    return journal;
}

int nights_add(Nights *nights, const char *path, Error *err)
{
    bool means_lab = strcmp(path, ".") == 0 && !folder_has(path, JOURNAL_FILE) && !folder_has(path, RESULTS_FILE);
    char *place = means_lab ? lab_path(".") : xstrdup(path);
    if (path_is_dir(place)) {
        add_folder(nights, place);
    } else if (!nights->last_named || strcmp(nights->last_named, place) != 0) {
        char *journal = journal_behind(place);
        add_file(nights, journal ? journal : place)->named = true;
        free(journal);
    }
    free(nights->last_named);
    nights->last_named = place;
    return nights_refresh(nights, err);
}

static int rank(const Night *night)
{
    return night->state == RUN_LIVE ? 3 : night->tag ? 2 : !night->manual;
}

const Night *nights_newest(const Nights *nights)
{
    const Night *newest = NULL;
    for (size_t i = 0; i < nights->count; i++) {
        const Night *night = &nights->items[i];
        if (!newest || rank(night) > rank(newest) ||
            (rank(night) == rank(newest) && night->updated_at >= newest->updated_at))
            newest = night;
    }
    return newest;
}

int nights_require(const Nights *nights, const char *place, Error *err)
{
    if (nights->count > 0)
        return 0;
    Buffer others = {0};
    for (size_t i = 0; i < nights->file_count; i++) {
        for (size_t j = 0; j < nights->files[i]->night_count; j++) {
            const Night *night = &nights->files[i]->nights[j];
            buffer_printf(&others, "\n  --dataset %s%s%s", night->dataset, *night->tag_name ? " --tag " : "",
                          night->tag_name);
        }
    }
    place = strcmp(place, ".") == 0 ? "this folder" : place;
    if (others.size == 0)
        error_set(err, "no results in %s; start with `autoresearch run`, or name a lab or a results.tsv", place);
    else
        error_set(err, "no results in %s for%s%s%s%s; these would work:%s", place, nights->dataset ? " --dataset " : "",
                  nights->dataset ? nights->dataset : "", nights->tag ? " --tag " : "", nights->tag ? nights->tag : "",
                  others.data);
    buffer_free(&others);
    return -1;
}

void nights_free(Nights *nights)
{
    for (size_t i = 0; i < nights->file_count; i++) {
        NightFile *file = nights->files[i];
        forget_nights(file);
        if (file->is_journal && file->seen.st_mode)
            journal_close(&file->journal);
        table_free(&file->table);
        free(file->path);
        free(file->dir);
        free(file->name);
        free(file);
    }
    free(nights->files);
    free(nights->last_named);
    free(nights->items);
    *nights = (Nights){0};
}
