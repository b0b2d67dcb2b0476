/* The Precompiled normalizer: SentencePiece's map from characters to their replacements.
 *
 * The map is a 32-bit size, a double-array trie of that many bytes, and then the replacements, each
 * ending in a zero byte. A 32-bit unit of the trie holds the byte that leads to it, a flag for "a
 * key ends here", and an offset. The next unit is at position ^ offset ^ byte. Where a key ends,
 * the unit at position ^ offset says where its replacement starts. */
#include <endian.h>

#include "runtime/text/tokenizer/internal.h"

enum { UNIT = sizeof(uint32_t), KEY_ENDS = 1 << 8, LONG_OFFSET = 1 << 9, LONGEST_CLUSTER = 5 };

static const uint32_t IS_VALUE = 1U << 31;

static uint32_t word_at(const array *map, size_t index) {
    return le32toh(((const uint32_t *)map->data)[index]);
}

bool read_character_map(array *map, const char *base64) {
    static const char DIGITS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    size_t length = strspn(base64, DIGITS);
    char *out = array_reset(map, length * 6 / 8 + 1);
    if (!out) return false;
    uint32_t bits = 0;
    for (size_t i = 0; i < length; i++) {
        bits = bits << 6 | (uint32_t)(strchr(DIGITS, base64[i]) - DIGITS);
        if (i % 4 > 0) *out++ = (char)(bits >> (6 - 2 * (i % 4)));
    }
    *out = '\0'; /* so the last replacement always ends */
    bool is_base64 = base64[length + strspn(base64 + length, "=")] == '\0';
    return GR_REQUIRE(is_base64 && map->bytes > UNIT && word_at(map, 0) >= UNIT &&
                          word_at(map, 0) < map->bytes - UNIT,
                      "its precompiled_charsmap is damaged");
}

static uint32_t unit_at(const array *map, size_t position) {
    bool is_inside = position < word_at(map, 0) / UNIT;
    return GR_REQUIRE(is_inside, "the precompiled_charsmap is damaged") ? word_at(map, 1 + position)
                                                                        : IS_VALUE;
}

static size_t offset_of(uint32_t unit) {
    return (size_t)(unit >> 10) << (unit & LONG_OFFSET ? 8 : 0);
}

/* The replacement of the shortest key that the text starts with, or NULL. */
static const char *look_up(const array *map, piece text) {
    size_t position = offset_of(unit_at(map, 0));
    for (size_t i = 0; i < text.length && text.bytes[i]; i++) {
        unsigned char byte = text.bytes[i];
        uint32_t unit = unit_at(map, position ^= byte);
        if ((unit & (IS_VALUE | 0xff)) != byte) return NULL;
        position ^= offset_of(unit);
        if (unit & KEY_ENDS) {
            size_t start = (size_t)UNIT + word_at(map, 0) + (unit_at(map, position) & ~IS_VALUE);
            if (start < map->bytes) return (const char *)map->data + start;
            return gr_fail("the precompiled_charsmap is damaged"), NULL;
        }
    }
    return NULL;
}

/* Returns whether the map has a replacement. Like `tokenizers`, this charges dropped characters to
 * the last one written, and loses count of any that are dropped before the first. */
static bool replace(job *work, const array *map, piece old) {
    const char *found = look_up(map, old);
    if (!found) return false;
    piece new = {found, strlen(found)};
    int32_t unreplaced = 0;
    for (size_t at = 0; at < old.length; at = next_character(old, at)) unreplaced++;
    for (size_t at = 0; at < new.length; at = next_character(new, at)) {
        int32_t code = character_at(new, at);
        if (!GR_REQUIRE(code >= 0, "the precompiled_charsmap is damaged")) break;
        if (!add_edit(work, code, unreplaced == 0)) break;
        if (unreplaced > 0) unreplaced--;
    }
    size_t count = COUNT(work->scratch[0], edit);
    if (count > 0) ((edit *)work->scratch[0].data)[count - 1].change -= unreplaced;
    return true;
}

static size_t cluster_end(piece text, size_t at, int32_t *state) {
    int32_t code = character_at(text, at);
    while ((at = next_character(text, at)) < text.length) {
        int32_t next = character_at(text, at);
        if (utf8proc_grapheme_break_stateful(code, next, state)) break;
        code = next;
    }
    return at;
}

/* A short grapheme cluster is looked up whole, and otherwise each of its characters is. */
void map_characters(job *work, const array *map, piece text) {
    int32_t state = 0;
    for (size_t at = 0; at < text.length && !gr_failed();) {
        size_t end = cluster_end(text, at, &state);
        if (end - at <= LONGEST_CLUSTER && replace(work, map, slice(text, at, end))) at = end;
        for (size_t next; at < end && !gr_failed(); at = next) {
            next = next_character(text, at);
            if (!replace(work, map, slice(text, at, next)))
                add_edit(work, character_at(text, at), 0);
        }
    }
}
