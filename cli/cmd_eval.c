#include "base/json.h"
#include "cli/train_options.h"
#include "prepare/prepare.h"
#include "train/checkpoint.h"
#include "train/evaluate.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static int check_tokenizer(const Checkpoint *model, const Dataset *dataset, const char *path, Error *err)
{
    Buffer ours = {0}, theirs = {0};
    tokenizer_save(model->tokenizer, &ours);
    tokenizer_save(dataset_tokenizer(dataset), &theirs);
    bool same = strcmp(ours.data, theirs.data) == 0;
    buffer_free(&ours);
    buffer_free(&theirs);
    if (same)
        return 0;
    return fail(err,
                "%s has another tokenizer than the dataset %s, so its token ids would mean other text; score it on "
                "%s, prepared as it was for training",
                path, dataset_info(dataset)->name, model->state.protocol.dataset);
}

static int score_model(Score *score, const Checkpoint *model, const Dataset *dataset, const Hardware *hardware,
                       const Protocol *protocol, Error *err)
{
    EngineOptions engine = {.bos = dataset_info(dataset)->bos, .forward_only = true};
    int64_t all_rows = (protocol->eval_tokens + protocol->seq - 1) / protocol->seq;
    engine.rows =
        rows_that_fit(model->plan, hardware, all_rows < model->plan->rows ? (int)all_rows : model->plan->rows, engine);
    engine.rows = engine.rows ? engine.rows : 1;
    Instance instance = {0};
    Loader *rows = NULL;
    int status = -1;
    if (evaluation_rows_open(&rows, dataset, protocol, engine.rows, err) == 0 &&
        instance_open(&instance, model->plan, hardware, (InstanceOptions){.engine = engine}, err) == 0 &&
        checkpoint_restore(model, instance.engine, false, err) == 0)
        status = evaluate(score, &instance, rows, dataset, protocol, err);
    instance_close(&instance);
    if (rows)
        loader_close(rows);
    return status == 0 && !isfinite(score->bpb)
               ? fail(err, "the model's loss is %g; its weights are damaged", score->loss)
               : status;
}

static void print_score(const Score *score, const Protocol *protocol, const Hardware *hardware, bool as_json)
{
    if (score->epoch > 1)
        fprintf(stderr, "Note: the %s split is shorter than %" PRId64 " tokens, so its text was repeated.\n",
                split_names[protocol->split], protocol->eval_tokens);
    if (!as_json) {
        printf("val_bpb:          %.6f\nval_bpb_exact:    %.6f\nloss:             %.6f\nscored_tokens:    %" PRId64
               "\ndataset:          %s\nsplit:            %s\nbackend:          %s\nchip:             %s\n",
               score->bpb, score->bpb_exact, score->loss, score->tokens, protocol->dataset,
               split_names[protocol->split], hardware->backend, hardware->chip);
        return;
    }
    cJSON *json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "val_bpb", score->bpb);
    cJSON_AddNumberToObject(json, "val_bpb_exact", score->bpb_exact);
    cJSON_AddNumberToObject(json, "loss", score->loss);
    cJSON_AddNumberToObject(json, "scored_tokens", (double)score->tokens);
    cJSON_AddStringToObject(json, "dataset", protocol->dataset);
    cJSON_AddStringToObject(json, "split", split_names[protocol->split]);
    cJSON_AddStringToObject(json, "backend", hardware->backend);
    cJSON_AddStringToObject(json, "chip", hardware->chip);
    json_print(json);
    cJSON_Delete(json);
}

// The version that the model was trained on, unless the user names a dataset. Only a name that the user typed is
// prepared: a file from elsewhere should start no download.
static int open_dataset(Dataset **out, const char *name, const Checkpoint *model, const Args *args, Error *err)
{
    if (!args_has(args, "dataset"))
        return dataset_open_version(out, name, model->state.dataset_hash.hex, err) < 0
                   ? fail(err, "%s. `--dataset %s` scores it on the present version", err->message, name)
                   : 0;
    return prepare_if_missing(name, err) < 0 ? -1 : dataset_open(out, name, err);
}

static int run(const Args *args, Error *err)
{
    const char *path = args->operands[0];
    Hardware hardware;
    Checkpoint model = {0};
    Dataset *dataset = NULL;
    Score score;
    int status = hardware_from_args(&hardware, args, 0, err) < 0 ? -1 : checkpoint_open(&model, path, err);
    Protocol protocol = model.state.protocol;
    if (status == 0)
        status = protocol_from_args(&protocol, args, err);
    if (status == 0 && (open_dataset(&dataset, protocol.dataset, &model, args, err) < 0 ||
                        check_tokenizer(&model, dataset, path, err) < 0 ||
                        score_model(&score, &model, dataset, &hardware, &protocol, err) < 0))
        status = -1;
    if (status == 0)
        print_score(&score, &protocol, &hardware, args_has(args, "json"));
    if (dataset)
        dataset_close(dataset);
    checkpoint_close(&model);
    return status;
}

static const Option options[] = {
    {"dataset", OPTION_TEXT, "NAME", "a dataset with the model's tokenizer (the one that it was trained on)", 0, 0},
    {"eval-tokens", OPTION_INT, "N", "tokens to score (as many as after its training)", 1, 1e12},
    {"split", OPTION_TEXT, "val|heldout", "which rows to score (the same as after its training)", 0, 0},
    BACKEND_OPTION,
    {"json", OPTION_FLAG, NULL, "print the score as JSON", 0, 0},
    {0},
};

const Command cmd_eval = {
    .name = "eval",
    .summary = "score a saved model",
    .operands = "MODEL",
    .min_operands = 1,
    .max_operands = 1,
    .details = "MODEL is a file from `train --save`, made on either backend. With no options it is scored on the same\n"
               "rows as after its training.\n",
    .examples = "autoresearch eval model.safetensors\n"
                "autoresearch eval model.safetensors --split heldout --eval-tokens 1000000 --json\n",
    .options = {options},
    .run = run,
};
