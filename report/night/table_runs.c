#include "report/night/table_runs.h"

#include <math.h>
#include <string.h>

// A column of cards' numbers names no kind of card.
static bool cards_differ(const char *a, const char *b)
{
    bool numbers = !a[strspn(a, "0123456789gpuGPUcda: ")] || !b[strspn(b, "0123456789gpuGPUcda: ")];
    return !numbers && strcasecmp(a, b) != 0;
}

// The notes of our manual runs give their protocol, of which the seed does not count.
static bool protocols_differ(const char *a, const char *b)
{
    const char *seed_a = strstr(a, ", seed "), *seed_b = strstr(b, ", seed ");
    if (!seed_a || !seed_b)
        return false;
    return seed_a - a != seed_b - b || strncmp(a, b, (size_t)(seed_a - a)) != 0 ||
           strcmp(strchrnul(seed_a + 1, ','), strchrnul(seed_b + 1, ',')) != 0;
}

bool table_row_belongs_to(const TableRow *line, const Night *night)
{
    if (strcmp(night->tag_name, line->tag) != 0 || night->manual != (line->ours && !*line->tag))
        return false;
    if (*line->dataset && strcmp(night->dataset, line->dataset) != 0)
        return false;
    const Row *scored = night->rows;
    while (scored < night->rows + night->row_count - 1 && isnan(scored->val_bpb))
        scored++;
    bool other_protocol = night->manual && protocols_differ(scored->notes, line->row.notes);
    return isnan(line->row.val_bpb) || !(cards_differ(night->card, line->card) || other_protocol);
}

bool table_row_begins_run(const TableRow *line)
{
    return line->after_header && (line->row.kind == ROW_BASELINE || strcasecmp(line->row.id, "baseline") == 0 ||
                                  strncasecmp(line->row.description, "baseline", strlen("baseline")) == 0);
}
