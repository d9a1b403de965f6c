#include "engine/arena.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

static size_t aligned(size_t bytes)
{
    return (bytes + 255) / 256 * 256;
}

void *advance(const void *pointer, int64_t count, size_t each)
{
    return pointer ? (char *)pointer + (size_t)count * each : NULL;
}

void *carve(Carver *carver, size_t count, size_t each)
{
    void *piece = advance(carver->base, 1, carver->used);
    carver->used += aligned(count * each);
    return piece;
}

int arena_add(Arena *arena, size_t bytes)
{
    arena->buffers = array_grow(arena->buffers, (size_t)arena->count, sizeof *arena->buffers);
    arena->buffers[arena->count].bytes = aligned(bytes);
    return ++arena->count;
}

void arena_touch(Arena *arena, int id, int launch)
{
    ArenaBuffer *buffer = &arena->buffers[id - 1];
    if (!buffer->first_use)
        buffer->first_use = launch;
    buffer->last_use = launch;
}

// Buffers that last longest go lowest. Saved activations then form a stack, which the backward pass unwinds, and
// short-lived buffers fit above it.
static int lives_longer(const void *left, const void *right)
{
    const ArenaBuffer *a = *(ArenaBuffer *const *)left, *b = *(ArenaBuffer *const *)right;
    int a_life = a->last_use - a->first_use, b_life = b->last_use - b->first_use;
    return a_life != b_life ? b_life - a_life : (a > b) - (a < b);
}

void arena_place(Arena *arena, bool reuse)
{
    size_t count = (size_t)arena->count;
    // The first `done` are placed, and kept in order of offset.
    ArenaBuffer **order = xcalloc(count, sizeof(ArenaBuffer *));
    for (size_t i = 0; i < count; i++)
        order[i] = &arena->buffers[i];
    qsort(order, count, sizeof(ArenaBuffer *), lives_longer);
    arena->bytes = 0;
    for (size_t done = 0; done < count; done++) {
        ArenaBuffer *buffer = order[done];
        size_t offset = 0;
        for (size_t i = 0; i < done && order[i]->offset < offset + buffer->bytes; i++) {
            const ArenaBuffer *other = order[i];
            bool together = other->first_use <= buffer->last_use && buffer->first_use <= other->last_use;
            if ((together || !reuse) && other->offset + other->bytes > offset)
                offset = other->offset + other->bytes;
        }
        buffer->offset = offset;
        if (offset + buffer->bytes > arena->bytes)
            arena->bytes = offset + buffer->bytes;
        size_t place = done;
        for (; place > 0 && order[place - 1]->offset > offset; place--)
            order[place] = order[place - 1];
        order[place] = buffer;
    }
    free(order);
}

void arena_free(Arena *arena)
{
    free(arena->buffers);
    *arena = (Arena){0};
}
