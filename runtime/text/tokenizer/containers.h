/* The tokenizer's containers: a growing array, a hash map and a trie. All start as zeroes. A call
 * that runs out of memory fails with gr_fail, and leaves its container as it was. */
#ifndef GRAIN_TOKENIZER_CONTAINERS_H
#define GRAIN_TOKENIZER_CONTAINERS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct array {
    void *data;
    size_t bytes, capacity;
} array;

#define COUNT(items, type) ((items).bytes / sizeof(type))

/* Adds that many unset bytes, and returns the first; or NULL. */
void *array_extend(array *items, size_t bytes);
bool array_append(array *items, const void *source, size_t bytes);
/* Empties the array, and then extends it. */
void *array_reset(array *items, size_t bytes);
void array_free(array *items);

/* Hashes are seeded afresh in each process, so no file can be written to make its keys collide. */
uint64_t hash_bytes(const char *bytes, size_t length);

typedef struct pair_entry {
    uint32_t first, second;
    uint32_t value; /* 0 in an empty slot */
    uint32_t extra;
} pair_entry;

/* A map whose keys are pairs of numbers. */
typedef struct pair_map {
    pair_entry *slots;
    size_t count, capacity;
} pair_map;

const pair_entry *map_find(const pair_map *map, uint32_t first, uint32_t second);
/* Makes room for so many entries in all, which saves growing step by step. */
bool map_reserve(pair_map *map, size_t count);
/* The key's entry, or NULL. The caller gives a new one a value other than 0. */
pair_entry *map_insert(pair_map *map, uint32_t first, uint32_t second);

/* A trie is a map from a node and a byte. Its root is node 0. An entry's value is the next node,
 * and its extra is what was stored for the text that ends there, or 0. */
bool trie_insert(pair_map *trie, const char *text, size_t length, uint32_t stored);

static inline const pair_entry *trie_step(const pair_map *trie, uint32_t node, char byte) {
    return map_find(trie, node, (unsigned char)byte);
}

#endif
