// One experiment to try: new values for settings and edits to the source, in the form of the LLM's reply.
#pragma once

#include "base/json.h"
#include "plan/source.h"

typedef struct {
    char *name, *value;
} Change;

typedef struct {
    char *file, *find, *replace;
} Edit;

// Owns every text, and none is NULL once parsed. Description, hypothesis and wish are single printable lines of bounded
// length. Release with proposal_free; {0} is fine.
typedef struct {
    char *description, *hypothesis;
    char *wish; // what the language could not say, or ""
    Change *changes;
    size_t change_count;
    Edit *edits;
    size_t edit_count;
} Proposal;

extern const char proposal_schema[]; // JSON Schema of a reply

// Reads a reply. The object may stand in a code fence or among prose. Messages are written for the LLM to act on.
int proposal_parse(Proposal *out, const char *reply, Error *err);
// The JSON that the journal keeps. The caller frees the text.
char *proposal_to_text(const Proposal *proposal);
int proposal_from_text(Proposal *out, const char *text, Error *err);
int proposal_from_json(Proposal *out, const cJSON *object, Error *err);
void proposal_free(Proposal *proposal);

// Each copies its texts.
Proposal proposal_make(const char *description, const char *hypothesis);
void proposal_add_change(Proposal *proposal, const char *name, const char *value);
void proposal_add_edit(Proposal *proposal, const char *file, const char *find, const char *replace);
void proposal_add_all(Proposal *proposal, const Proposal *other); // its changes and its edits
void proposal_set_wish(Proposal *proposal, const char *wish);

// Appends, for example, "DEPTH=9 MATRIX_LR=0.03 and 2 edits". The values are as given, so not yet printable.
void proposal_append_changes(Buffer *out, const Proposal *proposal);

// The caller owns *out: `base` after the edits, in order, and then the changes. Fails if that leaves it as it was.
// A `find` that does not occur as it is may differ in the blanks that start and end its lines.
int proposal_apply(Source *out, const Source *base, const Proposal *proposal, Error *err);
