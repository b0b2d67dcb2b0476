/* The distinct strings of a file, each kept once and known by its index. */
#include <stdlib.h>
#include <string.h>

#include "runtime/core/pool.h"
#include "runtime/io/csv/internal.h"

typedef struct csv_slot {
    uint32_t hash, number; /* the index + 1, or 0 in a free slot */
} csv_slot;

static uint64_t mix(uint64_t bits) {
    const uint64_t golden = 0x9e3779b97f4a7c15;
    bits *= golden;
    return (bits ^ bits >> 32) * golden;
}

/* The seed is an address, so that no file can be made to collide everywhere. */
static uint32_t hash_of(const char *text, size_t length, const void *seed) {
    uint64_t hash = mix((uintptr_t)seed + length), word;
    for (; length >= sizeof word; text += sizeof word, length -= sizeof word) {
        memcpy(&word, text, sizeof word);
        hash = mix(hash ^ word);
    }
    for (word = 0; length > 0; length--) word = word << 8 | (unsigned char)*text++;
    return (uint32_t)(mix(hash ^ word) >> 32);
}

void gr_csv_prefetch(const csv_strings *s, csv_cell cell) {
    uint32_t hash = hash_of(cell.begin, (size_t)(cell.end - cell.begin), s);
    __builtin_prefetch(s->slots + (hash & (s->slot_count - 1)));
}

static bool grow_slots(csv_strings *s) {
    size_t count = s->slot_count ? 2 * s->slot_count : 1024;
    if (!GR_REQUIRE(s->count < INT32_MAX, "it has too many distinct strings")) return false;
    csv_slot *slots = calloc(count, sizeof *slots);
    if (!slots) return gr_fail_memory(count * sizeof *slots), false;
    gr_prefer_huge_pages(slots, count * sizeof *slots);
    for (size_t i = 0; i < s->slot_count; i++) {
        if (!s->slots[i].number) continue;
        size_t place = s->slots[i].hash;
        while (slots[place & (count - 1)].number) place++;
        slots[place & (count - 1)] = s->slots[i];
    }
    free(s->slots);
    s->slots = slots;
    s->slot_count = count;
    return true;
}

/* Writes the text with single quotes for doubled ones and LF for line ends. Returns its length. */
static size_t unquote(csv_cell cell, char *out) {
    size_t length = 0;
    if (!cell.quoted)
        return (size_t)((char *)mempcpy(out, cell.begin, (size_t)(cell.end - cell.begin)) - out);
    for (const char *at = cell.begin; at < cell.end;) {
        int line_end = gr_line_end(at, cell.end);
        out[length++] = (char)(line_end ? '\n' : *at);
        at += line_end ? line_end : 1 + (*at == '"');
    }
    return length;
}

int64_t gr_csv_intern(csv_strings *s, csv_cell cell) {
    size_t used = s->count ? (size_t)s->starts[s->count] : 0;
    if (!gr_reserve(&s->bytes, &s->bytes_capacity, used + (size_t)(cell.end - cell.begin) + 1, 1) ||
        !gr_reserve(&s->starts, &s->starts_capacity, s->count + 2, sizeof *s->starts) ||
        (2 * s->count >= s->slot_count && !grow_slots(s)))
        return -1;
    char *text = s->bytes + used;
    size_t length = unquote(cell, text);
    uint32_t hash = hash_of(text, length, s);
    for (size_t place = hash;; place++) {
        csv_slot *slot = &s->slots[place & (s->slot_count - 1)];
        if (!slot->number) {
            s->starts[s->count] = (int64_t)used;
            s->starts[++s->count] = (int64_t)(used + length);
            *slot = (csv_slot){hash, (uint32_t)s->count};
            return slot->number - 1;
        }
        if (slot->hash != hash) continue;
        csv_cell known = csv_string(s, slot->number - 1);
        if (known.end == known.begin + length && memcmp(known.begin, text, length) == 0)
            return slot->number - 1;
    }
}

void gr_csv_free_strings(csv_strings *s) {
    free(s->bytes);
    free(s->starts);
    free(s->slots);
}
