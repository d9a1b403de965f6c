// An experiment's source: the texts of train/config.h and train/model.c, and the settings in the first.
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>

#define SOURCE_CONFIG_PATH "train/config.h"
#define SOURCE_MODEL_PATH "train/model.c"
#define PRESET_NAMES "best|basic|original|tuned|autotrust|hyra"
enum { SOURCE_MAX_BYTES = 256 * 1024 }; // of each file

// Owns both texts, which come from malloc. Release with source_free; {0} is fine.
typedef struct {
    char *config, *model;
} Source;

extern const char *const dsl_files[][2]; // the name and the text of each file in plan/dsl/, then NULLs
// ops.h with its parts in place, less their definitions: all that model.c can say. The caller frees it.
char *source_reference(void);

Source source_builtin(void);
Source source_copy(const Source *source);
// The lab that the current folder belongs to: the nearest one at or above it that holds either file, looking no higher
// than the top of a git repository. NULL if there is none. The caller frees it.
char *source_lab_root(void);
// Reads both files of the lab that `dir` belongs to. Outside a lab it gives the built-in source.
int source_load(Source *out, const char *dir, Error *err);
// Turns a file as it was saved into UTF-8 with LF line ends, which the caller frees.
int source_decode(char **out, const void *bytes, size_t size, Error *err);
void source_free(Source *source);
// True if the two differ in nothing but the values of settings, so that trust in one carries over to the other.
bool source_same_code(const Source *a, const Source *b);

enum { SETTING_TEXT_BYTES = 64, SETTING_MAX_CHOICES = 16 };

typedef enum { VALUE_NUMBER, VALUE_STRING, VALUE_AUTO } ValueKind;
typedef enum { RANGE_NONE, RANGE_REAL, RANGE_WHOLE, RANGE_CHOICES } RangeKind;

// One line `#define NAME value // comment [range]`. Values and choices are as written: strings keep their quotes.
typedef struct {
    char name[SETTING_TEXT_BYTES], value[SETTING_TEXT_BYTES];
    char comment[256]; // without the range
    int line;
    size_t value_at, range_at; // offsets in the text; the second is that of the bracket, or 0
    ValueKind kind;
    double number; // if VALUE_NUMBER
    RangeKind range;
    double low, high; // inclusive
    bool logarithmic;
    char choices[SETTING_MAX_CHOICES][SETTING_TEXT_BYTES];
    int choice_count;
} Setting;

typedef struct {
    Setting *items; // in the file's order
    size_t count;
} Settings;

// A #define whose value is anything but a number, a string or AUTO is code, and is not listed. A malformed range fails.
int source_settings(Settings *out, const Source *source, Error *err);
const Setting *settings_find(const Settings *settings, const char *name); // or NULL
bool settings_is_auto(const Settings *settings, const char *name);
void settings_free(Settings *settings);

// Changes one value and nothing else. The value must be of the setting's kind, a number or a string (quotes are
// optional), so it cannot carry code. It may lie outside the search range. On failure the source is unchanged.
int source_set(Source *source, const char *name, const char *value, Error *err);
int source_set_whole(Source *source, const char *name, int value, Error *err);
// The same, for NAME=VALUE.
int source_assign(Source *source, const char *assignment, Error *err);
// Replaces the search range of a setting that has one; `range` is what stands between the brackets.
void source_set_range(Source *source, const char *name, const char *range);
// The recipe that a source came from, going by the first line of either file, or else the built-in source.
Source source_origin(const Source *source);
// A recipe, train/presets/NAME/, replaces both files. Any other preset returns every setting that the built-in source
// has to its value there, then sets what train/presets/NAME.txt lists, if anything. Those values are for the built-in
// model, so that takes the place of a source that came from a recipe.
int source_apply_preset(Source *source, const char *name, Error *err);
