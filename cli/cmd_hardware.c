#include "base/json.h"
#include "cli/train_options.h"
#include "train/resolve.h"

#include <stdio.h>

static void print_reading(const Hardware *card)
{
    CardReading now;
    if (!hardware_read(&now, card))
        return;
    const struct {
        double value;
        const char *unit;
    } figures[] = {{now.memory_used_mb, " MB in use"},
                   {now.load_percent, "% load"},
                   {now.sm_clock_mhz, " MHz"},
                   {now.power_watts, " W"},
                   {now.temperature_celsius, " C"}};
    fputs("  now:", stdout);
    for (size_t i = 0; i < sizeof figures / sizeof *figures; i++)
        if (figures[i].value >= 0)
            printf("  %.0f%s", figures[i].value, figures[i].unit);
    printf("%s%s\n", now.throttle[0] ? "  held down by: " : "", now.throttle);
}

static void print_best(const Hardware *card)
{
    Settings values;
    Error why;
    if (best_auto_values(&values, card, &why) < 0) {
        printf("best:      cannot run here: %s\n", why.message);
        return;
    }
    fputs("best:     ", stdout);
    for (size_t i = 0; i < values.count; i++)
        printf(" %s=%s", values.items[i].name, values.items[i].value);
    putchar('\n');
    settings_free(&values);
}

static void add_best(cJSON *json, const Hardware *card)
{
    Settings values;
    cJSON *best = best_auto_values(&values, card, &(Error){0}) == 0 ? cJSON_AddObjectToObject(json, "best") : NULL;
    for (size_t i = 0; i < values.count; i++)
        cJSON_AddNumberToObject(best, values.items[i].name, values.items[i].number);
    settings_free(&values);
}

static void print_text(const Hardware *chosen, const Error *confinement)
{
    const TierDefaults *tier = tier_defaults(chosen->tier);
    printf("backend:   %s\nchip:      %s\ntier:      %s\nmemory:    %.1f GiB\n%-10s %d\n", chosen->backend,
           chosen->chip, tier->name, (double)chosen->memory_bytes / 0x1p30,
           chosen->tier == TIER_CPU ? "cores:" : "SMs:", chosen->processors);
    if (chosen->peak_flops > 0)
        printf("peak:      %s%.1f TFLOP/s of dense bf16, %.0f GB/s\n", chosen->peak_estimated ? "about " : "",
               chosen->peak_flops / 1e12, chosen->peak_bytes_per_second / 1e9);
    else
        puts("peak:      unknown, so no MFU is reported");
    printf("suggested: DEPTH=%d ASPECT_RATIO=%d HEAD_DIM=%d TOTAL_BATCH_SIZE=%d DEVICE_BATCH_SIZE=%d\n", tier->depth,
           tier->aspect_ratio, tier->head_dim, tier->tokens_per_step, tier->device_batch_rows);
    if (chosen->tier != TIER_CPU)
        print_best(chosen);
    printf("sandbox:   %s%s\n", confinement ? "none: " : confine_mechanism(), confinement ? confinement->message : "");
    Hardware card;
    for (int device = 0; hardware_find_card(&card, device, &(Error){0}) == 0; device++) {
        Buffer text = {0};
        hardware_describe(&text, &card);
        printf("card %d:    %s\n", device, text.data);
        buffer_free(&text);
        print_reading(&card);
    }
}

static void print_json(const Hardware *chosen, const Error *confinement)
{
    const TierDefaults *tier = tier_defaults(chosen->tier);
    cJSON *json = hardware_to_json(chosen), *suggested = cJSON_AddObjectToObject(json, "suggested");
    cJSON_AddNumberToObject(suggested, "DEPTH", tier->depth);
    cJSON_AddNumberToObject(suggested, "ASPECT_RATIO", tier->aspect_ratio);
    cJSON_AddNumberToObject(suggested, "HEAD_DIM", tier->head_dim);
    cJSON_AddNumberToObject(suggested, "TOTAL_BATCH_SIZE", tier->tokens_per_step);
    cJSON_AddNumberToObject(suggested, "DEVICE_BATCH_SIZE", tier->device_batch_rows);
    if (chosen->tier != TIER_CPU)
        add_best(json, chosen);
    cJSON_AddBoolToObject(json, "sandbox", !confinement);
    cJSON *cards = cJSON_AddArrayToObject(json, "cards");
    Hardware card;
    for (int device = 0; hardware_find_card(&card, device, &(Error){0}) == 0; device++) {
        cJSON *item = hardware_to_json(&card);
        CardReading now;
        if (hardware_read(&now, &card))
            cJSON_AddItemToObject(item, "now", card_reading_to_json(&now));
        cJSON_AddItemToArray(cards, item);
    }
    json_print(json);
    cJSON_Delete(json);
}

static int run(const Args *args, Error *err)
{
    Hardware chosen;
    if (hardware_from_args(&chosen, args, 0, err) < 0)
        return -1;
    Error why;
    (args_has(args, "json") ? print_json : print_text)(&chosen, confine_probe(&why) < 0 ? &why : NULL);
    return 0;
}

static const Option options[] = {
    BACKEND_OPTION,
    {"json", OPTION_FLAG, NULL, "print it as JSON", 0, 0},
    {0},
};

const Command cmd_hardware = {
    .name = "hardware",
    .summary = "show what this machine trains on, and the settings that suit it",
    .operands = "",
    .details =
        "The suggested settings are what AUTO stands for in the basic model, and those after `best` in that preset.\n"
        "It takes no memory on a card, so it can run beside a training.\n",
    .examples = "autoresearch hardware\n"
                "autoresearch hardware --backend cuda   # fails, saying why, if no card can be used\n",
    .options = {options},
    .run = run,
};
