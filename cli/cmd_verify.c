#include "base/json.h"
#include "cli/train_options.h"
#include "train/verify.h"

#include <stdio.h>

static bool passes(const Check *check)
{
    return check->error <= check->bound;
}

static void print_json(const Check *checks, const Hardware *hardware, bool passed)
{
    cJSON *json = cJSON_CreateObject();
    cJSON_AddBoolToObject(json, "passed", passed);
    cJSON_AddStringToObject(json, "backend", hardware->backend);
    cJSON_AddStringToObject(json, "chip", hardware->chip);
    for (const Check *check = checks; check < checks + CHECK_COUNT; check++) {
        cJSON *item = cJSON_AddObjectToObject(json, check->name);
        cJSON_AddBoolToObject(item, "passed", passes(check));
        cJSON_AddNumberToObject(item, "error", check->error);
        cJSON_AddNumberToObject(item, "bound", check->bound);
        cJSON_AddStringToObject(item, "tensor", check->worst);
    }
    json_print(json);
    cJSON_Delete(json);
}

static void print_table(const Check *checks, const Hardware *hardware, bool passed)
{
    printf("%-11s %9s %9s  %-6s %s\n", "check", "error", "bound", "result", "worst tensor");
    for (const Check *check = checks; check < checks + CHECK_COUNT; check++)
        printf("%-11s %9.2e %9.2e  %-6s %s\n", check->name, check->error, check->bound, passes(check) ? "ok" : "FAIL",
               check->worst);
    printf("%s on %s (%s)\n", passed ? "PASS" : "FAIL", hardware->backend, hardware->chip);
}

static int run(const Args *args, Error *err)
{
    Hardware hardware;
    Check checks[CHECK_COUNT];
    if (hardware_from_args(&hardware, args, 0, err) < 0 || verify_case(checks, args->operands[0], &hardware, err) < 0)
        return -1;
    const Check *failed = NULL;
    for (int i = CHECK_COUNT - 1; i >= 0; i--)
        if (!passes(&checks[i]))
            failed = &checks[i];
    (args_has(args, "json") ? print_json : print_table)(checks, &hardware, !failed);
    if (failed)
        return fail(err, "%s: %s is off by %.3g of its size, and the bound is %g", args->operands[0], failed->worst,
                    failed->error, failed->bound);
    return 0;
}

static const Option options[] = {
    BACKEND_OPTION,
    {"json", OPTION_FLAG, NULL, "print the result as JSON", 0, 0},
    {0},
};

const Command cmd_verify = {
    .name = "verify",
    .summary = "check losses, gradients and updates against a file of expected values",
    .operands = "CASE.safetensors",
    .min_operands = 1,
    .max_operands = 1,
    .details = "Runs the built-in model on the case's weights and tokens. Each error is |got - want| / |want| of the\n"
               "worst tensor. The bounds are those of fp32 on the CPU, and of bf16 on a card.\n",
    .examples = "autoresearch verify tests/train/case.safetensors   # on this machine's card, or its CPU\n"
                "autoresearch verify case.safetensors --backend cpu --json\n",
    .options = {options},
    .run = run,
};
