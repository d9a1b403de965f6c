// What each record does to a Journal.
#include "records/records.h"

#include "base/memory.h"
#include "records/record_fields.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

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

static int find_name(const char *const *names, const char *name)
{
    for (int i = 0; names[i]; i++) {
        if (strcmp(names[i], name) == 0)
            return i;
    }
    return -1;
}

// A record being folded.
typedef struct {
    Journal *journal;
    const cJSON *json;
    double time;
    int tag_index; // -1 for a manual run
    Tag *tag;      // NULL for a manual run
} FoldedLine;

static void append_number(int **numbers, int *count, int number)
{
    *numbers = array_grow(*numbers, (size_t)*count, sizeof **numbers);
    (*numbers)[(*count)++] = number;
}

static void add_tag(FoldedLine *line, const char *name)
{
    Journal *journal = line->journal;
    line->tag_index = journal->tag_count++;
    journal->tags = array_grow(journal->tags, (size_t)line->tag_index, sizeof(Tag));
    Tag *tag = line->tag = &journal->tags[line->tag_index];
    *tag = (Tag){.name = record_text_keep(journal, name), .start_lost = true, .baseline = -1, .best = -1};
    record_read_fields(tag, start_fields, NULL, journal);
    tag->started_at = tag->updated_at = line->time;
    tag->waiting = tag->waiting_proposer = tag->ending = tag->end_status = "";
}

static bool fold_start(FoldedLine *line, const char *name)
{
    Journal *journal = line->journal;
    Protocol protocol;
    Error ignored;
    if (!*name || protocol_from_json(&protocol, json_get(line->json, "protocol"), &ignored) < 0)
        return false;
    if (!line->tag)
        add_tag(line, name);
    Tag *tag = line->tag;
    record_read_fields(tag, start_fields, line->json, journal);
    tag->protocol = protocol;
    tag->start_lost = false;
    tag->ending = tag->end_status = "";
    tag->updated_at = line->time;
    return true;
}

static bool fold_proposal(FoldedLine *line)
{
    LlmUsage spend = {0};
    Tag *tag = line->tag;
    record_read_fields(&spend, spend_fields, line->json, line->journal);
    tag->spend.requests += spend.requests;
    tag->spend.input_tokens += spend.input_tokens;
    tag->spend.output_tokens += spend.output_tokens;
    tag->spend.dollars += spend.dollars;
    tag->rejected += (int)record_read_number(line->json, "rejected", 1e4);
    replace_proposal(&tag->waiting, json_string(line->json, "proposal", ""));
    tag->waiting_proposer = record_text_keep(line->journal, json_string(line->json, "proposer", ""));
    return true;
}

static void read_changes(Experiment *experiment, const FoldedLine *line)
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
            texts[i] = record_text_keep(line->journal, text ? text : "");
        }
        experiment->changes[experiment->change_count++] = (SettingChange){texts[0], texts[1], texts[2]};
    }
}

static void read_own_protocol(Experiment *experiment, const FoldedLine *line)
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
        record_read_fields(added, experiment_fields, NULL, journal);
        added->number = next;
        added->tag = added->parent = -1;
        added->lost = true;
        added->notes = added->proposal = "";
    }
}

// Until its own line says otherwise, it changes the best so far.
static void claim_experiment(Experiment *experiment, const FoldedLine *line)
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
static Experiment *find_experiment(const FoldedLine *line, const char *key, double fallback)
{
    double number = json_number(line->json, key, fallback);
    if (!(number >= 0 && number <= line->journal->experiment_count + JOURNAL_LONGEST_GAP))
        return NULL;
    add_experiments_through(line->journal, (int)number);
    Experiment *experiment = &line->journal->experiments[(int)number];
    if (experiment->tag < 0 && !experiment->protocol) // neither a tag nor a manual run has claimed it
        claim_experiment(experiment, line);
    return experiment->tag == line->tag_index ? experiment : NULL;
}

static void take_commit(Experiment *experiment, CommitId commit, Tag *tag)
{
    experiment->commit = commit;
    if (tag && tag->start_lost && experiment->parent < 0)
        tag->base = commit;
}

static bool read_training(TrainingRecord *out, const cJSON *json, const FoldedLine *line)
{
    int purpose = find_name(purpose_names, json_string(json, "purpose", ""));
    int outcome = find_name(outcome_names, json_string(json, "outcome", ""));
    if (purpose < 0 || outcome < 0)
        return false;
    *out = (TrainingRecord){.purpose = (Purpose)purpose, .outcome = (Outcome)outcome, .time = line->time};
    record_read_fields(out, training_fields, json, line->journal);
    return true;
}

// Returns its index.
static int add_training(Experiment *experiment, const TrainingRecord *training, Tag *tag)
{
    experiment->trainings = array_grow(experiment->trainings, (size_t)experiment->training_count, sizeof *training);
    experiment->trainings[experiment->training_count] = *training;
    if (tag && training->job >= tag->jobs)
        tag->jobs = training->job + 1;
    if (experiment->lost && experiment->status == STATUS_OPEN && training->commit.hex[0])
        take_commit(experiment, training->commit, tag);
    return experiment->training_count++;
}

static bool fold_training(FoldedLine *line)
{
    TrainingRecord training;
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
static int guess_shown(Experiment *experiment, const FoldedLine *line)
{
    for (int i = experiment->training_count - 1; i >= 0; i--) {
        if (experiment->trainings[i].purpose == PURPOSE_SCORE)
            return i;
    }
    TrainingRecord unknown = {.outcome = OUTCOME_CANCELLED, .time = line->time};
    record_read_fields(&unknown, training_fields, NULL, line->journal);
    unknown.job = -1;
    unknown.cause = "the record of its training is damaged";
    return add_training(experiment, &unknown, line->tag);
}

static int find_shown(Experiment *experiment, const FoldedLine *line)
{
    TrainingRecord result;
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

static void close_experiment(Experiment *experiment, ExperimentStatus status, const FoldedLine *line)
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

static bool fold_verdict(FoldedLine *line)
{
    int status = find_name(status_names, json_string(line->json, "status", ""));
    Experiment *experiment = status > STATUS_OPEN ? find_experiment(line, "exp", -1) : NULL;
    if (!experiment || experiment->status != STATUS_OPEN)
        return false;
    record_read_fields(experiment, verdict_fields, line->json, line->journal);
    experiment->shown = find_shown(experiment, line);
    close_experiment(experiment, (ExperimentStatus)status, line);
    return true;
}

// Only the best is built on or given a final check, so if the key names an open experiment, its verdict is damaged.
static bool find_best(const FoldedLine *line, const char *key)
{
    Experiment *experiment = line->tag ? find_experiment(line, key, 0) : NULL;
    if (!experiment || experiment->status != STATUS_OPEN)
        return experiment != NULL;
    experiment->notes = "the record of its verdict is damaged";
    experiment->shown = guess_shown(experiment, line);
    close_experiment(experiment, line->tag->best < 0 ? STATUS_BASELINE : STATUS_KEEP, line);
    return true;
}

static bool fold_experiment(FoldedLine *line)
{
    double number = json_number(line->json, "exp", -1), parent = json_number(line->json, "parent", 0);
    if (parent < -1 || parent == number || (parent >= 0 && line->tag && !find_best(line, "parent")))
        return false;
    Experiment *experiment = find_experiment(line, "exp", -1);
    if (!experiment || (experiment->status != STATUS_OPEN && !experiment->lost))
        return false;
    record_read_fields(experiment, experiment_fields, line->json, line->journal);
    record_read_fields(&experiment->size, size_fields, line->json, line->journal);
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

static bool fold_probe(FoldedLine *line)
{
    Tag *tag = line->tag;
    Probe probe = {0};
    record_read_fields(&probe, probe_fields, line->json, line->journal);
    if (!read_training(&probe.training, line->json, line))
        return false;
    tag->probes = array_grow(tag->probes, (size_t)tag->probe_count, sizeof probe);
    tag->probes[tag->probe_count++] = probe;
    if (probe.training.job >= tag->jobs)
        tag->jobs = probe.training.job + 1;
    return true;
}

static bool fold_final(FoldedLine *line)
{
    if (!find_best(line, "baseline") || !find_best(line, "winner"))
        return false;
    record_read_fields(&line->tag->final, final_fields, line->json, line->journal);
    return true;
}

static bool fold_end(FoldedLine *line)
{
    line->tag->ending = record_text_keep(line->journal, json_string(line->json, "ending", ""));
    line->tag->end_status = record_text_keep(line->journal, json_string(line->json, "status", ""));
    return true;
}

// A record without `elapsed` has only the wall clock to go by.
static void count_time(const FoldedLine *line)
{
    Tag *tag = line->tag;
    if (json_get(line->json, "elapsed"))
        tag->seconds = fmax(tag->seconds, record_read_number(line->json, "elapsed", 1e11));
    else
        tag->seconds += fmax(0, line->time - tag->updated_at);
    tag->updated_at = line->time;
}

bool record_fold(Journal *journal, const cJSON *record)
{
    static const struct {
        const char *kind;
        bool needs_tag;
        bool (*fold)(FoldedLine *line);
    } kinds[] = {
        {"experiment", false, fold_experiment},
        {"training", false, fold_training},
        {"verdict", false, fold_verdict},
        {"proposal", true, fold_proposal},
        {"final", true, fold_final},
        {"end", true, fold_end},
        {"probe", true, fold_probe},
    };
    const char *kind = json_string(record, "kind", ""), *name = json_string(record, "tag", "");
    FoldedLine line = {journal, record, record_read_number(record, "time", 1e11), journal_find_tag(journal, name),
                       NULL};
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
        free(journal->tags[i].probes);
    }
    free(journal->experiments);
    free(journal->tags);
    free(journal->rows);
    record_texts_free(journal);
}
