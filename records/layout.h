// Where a lab keeps its records (docs/formats.md). Returned paths are the caller's to free.
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <sys/types.h>

#define RESULTS_DIR "results" // in the lab; it holds a folder for each dataset
#define REFS_PREFIX "refs/autoresearch/"

// In a dataset's folder.
#define EXPERIMENTS_DIR "experiments"
#define JOURNAL_FILE "journal.jsonl"
#define RESULTS_FILE "results.tsv"
#define RESULTS_ASIDE_FILE "results.autoresearch.tsv" // written instead when results.tsv is someone else's
#define STATUS_FILE ".runner_status.json"             // of the tag that wrote last; each tag's folder has its own too

// In an experiment's folder.
#define LOG_FILE "train.log"
#define DIFF_FILE "change.diff"
#define RESOLVED_DIFF_FILE "resolved.diff"
#define CURVE_FILE "curve.json"
#define PROFILE_FILE "profile.txt"
#define DIAGNOSTICS_FILE "diagnostics.txt"

// In a tag's folder.
#define ACTIVITY_FILE "activity.log"
#define BEST_MODEL_FILE "best.safetensors"
#define NO_BEST_MODEL_FILE "best.missing.txt" // in its place: why there is none
#define STOP_FILE "stop" // asks its run to end after the current experiment, or at once if it holds STOP_NOW
#define STOP_NOW "now\n"
#define QUEUE_DIR "queue"   // it holds a file for each request that waits
#define PROBES_DIR "probes" // their curves
#define AGENT_LOG_FILE "agent.log"
#define JOBS_DIR "jobs" // it holds a folder for each job

// In a job's folder.
#define JOB_EVENTS_FILE "events.jsonl"
#define JOB_LOG_FILE "log"
#define JOB_MODEL_FILE "model.safetensors"

// The path from the current folder to a file of the lab that it is in; "." gives the lab. Outside any, `name` itself.
char *lab_path(const char *name);
// The folder of a dataset's records.
int results_dir_of(char **out, const char *dataset, Error *err);
// Makes a dataset's folder, and has git ignore the folder that holds it.
int dataset_dir_make(const char *dir, Error *err);

// `dir` is a dataset's folder. A NULL `file` gives the folder itself.
char *experiment_path(const char *dir, int number, const char *file);
// N, of a name such as expN or expN-on-expM; or -1.
int experiment_number_in(const char *name);
char *tag_path(const char *dir, const char *tag, const char *file);
// Renames a file to `stem`, the first number from 1 that is free, and `ending`.
int path_move_aside(const char *path, const char *stem, const char *ending, Error *err);

// A tag names a folder and a branch, so it has only letters, digits, '.', '_', '+' and '-'.
int tag_check_name(const char *tag, Error *err);

// Claims the tag until the returned descriptor is closed or the process ends. Fails if a run has it.
int tag_claim(const char *dir, const char *tag, Error *err);
// A command that serves the queue holds this beside its claim, and `run` while it claims, so that `run` waits for such
// a command and is not refused. Closing the descriptor ends it. `how` is as for lock_open.
int tag_take_turn(const char *dir, const char *tag, int how, Error *err);
// True while a run has the tag; *pid, if given, is then its process, or 0 if that is out of sight. The kernel answers,
// so a killed run is never taken for a live one. The process that has the claim must not ask.
bool tag_is_running(pid_t *pid, const char *dir, const char *tag);
