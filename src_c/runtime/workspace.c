#include "workspace.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "atomics.h"
#include "pages.h"

/* A mapped block starts with its size. */
enum { HEADER = 64, MOST_BLOCKS = 4, MOST_BYTES = 96 << 20 };

#ifdef __SANITIZE_ADDRESS__ /* a kept block may be longer than was asked for, which would hide an overrun */
static const size_t mapped_from = SIZE_MAX;
#else
static const size_t mapped_from = 1 << 20;
#endif

/* Oldest first. Whoever finds them in use does without, so nobody waits for a thread that has lost its core. */
static size_t *kept[MOST_BLOCKS], kept_bytes;
static int kept_count;
static tk_atomic in_use;

static size_t *take_kept(int index) {
    size_t *block = kept[index];
    kept_count--;
    memmove(kept + index, kept + index + 1, (size_t)(kept_count - index) * sizeof *kept);
    kept_bytes -= *block;
    return block;
}

static void unmap(size_t *block) { tk_unmap_pages(block, *block); }

static size_t *best_kept(size_t size) {
    if (tk_exchange(&in_use, 1)) return NULL;
    int best = -1;
    for (int i = 0; i < kept_count; i++)
        if (size <= *kept[i] && *kept[i] / 2 <= size && (best < 0 || *kept[i] < *kept[best])) best = i;
    size_t *block = best < 0 ? NULL : take_kept(best);
    tk_exchange(&in_use, 0);
    return block;
}

void *tk_borrow(size_t bytes) {
    if (bytes < mapped_from) return malloc(bytes);
    const size_t size = bytes + HEADER;
    size_t *block = best_kept(size);
    if (!block) {
        if (!(block = tk_map_pages(size))) tk_free_workspaces();
        if (!block && !(block = tk_map_pages(size))) return NULL;
        *block = size;
    }
    return (char *)block + HEADER;
}

void tk_give_back(void *start, size_t bytes) {
    if (!start || bytes < mapped_from) {
        free(start);
        return;
    }
    size_t *block = (size_t *)((char *)start - HEADER);
    if (*block > MOST_BYTES || tk_exchange(&in_use, 1)) {
        unmap(block);
        return;
    }
    while (kept_count == MOST_BLOCKS || kept_bytes + *block > MOST_BYTES) unmap(take_kept(0));
    kept[kept_count++] = block;
    kept_bytes += *block;
    tk_exchange(&in_use, 0);
}

void tk_free_workspaces(void) {
    if (tk_exchange(&in_use, 1)) return;
    while (kept_count) unmap(take_kept(0));
    tk_exchange(&in_use, 0);
}
