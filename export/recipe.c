#include "export/recipe.h"

#include "base/memory.h"
#include "export/module.h"
#include "export/recipe_rules.h"
#include "plan/formula.h"
#include "plan/group.h"

#include <stdlib.h>
#include <string.h>

#define TEXT(...) python_format(py, __VA_ARGS__)

extern const char recipe_parts_library[], recipe_loop_library[]; // export/python/

enum { LINE_BYTES = 110 };

static const char imports[] =
    "import bisect\nimport dataclasses\nimport functools\nimport gc\nimport math\nimport os\nimport sys\nimport time\n"
    "from collections.abc import Callable, Iterator, Sequence\nfrom typing import Any\n\n"
    "os.environ.setdefault(\"PYTORCH_ALLOC_CONF\", \"expandable_segments:True\")  # before torch reads it\n\n"
    "import prepare\nimport torch\nimport torch.nn.functional as F\nfrom torch import Tensor, nn\n";
static const char globals[] =
    "bisect dataclasses gc os sys time Iterator Sequence Any prepare Network STEPS COMPILE FLASH "
    "DEVICE_BATCH_SIZE TABLE_SCALE SEED DEVICE SCHEDULES GROUPS PHASES AVERAGE DEPTH";

bool recipe_drops_fp8(const Plan *plan)
{
    bool fp8 = false;
    for (int phase = 0; phase <= plan->earlier_count; phase++)
        fp8 |= plan_phase(plan, phase)->fp8 != 0;
    return fp8;
}

static void write_setting(Buffer *out, const char *type, const char *name, int value, const char *comment)
{
    buffer_printf(out, "%s = %s(os.environ.get(\"%s\", %d))  # %s\n", name, type, name, value, comment);
}

static void write_opening(Buffer *out, const Plan *plan)
{
    buffer_printf(
        out,
        "\"\"\"A recipe for karpathy/autoresearch: put it in the place of its train.py, and `uv run train.py`.\n\n"
        "`autoresearch export --recipe` made it from the plan %.12s.%s\n"
        "What is particular to it stands under \"The model\" and \"The optimisers\".\n\"\"\"\n\n%s",
        plan->hash.hex, recipe_drops_fp8(plan) ? " What that trains in FP8, this trains in bf16." : "", imports);
    buffer_puts(out,
                "\n# ---- Settings. The environment can change them, as in `STEPS=500 COMPILE=0 uv run train.py`.\n\n");
    write_setting(out, "int", "STEPS", 0, "0 trains for prepare.py's TIME_BUDGET");
    write_setting(out, "int", "DEVICE_BATCH_SIZE", plan_most_rows(plan), "changes memory, not the result");
    write_setting(out, "float", "TABLE_SCALE", 1, "multiplies the rows of each n-gram table");
    write_setting(out, "int", "SEED", 42, "of the initial weights");
    write_setting(out, "int", "COMPILE", 1, "0 does without torch.compile");
    write_setting(out, "int", "FLASH", 1, "0 does without FlashAttention-3");
    buffer_puts(out, "\nDEVICE = torch.device(\"cuda\" if torch.cuda.is_available() else \"cpu\")\n");
    module_write_sizes(out, plan);
}

static void write_heading(Buffer *out, const char *title)
{
    buffer_printf(out, "\n\n# ---- %s\n", title);
}

// A model's name, as a string that can hold nothing but letters, digits and '_'.
static const char *quoted(Python *py, const char *name)
{
    Python scratch = {0};
    const char *text = TEXT("\"%s\"", python_name(&scratch, name));
    python_free(&scratch);
    return text;
}

static void write_schedule(Python *py, const PlanSchedule *schedule, int id)
{
    const char *line = TEXT("Schedule(\"%s\", [", schedule->axis == AXIS_STEP ? "step" : "time");
    for (int i = 0; i < schedule->count; i++) {
        const char *point = TEXT("(%s, %s)%s", python_number(py, schedule->at[i]),
                                 python_number(py, schedule->values[i]), i + 1 < schedule->count ? "," : "");
        if (strlen(line) + strlen(point) > LINE_BYTES) {
            python_line(py, "    %s", line);
            line = "   ";
        }
        line = TEXT("%s%s%s", line, i ? " " : "", point);
    }
    python_line(py, "    %s]),  # %d", line, id);
}

static void write_schedules(Python *py, const Plan *plan)
{
    python_line(py, "\n\nSCHEDULES = [");
    write_schedule(py, &(PlanSchedule){.count = 1, .values = {1}}, 0);
    for (int id = 1; id <= plan->schedule_count; id++)
        write_schedule(py, &plan->schedules[id], id);
    python_line(py, "]");
}

static void write_weight(Python *py, const Plan *plan, const ModuleParam *params, int id)
{
    static const char *const inits[] = {
        [PARAM_CONSTANT] = "constant", [PARAM_NORMAL] = "normal", [PARAM_UNIFORM] = "uniform"};
    const PlanParam *param = &plan->params[id];
    const char *phases = "";
    bool rests = false;
    for (int phase = 0; phase <= plan->earlier_count; phase++) {
        bool used = plan_phase(plan, phase)->params[id].first_node;
        phases = used ? TEXT("%s%s%d", phases, *phases ? ", " : "", phase) : phases;
        rests |= !used;
    }
    python_line(py, "    Weight(\"%s\", \"%s\", %s%s%s%s),", params[id].path, inits[param->init],
                python_number(py, param->init_value), param->ngram ? ", hashed=True" : "",
                rests ? TEXT(", phases=[%s]", phases) : "",
                param->copy_of ? TEXT(", copy_of=\"%s\"", params[param->copy_of].path) : "");
}

static void write_states(Python *py, const PlanGroup *group)
{
    static const char *const spans[] = {"tensor", "row", "column", "weight", "line", "rows_by_rows", "cols_by_cols"};
    const char *states = "", *identities = "";
    int names_before = py->name_count;
    for (int i = 0; i < recipe_state_count(group); i++) {
        const char *name = python_name(py, group->states[i].name);
        states = TEXT("%s%s\"%s\": \"%s\"", states, i ? ", " : "", name, spans[group->states[i].span]);
        if (group->states[i].identity)
            identities = TEXT("%s%s\"%s\"", identities, *identities ? ", " : "", name);
    }
    python_line(py, "states={%s},", states);
    if (*identities)
        python_line(py, "identity=[%s],", identities);
    py->name_count = names_before;
}

static void write_operands(Python *py, const PlanFormula *rule)
{
    const char *line = "operands={";
    int names_before = py->name_count;
    for (int i = 0; i < rule->operand_count; i++) {
        const PlanOperand *operand = &rule->operands[i];
        const char *value =
            operand->schedule ? TEXT("SCHEDULES[%d]", operand->schedule) : python_number(py, operand->number);
        const char *item =
            TEXT("\"%s\": %s%s", python_name(py, operand->name), value, i + 1 < rule->operand_count ? "," : "");
        if (strlen(line) + strlen(item) > LINE_BYTES) {
            python_line(py, "%s", line);
            line = "   ";
        }
        line = TEXT("%s%s%s", line, i ? " " : "", item);
    }
    python_line(py, "%s},", line);
    py->name_count = names_before;
}

// For parameter `first`, and the later ones of its group that have its function.
static void write_group(Python *py, const Plan *plan, const ModuleParam *params, const char **functions, int first)
{
    const PlanGroup *group = &plan->groups[plan->params[first].group];
    const char *function = functions[first];
    python_line(py, "    Group(");
    py->indent += 2;
    python_line(py, "%s, %s, lr=%s, lr_schedule=SCHEDULES[%d],%s%s", quoted(py, group->name), function,
                python_number(py, group->lr), group->lr_schedule,
                group->every > 1 ? TEXT(" every=%d,", group->every) : "",
                group->block_rows ? TEXT(" block_rows=%d,", group->block_rows) : "");
    write_states(py, group);
    write_operands(py, group->rule);
    python_line(py, "weights=[");
    for (int id = first; id <= plan->param_count; id++) {
        if (plan->params[id].group != plan->params[first].group || functions[id] != function)
            continue;
        write_weight(py, plan, params, id);
        functions[id] = NULL;
    }
    python_line(py, "],");
    py->indent -= 2;
    python_line(py, "    ),");
}

static void write_phases(Python *py, const Plan *plan)
{
    python_line(py, "\nPHASES = [");
    for (int i = 0; i <= plan->earlier_count; i++) {
        const Plan *phase = plan_phase(plan, i);
        python_line(py, "    Phase(\"%s\", start=%s, tokens_per_step=%d, row_length=%d, flops_per_token=%.0f%s%s%s),",
                    phase == plan ? "forward" : TEXT("phase%d", i), python_number(py, plan_phase_start(plan, i)),
                    phase->tokens_per_step, phase->seq, plan_flops_per_token(phase),
                    phase->batch_schedule ? TEXT(", batch_schedule=SCHEDULES[%d]", phase->batch_schedule) : "",
                    phase->clip > 0 ? TEXT(", clip=%s", python_number(py, phase->clip)) : "",
                    phase->clip_schedule ? TEXT(", clip_schedule=SCHEDULES[%d]", phase->clip_schedule) : "");
    }
    python_line(py, "]");
    python_line(py, "AVERAGE = %s  # how much of itself the scored average of the weights keeps at each step",
                plan->average_schedule ? TEXT("SCHEDULES[%d]", plan->average_schedule) : "None");
    python_line(py, "DEPTH = %d  # only reported", plan->depth);
}

static int write_optimisers(Python *py, const Plan *plan, const ModuleParam *params, Error *err)
{
    const char **functions = xcalloc((size_t)plan->param_count + 1, sizeof *functions);
    int status = recipe_write_rules(functions, py, plan, err);
    write_schedules(py, plan);
    python_line(py, "\nGROUPS = [");
    for (int group = 1; group <= plan->group_count && status == 0; group++)
        for (int id = 1; id <= plan->param_count; id++)
            if (plan->params[id].group == group && functions[id])
                write_group(py, plan, params, functions, id);
    python_line(py, "]");
    write_phases(py, plan);
    free(functions);
    return status;
}

static void write_ending(Buffer *out)
{
    const char *attention =
        strstr(out->data, "y = attention(")
            ? "    if FLASH and DEVICE.type == \"cuda\":\n        attend = with_flash_attention(attend)\n"
            : "";
    char *start = xformat("\n\nif __name__ == \"__main__\":\n%s    main()\n", attention);
    write_heading(out, "Training, which is the same in every recipe");
    python_append_needed(out, recipe_loop_library, start);
    buffer_puts(out, start);
    free(start);
}

int recipe_write(Buffer *out, const Plan *plan, Error *err)
{
    Python py = {0};
    python_reserve(&py, globals);
    python_reserve_library(&py, recipe_parts_library);
    python_reserve_library(&py, recipe_loop_library);
    bool *is_narrow = xcalloc((size_t)plan->param_count + 1, sizeof *is_narrow);
    for (int id = 1; id <= plan->param_count; id++)
        is_narrow[id] = plan->params[id].by.bf16;
    write_heading(&py.text, "The model");
    ModuleParam *params = module_write(&py, plan, (ModuleOptions){.trains = true, .is_narrow = is_narrow});
    write_heading(&py.text, "The optimisers");
    python_reserve_library(&py, module_library);
    int status = write_optimisers(&py, plan, params, err);
    write_ending(&py.text);

    write_opening(out, plan);
    write_heading(out, "Building blocks");
    python_append_needed(out, module_library, py.text.data);
    python_append_needed(out, recipe_parts_library, py.text.data);
    buffer_append(out, py.text.data, py.text.size);
    free(params);
    free(is_narrow);
    python_free(&py);
    return status;
}
