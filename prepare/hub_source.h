// Which files of a hub's repository make up a dataset, and which of them a request needs.
#pragma once

#include "base/process.h"
#include "data/manifest.h"
#include "prepare/catalogue.h"
#include "prepare/hub/hub.h"
#include "prepare/prepare.h"

enum {
    HUB_SHARDS = 20,       // by default: about a billion tokens after cropping, where an H100 trains on 750M in 300 s
    TOKENIZER_SHARDS = 10, // the original's default, and the most that a tokenizer reads
};

// In a dataset with a val_file, these are the files' places. The held-out one has no path if the hub lacks it.
enum { VAL_FILE, HELDOUT_FILE, FIRST_TRAIN_FILE };

typedef struct {
    CatalogueEntry entry; // made up, for hf:OWNER/NAME
    bool published;       // it is in the catalogue
    Recipe recipe;        // with `splits`, the scored documents are chosen from among the first, and not the first
    Words include, exclude;
    size_t shards; // for training
    size_t fewest; // that will do with the hub out of reach
    bool optional; // as in Build
    HubRepo repo;  // after hub_source_list, the dataset's files in order
    bool offline;  // the hub is out of reach, and the files are the original's copies
} HubSource;

// What the options leave open is as it was in `earlier`. Release *out with hub_source_free, also on failure.
int hub_source_init(HubSource *out, const PrepareOptions *options, const Manifest *earlier, Error *err);
void hub_source_free(HubSource *source);
// Whether `made` has every shard that was asked for and can be had.
bool hub_source_is_satisfied(const HubSource *source, const Manifest *made);
// Lists the files at the commit of `made`, or if it has none at the newest.
int hub_source_list(HubSource *source, const Manifest *made, Error *err);

// With a val_file: whether the file at `index` is one that `made` still needs.
bool hub_source_needs_file(const HubSource *source, const Manifest *made, size_t index);
// Without one: how many documents are for validation. As many again are held out.
int64_t hub_source_scored_documents(const HubSource *source, int64_t in_first_file);
// The end of the shortest run of files from `first` that may hold this many documents, going by their footers.
// *certain says that it does hold them, or that no files are left.
size_t hub_source_reach(const HubSource *source, size_t first, int64_t documents, bool *certain);
// The same from the first file, for the scored splits and all training shards.
size_t hub_source_reach_all(const HubSource *source, bool *certain);
