/* The tokenizer's containers. */
#include "runtime/text/tokenizer/containers.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "runtime/core/error.h"

enum { LEAST_CAPACITY = 256 };

static const uint64_t GOLDEN_RATIO = 0x9e3779b97f4a7c15;
static uint64_t seed;

__attribute__((constructor)) static void choose_seed(void) {
    if (getrandom(&seed, sizeof seed, GRND_NONBLOCK) < 0) seed = (uintptr_t)&seed;
}

void *array_extend(array *items, size_t bytes) {
    size_t needed = items->bytes + bytes;
    if (needed > items->capacity || !items->data) {
        size_t capacity = needed + items->capacity / 2 + LEAST_CAPACITY;
        void *data = realloc(items->data, capacity);
        if (!data) return gr_fail("out of memory: could not allocate %zu bytes", capacity), NULL;
        items->data = data, items->capacity = capacity;
    }
    items->bytes = needed;
    return (char *)items->data + needed - bytes;
}

bool array_append(array *items, const void *source, size_t bytes) {
    void *place = array_extend(items, bytes);
    if (place && bytes > 0) memcpy(place, source, bytes);
    return place;
}

void *array_reset(array *items, size_t bytes) {
    items->bytes = 0;
    return array_extend(items, bytes);
}

void array_free(array *items) {
    free(items->data);
    *items = (array){0};
}

static uint64_t mix(uint64_t x) {
    __uint128_t product = (__uint128_t)(x ^ seed) * GOLDEN_RATIO;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

uint64_t hash_bytes(const char *bytes, size_t length) {
    uint64_t hash = mix(length), word = 0;
    for (; length >= sizeof word; bytes += sizeof word, length -= sizeof word) {
        memcpy(&word, bytes, sizeof word);
        hash = mix(hash ^ word);
    }
    for (word = 0; length > 0; length--) word = word << 8 | (unsigned char)*bytes++;
    return mix(hash ^ word);
}

/* The key's slot, or the empty one where it would go. */
static pair_entry *slot_of(const pair_map *map, uint32_t first, uint32_t second) {
    for (size_t i = mix((uint64_t)first << 32 | second);; i++) {
        pair_entry *slot = &map->slots[i & (map->capacity - 1)];
        if (!slot->value || (slot->first == first && slot->second == second)) return slot;
    }
}

const pair_entry *map_find(const pair_map *map, uint32_t first, uint32_t second) {
    const pair_entry *slot = map->slots ? slot_of(map, first, second) : NULL;
    return slot && slot->value ? slot : NULL;
}

bool map_reserve(pair_map *map, size_t count) {
    if (4 * count < 3 * map->capacity) return true;
    pair_map larger = {NULL, map->count, LEAST_CAPACITY};
    while (4 * count >= 3 * larger.capacity) larger.capacity *= 2;
    larger.slots = calloc(larger.capacity, sizeof(pair_entry));
    if (!GR_REQUIRE(larger.slots, "out of memory for the vocabulary")) return false;
    for (size_t i = 0; i < map->capacity; i++) {
        pair_entry entry = map->slots[i];
        if (entry.value) *slot_of(&larger, entry.first, entry.second) = entry;
    }
    free(map->slots);
    *map = larger;
    return true;
}

pair_entry *map_insert(pair_map *map, uint32_t first, uint32_t second) {
    if (!map_reserve(map, map->count + 1)) return NULL;
    pair_entry *slot = slot_of(map, first, second);
    if (!slot->value) *slot = (pair_entry){first, second}, map->count++;
    return slot;
}

bool trie_insert(pair_map *trie, const char *text, size_t length, uint32_t stored) {
    uint32_t node = 0;
    for (size_t i = 0; i < length; i++) {
        pair_entry *edge = map_insert(trie, node, (unsigned char)text[i]);
        if (!edge) return false;
        if (!edge->value) edge->value = (uint32_t)trie->count;
        if (i + 1 == length) edge->extra = stored;
        node = edge->value;
    }
    return true;
}
