// A results file, from its bytes to the status text and the charts.
#include "tests/fuzz/fuzz.h"

#include "base/memory.h"
#include "report/html/figures.h"
#include "report/night/influence.h"
#include "report/night/table_reader.h"
#include "report/status.h"

#include <stdlib.h>
#include <string.h>

static void show(Night *night)
{
    Buffer out = {0};
    Influences influences = influences_of(night);
    status_append(&out, &(Nights){.items = night, .count = 1}, (TextStyle){.columns = 60});
    figure_progress(&out, night, 350);
    figure_memory(&out, night, 350);
    figure_settings(&out, &influences, 350);
    assert(!strchr(out.data, '\033'));
    influences_free(&influences);
    buffer_free(&out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Table table;
    Error err;
    if (table_parse(&table, data, size, &err) == 0) {
        Night night = {
            .name = "", .dataset = "", .tag_name = "", .card = "", .model = "", .path = "", .judged = table.ours};
        night.rows = xcalloc(table.count + 1, sizeof *night.rows);
        for (size_t i = 0; i < table.count; i++)
            night.rows[night.row_count++] = table.rows[i].row;
        night_summarise(&night);
        assert(!night.best == !night.baseline);
        show(&night);
        free(night.rows);
    }
    table_free(&table);
    return 0;
}
