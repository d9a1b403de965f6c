// Planned device memory. Whatever needs memory is laid out twice: first with no base, to learn the size, and then
// in the one real allocation.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Hands out consecutive aligned pieces, or NULL while `base` is NULL.
typedef struct {
    char *base;
    size_t used;
} Carver;
void *carve(Carver *carver, size_t count, size_t each);

// pointer + count * each; NULL stays NULL.
void *advance(const void *pointer, int64_t count, size_t each);

// Temporary buffers, which share memory where their lives do not overlap. Ids count from 1.
typedef struct {
    size_t bytes, offset;
    int first_use, last_use; // launch numbers, from 1; 0 if never used
} ArenaBuffer;

typedef struct {
    ArenaBuffer *buffers;
    int count;
    size_t bytes; // after arena_place
} Arena;

int arena_add(Arena *arena, size_t bytes);
void arena_touch(Arena *arena, int id, int launch);
void arena_place(Arena *arena, bool reuse);
void arena_free(Arena *arena);
