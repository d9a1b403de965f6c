// Chooses the moves of a trial. Most trials test a few moves from which the model expects to learn of a gain. Once the
// moves that it believes in add up to more than the noise, a trial makes them together.
#include "agent/tune/tuner.h"

#include "agent/tune/space.h"
#include "base/memory.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_TESTED = 3, MOST_GATHERED = 6, DRAWS = 30 };
static const double CAUTION = 0.3;      // deviations by which a move must be a gain to be believed in
static const double OVER_REFUSED = 0.5; // noises by which a gain must exceed one that the judge has turned down
static const double WHIM = 0.25;        // the spread of the random factor on a move's merit
static const double FAVOUR = 3;         // the factor on a favourite's
static const double LEAST_SHARE = 0.1;  // of the first test's promise, that another must have to join it

typedef struct {
    Move move;
    double mean, deviation; // of the loss that it adds
    double merit;           // for the trial that is being chosen; at most 0 for a move that it cannot take
} Option;

typedef struct {
    Space space;
    Effects effects;
    Option *options; // those of an axis are together
    size_t count;
} Search;

typedef struct {
    Move moves[MOST_GATHERED];
    size_t count;
    double mean;
} Choice;

// ---- The moves within reach ----

static Option add_option(Search *search, Move move)
{
    const Setting *setting = &search->space.settings.items[move.axis];
    char value[SETTING_TEXT_BYTES];
    space_value(value, setting, move.to);
    Option option = {.move = {move.axis, space_position(setting, value)}};
    if (!(fabs(option.move.to) > 0.05))
        return option;
    option.mean = effects_mean(&search->effects, option.move);
    option.deviation = sqrt(fmax(effects_covariance(&search->effects, option.move, option.move), 1e-18));
    search->options = array_grow(search->options, search->count, sizeof option);
    return search->options[search->count++] = option;
}

static bool is_believed(const Option *option)
{
    return option->mean + CAUTION * option->deviation < 0;
}

// A step either way, and further in a direction that pays.
static void add_options(Search *search, size_t d)
{
    const Axis *axis = &search->space.survey.axes[d];
    if (axis->kind == AXIS_UNORDERED) {
        for (int level = (int)axis->low; level <= (int)axis->high; level++)
            add_option(search, (Move){d, level});
        return;
    }
    for (int side = -1; side <= 1; side += 2) {
        Option step = add_option(search, (Move){d, side});
        if (axis->kind == AXIS_SMOOTH)
            add_option(search, (Move){d, 0.5 * side});
        if (is_believed(&step) && !setting_is_size(search->space.settings.items[d].name))
            add_option(search, (Move){d, (axis->kind == AXIS_SMOOTH ? 1.5 : 2) * side});
    }
}

// Release *search with search_free, also on failure.
static int search_open(Search *search, const Situation *situation, Error *err)
{
    *search = (Search){0};
    if (space_build(&search->space, situation, err) < 0)
        return -1;
    search->effects = effects_fit(&search->space.survey);
    for (size_t d = 0; d < search->space.survey.axis_count; d++)
        add_options(search, d);
    return 0;
}

static void search_free(Search *search)
{
    free(search->options);
    effects_free(&search->effects);
    space_free(&search->space);
}

// ---- Choosing among them ----

// Takes the option of most merit, and rules out those that cannot go with it: a trial changes at most one size.
static const Option *take_best(Choice *choice, Search *search)
{
    const Option *best = NULL;
    for (const Option *option = search->options; option < search->options + search->count; option++)
        if (option->merit > (best ? best->merit : 0))
            best = option;
    if (!best)
        return NULL;
    choice->moves[choice->count++] = best->move;
    choice->mean += best->mean;
    const Setting *settings = search->space.settings.items;
    bool resizes = setting_is_size(settings[best->move.axis].name);
    for (Option *option = search->options; option < search->options + search->count; option++)
        if (option->move.axis == best->move.axis || (resizes && setting_is_size(settings[option->move.axis].name)))
            option->merit = 0;
    return best;
}

// A move that is training now need not be tested twice.
static bool is_in_flight(Move move, const Search *search, const Situation *situation)
{
    const Setting *setting = &search->space.settings.items[move.axis];
    for (const Proposal *other = situation->in_flight; other < situation->in_flight + situation->in_flight_count;
         other++)
        for (size_t i = 0; i < other->change_count; i++)
            if (strcmp(other->changes[i].name, setting->name) == 0 &&
                space_position(setting, other->changes[i].value) * move.to > 0)
                return true;
    return false;
}

static Choice gather(Search *search, const Situation *situation)
{
    Choice choice = {0};
    for (Option *option = search->options; option < search->options + search->count; option++)
        option->merit = is_in_flight(option->move, search, situation) ? 0 : -option->mean - CAUTION * option->deviation;
    while (choice.count < MOST_GATHERED && take_best(&choice, search))
        continue;
    return choice;
}

// The judge must be able to tell the gain from noise, and from what it has turned down on this best already.
static bool is_worth_judging(const Choice *choice, const Search *search, const History *history)
{
    double score = history->trials[history->best].val_bpb, refused = 0;
    for (size_t i = history->best + 1; i < history->count; i++)
        if (!history->trials[i].edits_code)
            refused = fmax(refused, -history->trials[i].margin / score);
    double noise = fmax(search->space.survey.noise, search->effects.jitter);
    return -choice->mean > fmax(noise, refused + OVER_REFUSED * noise);
}

// What gained most in the public logs gets the first look: a smaller batch, and n-gram tables where there are none.
static bool is_untried_favourite(Move move, const Space *space)
{
    const Setting *setting = &space->settings.items[move.axis];
    bool favourite = strcmp(setting->name, "TOTAL_BATCH_SIZE") == 0
                         ? move.to < 0
                         : text_ends_with(setting->name, "GRAM_ROWS") && setting->number == 0;
    for (size_t i = 0; i < space->survey.count && favourite; i++)
        favourite = space->survey.seen[i].at[move.axis] == 0;
    return favourite;
}

static double expected_improvement(double gain, double deviation)
{
    double z = gain / deviation;
    return gain * erfc(-z / M_SQRT2) / 2 + deviation * exp(-z * z / 2) / sqrt(2 * M_PI);
}

static Choice choose_tests(Search *search, const Situation *situation, double whim, Random *random)
{
    Option *end = search->options + search->count;
    for (Option *option = search->options; option < end; option++) {
        double known = 0; // the best that its axis offers as it is
        for (const Option *other = search->options; other < end; other++)
            if (other->move.axis == option->move.axis)
                known = fmin(known, other->mean + other->deviation);
        option->merit =
            expected_improvement(known - option->mean, option->deviation) * exp(whim * random_normal(random));
        option->merit = fmax(option->merit, 1e-18) * (is_in_flight(option->move, search, situation) ? 0.01 : 1);
        option->merit *= is_untried_favourite(option->move, &search->space) ? FAVOUR : 1;
    }
    Choice choice = {0};
    double least = 0;
    for (const Option *taken; choice.count < MOST_TESTED && (taken = take_best(&choice, search));) {
        // Moves that the trials so far cannot tell apart go into different trials.
        for (Option *option = search->options; option < end; option++) {
            double covariance = option->merit > 0 ? effects_covariance(&search->effects, taken->move, option->move) : 0;
            option->merit *= 1 - fmin(fabs(covariance) / (taken->deviation * option->deviation), 1);
        }
        least = fmax(least, LEAST_SHARE * expected_improvement(-taken->mean, taken->deviation));
        for (Option *option = search->options; option < end; option++)
            option->merit *= option->merit >= least;
    }
    return choice;
}

// For when the best's neighbourhood has been tried: anywhere in the ranges.
static Choice choose_at_random(const Survey *survey, Random *random)
{
    Choice choice = {0};
    size_t first = random_below(random, survey->axis_count), count = 1 + random_below(random, MOST_TESTED);
    for (size_t d = first; choice.count < count && choice.count < survey->axis_count;
         d = (d + 1) % survey->axis_count) {
        const Axis *axis = &survey->axes[d];
        double span = axis->high - axis->low, draw = random_uniform(random);
        choice.moves[choice.count++] =
            (Move){d, axis->low + (axis->kind == AXIS_SMOOTH ? draw * span : floor(draw * (span + 1)))};
    }
    return choice;
}

static bool was_tried(const Choice *choice, const Survey *survey)
{
    for (const Observation *seen = survey->seen; seen < survey->seen + survey->count; seen++) {
        bool same = seen->era == 0;
        for (size_t d = 0; d < survey->axis_count && same; d++) {
            double to = 0;
            for (size_t i = 0; i < choice->count; i++)
                to = choice->moves[i].axis == d ? choice->moves[i].to : to;
            same = fabs(seen->at[d] - to) < 0.02;
        }
        if (same)
            return true;
    }
    return false;
}

// ---- Proposals ----

static Proposal write_proposal(const Choice *choice, const Space *space, const char *hypothesis)
{
    Proposal changes = {0};
    for (size_t i = 0; i < choice->count; i++) {
        const Setting *setting = &space->settings.items[choice->moves[i].axis];
        char value[SETTING_TEXT_BYTES];
        space_value(value, setting, choice->moves[i].to);
        if (strcmp(value, setting->value) != 0)
            proposal_add_change(&changes, setting->name, value);
    }
    Buffer description = {0};
    proposal_append_changes(&description, &changes);
    Proposal proposal = proposal_make(buffer_text(&description), hypothesis);
    proposal_add_all(&proposal, &changes);
    proposal_free(&changes);
    buffer_free(&description);
    return proposal;
}

static Proposal suggest(Search *search, const Situation *situation, int refusals, Random *random)
{
    const History *history = situation->history;
    const Survey *survey = &search->space.survey;
    Choice choice = gather(search, situation);
    if (refusals == 0 && is_worth_judging(&choice, search, history) && !was_tried(&choice, survey)) {
        char *hypothesis = xformat("the trials so far put these changes at a gain of %.2g together",
                                   -choice.mean * history->trials[history->best].val_bpb);
        Proposal proposal = write_proposal(&choice, &search->space, hypothesis);
        free(hypothesis);
        return proposal;
    }
    // Each choice that was refused or tried before makes the next one freer.
    for (int draw = refusals; draw < refusals + DRAWS; draw++) {
        choice = draw < DRAWS / 3 ? choose_tests(search, situation, WHIM * (1 + draw), random)
                                  : choose_at_random(survey, random);
        if (!was_tried(&choice, survey))
            break;
    }
    return write_proposal(&choice, &search->space, "a test of the changes that are likeliest to gain");
}

int tuner_suggest(Proposal *out, const Situation *situation, int refusals, Random *random, Error *err)
{
    Search search;
    int status = search_open(&search, situation, err);
    if (status == 0)
        *out = suggest(&search, situation, refusals, random);
    search_free(&search);
    return status;
}

// Appends the moves that are gains (sign -1) or losses (sign 1) by more than their deviation, the largest first.
static void describe_moves(Buffer *out, Search *search, int sign, double score)
{
    for (Option *option = search->options; option < search->options + search->count; option++)
        option->merit = sign * option->mean - option->deviation;
    Choice choice = {0};
    for (const Option *option; choice.count < MOST_GATHERED && (option = take_best(&choice, search));) {
        const Setting *setting = &search->space.settings.items[option->move.axis];
        char value[SETTING_TEXT_BYTES];
        space_value(value, setting, option->move.to);
        buffer_printf(out, " %s=%s %+.2g (sd %.1g);", setting->name, value, option->mean * score,
                      option->deviation * score);
    }
    buffer_puts(out, choice.count ? "\n" : " none yet.\n");
}

void tuner_describe(Buffer *out, const History *history)
{
    Search search;
    Error err;
    if (search_open(&search, &(Situation){.history = history}, &err) < 0) {
        buffer_printf(out, "It is idle: %s.\n", err.message);
    } else {
        const Trial *best = &history->trials[history->best];
        buffer_printf(out, "It models the %zu settings with a range from %zu trials, and searches near exp%d.\n",
                      search.space.settings.count, search.space.survey.count, best->number);
        buffer_puts(out, "Likely gains in val_bpb:");
        describe_moves(out, &search, -1, best->val_bpb);
        buffer_puts(out, "Likely losses:");
        describe_moves(out, &search, 1, best->val_bpb);
    }
    search_free(&search);
}
