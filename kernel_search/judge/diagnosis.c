#include "kernel_search/judge/diagnosis.h"

#include "base/file.h"
#include "base/memory.h"
#include "kernel_search/judge/schedule.h"

#include <stdlib.h>

enum { TOOL_SECONDS = 30, MAX_LOG_BYTES = 16 << 20 };

// Without the rules of tables, the tools' prefixes and runs of spaces, which would only cost tokens.
static void condense(Buffer *out, char *log)
{
    for (char *line; (line = strsep(&log, "\n"));) {
        line += strspn(line, "= ");
        if (!line[strspn(line, "- ")] || strstr(line, "PROF==") || strstr(line, "Host Frame"))
            continue;
        for (; *line; line++)
            if (line[0] != ' ' || line[1] != ' ')
                buffer_putc(out, *line);
        buffer_putc(out, '\n');
    }
}

static void run_tool(Buffer *out, Words *tool, Implementation *who, const Task *task, const Testbed *testbed)
{
    Testbed patient = *testbed;
    Schedule schedule = {0};
    Buffer log = {0};
    Error ignored;
    char *dir = NULL, *program = program_find(tool->items[0]);
    Implementation copy = {.source = who->source, .cubin_path = who->cubin_path, .cubin = who->cubin};
    patient.timeout_seconds = TOOL_SECONDS;
    if (program && dir_make_temporary(&dir, &ignored) == 0 && schedule_add_entry(&schedule, &copy, task, testbed)) {
        words_add(tool, "--log-file");
        words_addf(tool, "%s/log", dir);
        schedule_add_turn(&schedule, (WorkerCall){0}, (ScheduledCall){.who = &copy});
        if (schedule_run(&schedule, tool, &patient, &ignored) == 0 &&
            file_read(&log, tool->items[tool->count - 1], MAX_LOG_BYTES, &ignored) == 0)
            condense(out, log.data);
    }
    if (dir)
        path_remove(dir, &ignored);
    schedule_free(&schedule);
    buffer_free(&log);
    free(program);
    free(dir);
}

void implementation_diagnose(Implementation *who, const Task *task, const Testbed *testbed)
{
    Words tool = {0};
    if (who->verdict == KERNEL_CORRECT) {
        static const char *const words[] = {"ncu", "--section=SpeedOfLight", "--section=Occupancy",
                                            "--clock-control=none", // the card's clocks are not ours to set
                                            "--kernel-name=regex:^(?!harness_)"};
        for (size_t i = 0; i < COUNT_OF(words); i++)
            words_add(&tool, words[i]);
        run_tool(&who->profile, &tool, who, task, testbed);
    } else if (who->failed_at.tensor_count && (who->verdict == KERNEL_FAULT || who->verdict == KERNEL_WRONG)) {
        words_add(&tool, "compute-sanitizer");
        words_add(&tool, "--tool");
        words_add(&tool, who->verdict == KERNEL_FAULT ? "memcheck" : "racecheck");
        words_add(&tool, "--print-limit");
        words_add(&tool, "3");
        run_tool(&who->sanitizer_log, &tool, who, &who->failed_at, testbed);
    }
    words_free(&tool);
}
