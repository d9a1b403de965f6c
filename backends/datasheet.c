#include "backends/datasheet.h"

#include "base/memory.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

const TierDefaults *tier_defaults(Tier tier)
{
    static const TierDefaults tiers[] = {
        // name, depth, aspect ratio, head size, rows a micro-batch, tokens a step, width
        [TIER_CPU] = {"cpu", 2, 32, 64, 8, 1024, 128},
        [TIER_CONSUMER] = {"consumer", 8, 64, 128, 16, 32768, 384},
        [TIER_PROFESSIONAL] = {"professional", 10, 64, 128, 32, 65536, 512},
        [TIER_DATACENTER] = {"datacenter", 12, 64, 128, 128, 131072, 640},
    };
    return &tiers[tier];
}

// Dense bf16 TFLOP/s with fp32 sums. NVIDIA's headline figures assume sparsity (twice this), or FP8 and sparsity (four
// times, on the RTX Ada sheets). A GeForce 40 card does 512 FLOP an SM a clock, at its boost clock.
// The first match wins, so longer names come first.
static const struct {
    const char *words;
    double teraflops;
} cards[] = {
    {"GB200", 2500},
    {"B200", 2250},
    {"GH200", 989.5},
    {"H200 NVL", 835.5},
    {"H200", 989.5},
    {"H100 NVL", 835.5},
    {"H100 PCIe", 756},
    {"H100", 989.5},
    {"H20", 148},
    {"A100", 312},
    {"L40S", 362.05},
    {"L40", 181.05},
    {"L4", 121},
    {"A40", 149.7},
    {"A30", 165},
    {"A10", 125},
    {"RTX 6000 Ada", 364.25},
    {"RTX 4000 Ada", 106.9},
    {"RTX 5090", 209.5},
    {"RTX 4090", 165.2},
    {"RTX 4080 SUPER", 104.4},
    {"RTX 4080", 97.5},
    {"RTX 4070 Ti SUPER", 88.2},
    {"RTX 4070 Ti", 80.2},
    {"RTX 4070 SUPER", 71.0},
    {"RTX 4070", 58.3},
    {"RTX 4060 Ti", 44.1},
    {"RTX 4060", 30.2},
    {"RTX 3090 Ti", 80},
    {"RTX 3090", 71},
};

// Whole words only: an A1000 is no A100.
static bool names(const char *chip, const char *words)
{
    for (const char *at = chip; (at = strcasestr(at, words)); at++)
        if ((at == chip || !isalnum((unsigned char)at[-1])) && !isalnum((unsigned char)at[strlen(words)]))
            return true;
    return false;
}

// Dense bf16 FLOP of one SM in a clock. GeForce cards sum in fp32 at half that rate.
static double flop_a_clock(const Hardware *card)
{
    // Each holds up to the next.
    static const struct {
        int capability, flop;
    } kinds[] = {{80, 2048}, {86, 1024}, {87, 2048}, {89, 1024}, {90, 4096}, {100, 8192}, {120, 1024}};
    double flop = 0;
    for (size_t i = 0; i < COUNT_OF(kinds) && kinds[i].capability <= card->capability; i++)
        flop = kinds[i].flop;
    return names(card->chip, "GeForce") ? flop / 2 : flop;
}

// The best size of model grows with the root of the compute, so each tier's suits about a third of the speed of the one
// above, counting from an H100's. The bounds lie half way.
static Tier tier_by_speed(const Hardware *card)
{
    const double flop_a_byte = 300; // an H100's: with slower memory than that, a card waits for it
    double speed = card->peak_flops;
    if (card->peak_bytes_per_second > 0)
        speed = fmin(speed, flop_a_byte * card->peak_bytes_per_second);
    return speed >= 550e12 ? TIER_DATACENTER : speed >= 160e12 ? TIER_PROFESSIONAL : TIER_CONSUMER;
}

void datasheet_fill(Hardware *card)
{
    // These share a name with a card, and not its speed.
    bool is_cut_down = names(card->chip, "Laptop") || names(card->chip, "MIG") || names(card->chip, "D");
    size_t i = 0;
    while (i < COUNT_OF(cards) && (is_cut_down || !names(card->chip, cards[i].words)))
        i++;
    card->peak_estimated = i == COUNT_OF(cards);
    card->peak_flops =
        card->peak_estimated ? card->processors * flop_a_clock(card) * card->clock_hertz : cards[i].teraflops * 1e12;
    card->tier = tier_by_speed(card);
}
