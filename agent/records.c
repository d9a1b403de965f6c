#include "agent/records.h"

#include "base/clock.h"
#include "base/memory.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Texts live as long as the journal, so they are packed into blocks and freed together.
struct TextPool {
    TextPool *older;
    size_t used, capacity;
    char bytes[];
};

static const char *pool_text(Journal *journal, const char *text)
{
    enum { BLOCK_BYTES = 64 * 1024 };
    size_t size = strlen(text) + 1;
    TextPool *pool = journal->texts;
    if (!pool || pool->capacity - pool->used < size) {
        size_t capacity = size > BLOCK_BYTES ? size : BLOCK_BYTES;
        pool = xmalloc(sizeof *pool + capacity);
        *pool = (TextPool){.older = journal->texts, .capacity = capacity};
        journal->texts = pool;
    }
    pool->used += size;
    return memcpy(pool->bytes + pool->used - size, text, size);
}

// Most texts repeat a recent one (the chip, the build, a setting's name), and then share its bytes.
static const char *keep_text(Journal *journal, const char *text)
{
    if (!*text)
        return "";
    uint32_t hash = 0;
    for (const char *at = text; *at; at++)
        hash = 31 * hash + (unsigned char)*at;
    const char **recent = &journal->recent_texts[hash % COUNT_OF(journal->recent_texts)];
    if (!*recent || strcmp(*recent, text) != 0)
        *recent = pool_text(journal, text);
    return *recent;
}

// A proposal can be long and is needed only for a while, so it is not pooled. An empty one takes no memory.
static void replace_proposal(const char **proposal, const char *text)
{
    if (*proposal && **proposal)
        free((char *)*proposal);
    *proposal = *text ? xstrdup(text) : "";
}

void journal_forget_proposal(Journal *journal, int number)
{
    replace_proposal(&journal->experiments[number].proposal, "");
}

static const char *const status_names[] = {"open",    "baseline",   "keep",   "discard", "crash",
                                           "timeout", "early_stop", "manual", NULL};
static const char *const purpose_names[] = {"score", "confirm", "noise", "final", NULL};
static const char *const outcome_names[] = {"ok",        "diverged", "overran",   "failed",
                                            "timed_out", "hopeless", "cancelled", NULL};

const char *experiment_status_name(ExperimentStatus status)
{
    return status_names[status];
}

const char *purpose_name(Purpose purpose)
{
    return purpose_names[purpose];
}

const char *outcome_name(Outcome outcome)
{
    return outcome_names[outcome];
}

static int find_name(const char *const *names, const char *name)
{
    for (int i = 0; names[i]; i++) {
        if (strcmp(names[i], name) == 0)
            return i;
    }
    return -1;
}

// One table for each struct drives both writing and reading. Zero, false and "" are not written.
typedef enum { FIELD_TEXT, FIELD_COMMIT, FIELD_DIGEST, FIELD_INT, FIELD_INT64, FIELD_DOUBLE, FIELD_BOOL } FieldType;
typedef struct {
    const char *key; // NULL ends a table
    FieldType type;
    size_t offset;
} Field;

// clang-format off
#define FIELD(Struct, member, type) {#member, FIELD_##type, offsetof(Struct, member)}

static const Field start_fields[] = {
    FIELD(Tag, base, COMMIT),  FIELD(Tag, dataset_hash, DIGEST), FIELD(Tag, chip, TEXT),    FIELD(Tag, start, TEXT),
    FIELD(Tag, model, TEXT),   FIELD(Tag, judge, TEXT),          FIELD(Tag, command, TEXT), FIELD(Tag, max, INT),
    FIELD(Tag, build, TEXT),   FIELD(Tag, fresh_from, INT),
    {0},
};
static const Field spend_fields[] = {
    FIELD(Spend, requests, INT64),      FIELD(Spend, input_tokens, INT64),
    FIELD(Spend, output_tokens, INT64), FIELD(Spend, dollars, DOUBLE),
    {0},
};
static const Field experiment_fields[] = {
    FIELD(Experiment, parent, INT),       FIELD(Experiment, commit, COMMIT),   FIELD(Experiment, plan_hash, DIGEST),
    FIELD(Experiment, description, TEXT), FIELD(Experiment, hypothesis, TEXT), FIELD(Experiment, wish, TEXT),
    FIELD(Experiment, proposer, TEXT),    FIELD(Experiment, edits_code, BOOL),  FIELD(Experiment, dataset_hash, DIGEST),
    {0},
};
static const Field size_fields[] = {
    FIELD(PlanSize, params, INT64),          FIELD(PlanSize, flops_per_token, INT64),
    FIELD(PlanSize, tokens_per_step, INT64), FIELD(PlanSize, ops, INT),
    FIELD(PlanSize, rows, INT),              FIELD(PlanSize, recompute, INT),
    FIELD(PlanSize, fp8, INT),
    {0},
};
static const Field training_fields[] = {
    FIELD(Training, job, INT),                  FIELD(Training, slot, INT),
    FIELD(Training, cause, TEXT),               FIELD(Training, commit, COMMIT),
    FIELD(Training, seed, INT64),               FIELD(Training, val_bpb, DOUBLE),
    FIELD(Training, val_bpb_exact, DOUBLE),     FIELD(Training, training_seconds, DOUBLE),
    FIELD(Training, total_seconds, DOUBLE),     FIELD(Training, peak_vram_mb, DOUBLE),
    FIELD(Training, mfu_percent, DOUBLE),       FIELD(Training, tokens_per_second, DOUBLE),
    FIELD(Training, num_steps, INT64),          FIELD(Training, chip, TEXT),
    FIELD(Training, build, TEXT),               FIELD(Training, sm_clock_mhz, DOUBLE),
    FIELD(Training, throttle, TEXT),            FIELD(Training, slow, BOOL),
    FIELD(Training, promoted_kernels, TEXT),    FIELD(Training, promotions, TEXT),
    {0},
};
static const Field verdict_fields[] = {
    FIELD(Experiment, notes, TEXT),  FIELD(Experiment, shown, INT),
    FIELD(Experiment, gain, DOUBLE), FIELD(Experiment, noise, DOUBLE),
    {0},
};
static const Field final_fields[] = {
    FIELD(FinalResult, seeds, INT),             FIELD(FinalResult, baseline, INT),      FIELD(FinalResult, winner, INT),
    FIELD(FinalResult, baseline_bpb, DOUBLE),   FIELD(FinalResult, winner_bpb, DOUBLE), FIELD(FinalResult, gain, DOUBLE),
    FIELD(FinalResult, standard_error, DOUBLE), FIELD(FinalResult, low, DOUBLE),        FIELD(FinalResult, high, DOUBLE),
    FIELD(FinalResult, winner_failures, INT),   FIELD(FinalResult, noise, DOUBLE),      FIELD(FinalResult, freedom, INT),
    FIELD(FinalResult, baseline_failures, INT), FIELD(FinalResult, job, INT),
    {0},
};
// clang-format on

static void add_text(cJSON *record, const char *key, const char *text)
{
    if (text && *text)
        cJSON_AddStringToObject(record, key, text);
}

static void add_number(cJSON *record, const char *key, double number)
{
    if (number != 0)
        cJSON_AddNumberToObject(record, key, number);
}

static void write_fields(cJSON *record, const Field *fields, const void *from)
{
    for (const Field *field = fields; field->key; field++) {
        const void *at = (const char *)from + field->offset;
        switch (field->type) {
        case FIELD_TEXT:
            add_text(record, field->key, *(const char *const *)at);
            break;
        case FIELD_COMMIT:
        case FIELD_DIGEST:
            add_text(record, field->key, at);
            break;
        case FIELD_INT:
            add_number(record, field->key, *(const int *)at);
            break;
        case FIELD_INT64:
            add_number(record, field->key, (double)*(const int64_t *)at);
            break;
        case FIELD_DOUBLE: // nine decimals are far below the noise, and keep lines short
            add_number(record, field->key, round(*(const double *)at * 1e9) / 1e9);
            break;
        case FIELD_BOOL:
            if (*(const bool *)at)
                cJSON_AddTrueToObject(record, field->key);
            break;
        }
    }
}

// A number that is missing or out of bounds reads as 0.
static double read_number(const cJSON *record, const char *key, double bound)
{
    double number = json_number(record, key, 0);
    return fabs(number) <= bound ? number : 0;
}

static void read_fields(void *into, const Field *fields, const cJSON *record, Journal *journal)
{
    for (const Field *field = fields; field->key; field++) {
        void *at = (char *)into + field->offset;
        switch (field->type) {
        case FIELD_TEXT:
            *(const char **)at = keep_text(journal, json_string(record, field->key, ""));
            break;
        case FIELD_COMMIT:
        case FIELD_DIGEST:
            snprintf(at, field->type == FIELD_COMMIT ? sizeof(CommitId) : sizeof(Digest), "%s",
                     json_string(record, field->key, ""));
            break;
        case FIELD_INT:
            *(int *)at = (int)read_number(record, field->key, INT_MAX - 1);
            break;
        case FIELD_INT64:
            *(int64_t *)at = (int64_t)read_number(record, field->key, 0x1p62);
            break;
        case FIELD_DOUBLE:
            *(double *)at = read_number(record, field->key, 0x1p62);
            break;
        case FIELD_BOOL:
            *(bool *)at = json_bool(record, field->key, false);
            break;
        }
    }
}

static cJSON *record_begin(const char *kind, const char *tag)
{
    cJSON *record = cJSON_CreateObject();
    cJSON_AddNumberToObject(record, "v", JOURNAL_VERSION);
    cJSON_AddStringToObject(record, "kind", kind);
    cJSON_AddNumberToObject(record, "time", round(clock_wall() * 1e3) / 1e3);
    add_text(record, "tag", tag);
    return record;
}

cJSON *record_start(const Tag *tag)
{
    cJSON *record = record_begin("start", tag->name);
    cJSON_AddItemToObject(record, "protocol", protocol_to_json(&tag->protocol));
    write_fields(record, start_fields, tag);
    return record;
}

cJSON *record_proposal(const char *tag, Spend spend, int rejected, const char *proposal, const char *proposer)
{
    cJSON *record = record_begin("proposal", tag);
    write_fields(record, spend_fields, &spend);
    add_number(record, "rejected", rejected);
    add_text(record, "proposal", proposal);
    add_text(record, "proposer", proposer);
    return record;
}

cJSON *record_experiment(const char *tag, const Experiment *experiment)
{
    cJSON *record = record_begin("experiment", tag);
    cJSON_AddNumberToObject(record, "exp", experiment->number);
    write_fields(record, experiment_fields, experiment);
    add_text(record, "proposal", experiment->proposal);
    write_fields(record, size_fields, &experiment->size);
    if (experiment->protocol)
        cJSON_AddItemToObject(record, "protocol", protocol_to_json(experiment->protocol));
    cJSON *changes = experiment->change_count ? cJSON_AddArrayToObject(record, "changes") : NULL;
    for (int i = 0; i < experiment->change_count; i++) {
        const SettingChange *change = &experiment->changes[i];
        const char *texts[] = {change->name, change->from, change->to};
        cJSON_AddItemToArray(changes, cJSON_CreateStringArray(texts, COUNT_OF(texts)));
    }
    return record;
}

static void write_training(cJSON *record, const Training *training)
{
    add_text(record, "purpose", purpose_name(training->purpose));
    add_text(record, "outcome", outcome_name(training->outcome));
    write_fields(record, training_fields, training);
}

cJSON *record_training(const char *tag, int number, const Training *training)
{
    cJSON *record = record_begin("training", tag);
    cJSON_AddNumberToObject(record, "exp", number);
    write_training(record, training);
    return record;
}

cJSON *record_verdict(const char *tag, const Experiment *experiment)
{
    cJSON *record = record_begin("verdict", tag);
    cJSON_AddNumberToObject(record, "exp", experiment->number);
    add_text(record, "status", experiment_status_name(experiment->status));
    write_fields(record, verdict_fields, experiment);
    if (experiment->trainings)
        write_training(cJSON_AddObjectToObject(record, "result"), &experiment->trainings[experiment->shown]);
    return record;
}

cJSON *record_final(const char *tag, const FinalResult *final)
{
    cJSON *record = record_begin("final", tag);
    write_fields(record, final_fields, final);
    return record;
}

cJSON *final_result_to_json(const FinalResult *final)
{
    cJSON *json = cJSON_CreateObject();
    write_fields(json, final_fields, final);
    for (const Field *field = final_fields; field->key; field++) {
        if (!json_get(json, field->key))
            cJSON_AddNumberToObject(json, field->key, 0);
    }
    return json;
}

cJSON *record_end(const char *tag, const char *ending, const char *end_status)
{
    cJSON *record = record_begin("end", tag);
    add_text(record, "ending", ending);
    add_text(record, "status", end_status);
    return record;
}

// A record being folded.
typedef struct {
    Journal *journal;
    const cJSON *json;
    double time;
    int tag_index; // -1 for a manual run
    Tag *tag;      // NULL for a manual run
} Line;

static void append_number(int **numbers, int *count, int number)
{
    *numbers = array_grow(*numbers, (size_t)*count, sizeof **numbers);
    (*numbers)[(*count)++] = number;
}

static void add_tag(Line *line, const char *name)
{
    Journal *journal = line->journal;
    line->tag_index = journal->tag_count++;
    journal->tags = array_grow(journal->tags, (size_t)line->tag_index, sizeof(Tag));
    Tag *tag = line->tag = &journal->tags[line->tag_index];
    *tag = (Tag){.name = keep_text(journal, name), .start_lost = true, .baseline = -1, .best = -1};
    read_fields(tag, start_fields, NULL, journal);
    tag->started_at = tag->updated_at = line->time;
    tag->waiting = tag->waiting_proposer = tag->ending = tag->end_status = "";
}

static bool fold_start(Line *line, const char *name)
{
    Journal *journal = line->journal;
    Protocol protocol;
    Error ignored;
    if (!*name || protocol_from_json(&protocol, json_get(line->json, "protocol"), &ignored) < 0)
        return false;
    if (!line->tag)
        add_tag(line, name);
    Tag *tag = line->tag;
    read_fields(tag, start_fields, line->json, journal);
    tag->protocol = protocol;
    tag->start_lost = false;
    tag->ending = tag->end_status = "";
    tag->updated_at = line->time;
    return true;
}

static bool fold_proposal(Line *line)
{
    Spend spend = {0};
    Tag *tag = line->tag;
    read_fields(&spend, spend_fields, line->json, line->journal);
    tag->spend.requests += spend.requests;
    tag->spend.input_tokens += spend.input_tokens;
    tag->spend.output_tokens += spend.output_tokens;
    tag->spend.dollars += spend.dollars;
    tag->rejected += (int)read_number(line->json, "rejected", 1e4);
    replace_proposal(&tag->waiting, json_string(line->json, "proposal", ""));
    tag->waiting_proposer = keep_text(line->journal, json_string(line->json, "proposer", ""));
    return true;
}

static void read_changes(Experiment *experiment, const Line *line)
{
    const cJSON *changes = json_get(line->json, "changes"), *item;
    free(experiment->changes);
    experiment->changes = changes ? xcalloc((size_t)cJSON_GetArraySize(changes), sizeof(SettingChange)) : NULL;
    experiment->change_count = 0;
    cJSON_ArrayForEach(item, changes)
    {
        const char *texts[3];
        for (int i = 0; i < 3; i++) {
            const char *text = cJSON_GetStringValue(cJSON_GetArrayItem(item, i));
            texts[i] = keep_text(line->journal, text ? text : "");
        }
        experiment->changes[experiment->change_count++] = (SettingChange){texts[0], texts[1], texts[2]};
    }
}

static void read_own_protocol(Experiment *experiment, const Line *line)
{
    Protocol protocol;
    Error ignored;
    if (!line->tag && protocol_from_json(&protocol, json_get(line->json, "protocol"), &ignored) == 0)
        *experiment->protocol = protocol;
}

// Numbers whose lines were lost become experiments of no tag that stay open.
static void add_experiments_through(Journal *journal, int number)
{
    while (journal->experiment_count <= number) {
        int next = journal->experiment_count++;
        journal->experiments = array_grow(journal->experiments, (size_t)next, sizeof(Experiment));
        Experiment *added = &journal->experiments[next];
        read_fields(added, experiment_fields, NULL, journal);
        added->number = next;
        added->tag = added->parent = -1;
        added->lost = true;
        added->notes = added->proposal = "";
    }
}

static bool is_unclaimed(const Experiment *experiment)
{
    return experiment->tag < 0 && !experiment->protocol;
}

// Until its own line says otherwise, it changes the best so far.
static void claim_experiment(Experiment *experiment, const Line *line)
{
    Tag *tag = line->tag;
    experiment->tag = line->tag_index;
    experiment->started_at = line->time;
    experiment->description = "(its record is damaged)";
    if (!tag) {
        experiment->protocol = xcalloc(1, sizeof(Protocol));
        return;
    }
    experiment->parent = tag->best;
    append_number(&tag->experiments, &tag->experiment_count, experiment->number);
    for (int *at = tag->experiments + tag->experiment_count - 1; at > tag->experiments && at[-1] > at[0]; at--) {
        at[0] = at[-1];
        at[-1] = experiment->number;
    }
}

// The experiment that a key names, made if no line has told of it yet; or NULL if it cannot be this tag's. Other
// pointers to experiments go stale.
static Experiment *find_experiment(const Line *line, const char *key, double fallback)
{
    double number = json_number(line->json, key, fallback);
    if (!(number >= 0 && number <= line->journal->experiment_count + JOURNAL_LONGEST_GAP))
        return NULL;
    add_experiments_through(line->journal, (int)number);
    Experiment *experiment = &line->journal->experiments[(int)number];
    if (is_unclaimed(experiment))
        claim_experiment(experiment, line);
    return experiment->tag == line->tag_index ? experiment : NULL;
}

static void take_commit(Experiment *experiment, CommitId commit, Tag *tag)
{
    experiment->commit = commit;
    if (tag && tag->start_lost && experiment->parent < 0)
        tag->base = commit;
}

static bool read_training(Training *out, const cJSON *json, const Line *line)
{
    int purpose = find_name(purpose_names, json_string(json, "purpose", ""));
    int outcome = find_name(outcome_names, json_string(json, "outcome", ""));
    if (purpose < 0 || outcome < 0)
        return false;
    *out = (Training){.purpose = (Purpose)purpose, .outcome = (Outcome)outcome, .time = line->time};
    read_fields(out, training_fields, json, line->journal);
    return true;
}

// Returns its index.
static int add_training(Experiment *experiment, const Training *training, Tag *tag)
{
    experiment->trainings = array_grow(experiment->trainings, (size_t)experiment->training_count, sizeof *training);
    experiment->trainings[experiment->training_count] = *training;
    if (tag && training->job >= tag->jobs)
        tag->jobs = training->job + 1;
    if (experiment->lost && experiment->status == STATUS_OPEN && training->commit.hex[0])
        take_commit(experiment, training->commit, tag);
    return experiment->training_count++;
}

static bool fold_training(Line *line)
{
    Training training;
    Experiment *experiment = read_training(&training, line->json, line) ? find_experiment(line, "exp", -1) : NULL;
    if (!experiment)
        return false;
    int index = add_training(experiment, &training, line->tag);
    if (experiment->status != STATUS_OPEN && experiment_result(experiment)->job < 0 &&
        training.purpose == PURPOSE_SCORE && training.outcome == OUTCOME_OK)
        experiment->shown = index;
    return true;
}

static void count_verdict(Tag *tag, const Experiment *experiment)
{
    ExperimentStatus status = experiment->status;
    tag->judged++;
    tag->kept += status == STATUS_KEEP;
    tag->discarded += status == STATUS_DISCARD || status == STATUS_EARLY_STOP;
    tag->crashes += status == STATUS_CRASH || status == STATUS_TIMEOUT;
    if (status == STATUS_BASELINE)
        tag->baseline = experiment->number;
    if (status == STATUS_BASELINE || status == STATUS_KEEP)
        tag->best = experiment->number;
}

// For a verdict that does not say: the last training on the protocol's seed, or one of job -1 that stands for it.
static int guess_shown(Experiment *experiment, const Line *line)
{
    for (int i = experiment->training_count - 1; i >= 0; i--) {
        if (experiment->trainings[i].purpose == PURPOSE_SCORE)
            return i;
    }
    Training unknown = {.outcome = OUTCOME_CANCELLED, .time = line->time};
    read_fields(&unknown, training_fields, NULL, line->journal);
    unknown.job = -1;
    unknown.cause = "the record of its training is damaged";
    return add_training(experiment, &unknown, line->tag);
}

static int find_shown(Experiment *experiment, const Line *line)
{
    Training result;
    if (read_training(&result, json_get(line->json, "result"), line)) {
        for (int i = experiment->training_count - 1; i >= 0; i--) {
            if (experiment->trainings[i].job == result.job)
                return i;
        }
        return add_training(experiment, &result, line->tag);
    }
    int shown = experiment->shown;
    bool fits =
        shown >= 0 && shown < experiment->training_count && experiment->trainings[shown].purpose == PURPOSE_SCORE;
    return fits ? shown : guess_shown(experiment, line);
}

static void close_experiment(Experiment *experiment, ExperimentStatus status, const Line *line)
{
    // It moved to a newer base, and the line that said so is damaged.
    CommitId trained = experiment->trainings[experiment->shown].commit;
    if (line->tag && trained.hex[0] && strcmp(trained.hex, experiment->commit.hex) != 0) {
        experiment->lost = true;
        experiment->plan_hash = (Digest){0};
        experiment->parent = line->tag->best;
        take_commit(experiment, trained, line->tag);
    }
    experiment->status = status;
    experiment->ended_at = line->time;
    experiment->trainings_judged = experiment->training_count;
    append_number(&line->journal->rows, &line->journal->row_count, experiment->number);
    if (line->tag)
        count_verdict(line->tag, experiment);
}

static bool fold_verdict(Line *line)
{
    int status = find_name(status_names, json_string(line->json, "status", ""));
    Experiment *experiment = status > STATUS_OPEN ? find_experiment(line, "exp", -1) : NULL;
    if (!experiment || experiment->status != STATUS_OPEN)
        return false;
    read_fields(experiment, verdict_fields, line->json, line->journal);
    experiment->shown = find_shown(experiment, line);
    close_experiment(experiment, (ExperimentStatus)status, line);
    return true;
}

// Only the best is built on or given a final check, so if the key names an open experiment, its verdict is damaged.
static bool find_best(const Line *line, const char *key)
{
    Experiment *experiment = line->tag ? find_experiment(line, key, 0) : NULL;
    if (!experiment || experiment->status != STATUS_OPEN)
        return experiment != NULL;
    experiment->notes = "the record of its verdict is damaged";
    experiment->shown = guess_shown(experiment, line);
    close_experiment(experiment, line->tag->best < 0 ? STATUS_BASELINE : STATUS_KEEP, line);
    return true;
}

static bool fold_experiment(Line *line)
{
    double number = json_number(line->json, "exp", -1), parent = json_number(line->json, "parent", 0);
    if (parent < -1 || parent == number || (parent >= 0 && line->tag && !find_best(line, "parent")))
        return false;
    Experiment *experiment = find_experiment(line, "exp", -1);
    if (!experiment || (experiment->status != STATUS_OPEN && !experiment->lost))
        return false;
    read_fields(experiment, experiment_fields, line->json, line->journal);
    read_fields(&experiment->size, size_fields, line->json, line->journal);
    replace_proposal(&experiment->proposal, json_string(line->json, "proposal", ""));
    read_changes(experiment, line);
    read_own_protocol(experiment, line);
    if (!line->tag)
        experiment->parent = -1;
    else if (experiment->lost && strcmp(line->tag->waiting, experiment->proposal) == 0)
        replace_proposal(&line->tag->waiting, "");
    take_commit(experiment, experiment->commit, line->tag);
    experiment->lost = false;
    return true;
}

static bool fold_final(Line *line)
{
    if (!find_best(line, "baseline") || !find_best(line, "winner"))
        return false;
    read_fields(&line->tag->final, final_fields, line->json, line->journal);
    return true;
}

static bool fold_end(Line *line)
{
    line->tag->ending = keep_text(line->journal, json_string(line->json, "ending", ""));
    line->tag->end_status = keep_text(line->journal, json_string(line->json, "status", ""));
    return true;
}

// A record without `elapsed` has only the wall clock to go by.
static void count_time(const Line *line)
{
    Tag *tag = line->tag;
    if (json_get(line->json, "elapsed"))
        tag->seconds = fmax(tag->seconds, read_number(line->json, "elapsed", 1e11));
    else
        tag->seconds += fmax(0, line->time - tag->updated_at);
    tag->updated_at = line->time;
}

bool record_fold(Journal *journal, const cJSON *record)
{
    static const struct {
        const char *kind;
        bool needs_tag;
        bool (*fold)(Line *line);
    } kinds[] = {
        {"experiment", false, fold_experiment}, {"training", false, fold_training}, {"verdict", false, fold_verdict},
        {"proposal", true, fold_proposal},      {"final", true, fold_final},        {"end", true, fold_end},
    };
    const char *kind = json_string(record, "kind", ""), *name = json_string(record, "tag", "");
    Line line = {journal, record, read_number(record, "time", 1e11), journal_find_tag(journal, name), NULL};
    if (line.tag_index >= 0)
        line.tag = &journal->tags[line.tag_index];
    if (strcmp(kind, "start") == 0)
        return fold_start(&line, name);
    // A tag begins with its `start` and its baseline.
    if (!line.tag && *name && (journal->skipped_lines > 0 || json_number(record, "parent", 0) < 0))
        add_tag(&line, name);
    if (line.tag)
        count_time(&line);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (strcmp(kind, kinds[i].kind) == 0)
            return (line.tag || !(*name || kinds[i].needs_tag)) && kinds[i].fold(&line);
    }
    return *kind != '\0';
}

void records_free(Journal *journal)
{
    for (int i = 0; i < journal->experiment_count; i++) {
        journal_forget_proposal(journal, i);
        free(journal->experiments[i].changes);
        free(journal->experiments[i].protocol);
        free(journal->experiments[i].trainings);
    }
    for (int i = 0; i < journal->tag_count; i++) {
        replace_proposal(&journal->tags[i].waiting, "");
        free(journal->tags[i].experiments);
    }
    free(journal->experiments);
    free(journal->tags);
    free(journal->rows);
    while (journal->texts) {
        TextPool *older = journal->texts->older;
        free(journal->texts);
        journal->texts = older;
    }
}
