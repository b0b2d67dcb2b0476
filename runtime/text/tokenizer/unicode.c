/* Classes of characters, lower case and the normal forms, from utf8proc's tables. */
#include "runtime/text/tokenizer/internal.h"

enum {
    LONGEST_DECOMPOSITION = 32,
    COMBINING_CLASSES = 256,
    FIRST_COMBINING = 0x300,
    CAPITAL_I_WITH_DOT = 0x130,
    COMBINING_DOT = 0x307
};

int32_t character_at(piece text, size_t at) {
    int32_t code = (unsigned char)text.bytes[at];
    if (code >= 0x80)
        utf8proc_iterate((const uint8_t *)text.bytes + at, (ssize_t)(text.length - at), &code);
    return code;
}

bool check_utf8(piece text) {
    for (size_t at = 0; at < text.length;) {
        int32_t code = character_at(text, at);
        if (!GR_REQUIRE(code >= 0, "the text is not UTF-8 at byte %zu", at + 1)) return false;
        at += code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    }
    return true;
}

bool is_white_space(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return (code >= '\t' && code <= '\r') || code == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

/* Unicode's \w: letters, marks, digits, connectors, the two joiners, and letters in circles. */
bool is_word_character(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || code == 0x200c || code == 0x200d ||
           (code >= 0x24b6 && code <= 0x24e9);
}

void lowercase(job *work, piece text) {
    for (size_t at = 0; at < text.length; at = next_character(text, at)) {
        int32_t code = character_at(text, at);
        if (!add_edit(work, utf8proc_tolower(code), 0)) return;
        if (code == CAPITAL_I_WITH_DOT) add_edit(work, COMBINING_DOT, 1);
    }
}

/* ---- Normal forms ----
 *
 * utf8proc can normalize a whole string, but it does not say where each character came from, and it
 * sorts a run of accents in quadratic time. So only its tables are used here. */

static int class_of(edit character) {
    return utf8proc_get_property(character.code)->combining_class;
}

/* A stable counting sort by combining class. */
static void sort_marks(job *work, edit *marks, size_t count) {
    edit *copy = array_reset(&work->scratch[1], count * sizeof(edit));
    if (!copy) return;
    size_t places[COMBINING_CLASSES + 1] = {0};
    memcpy(copy, marks, count * sizeof(edit));
    for (size_t i = 0; i < count; i++) places[class_of(copy[i]) + 1]++;
    for (int i = 1; i < COMBINING_CLASSES; i++) places[i] += places[i - 1];
    for (size_t i = 0; i < count; i++) marks[places[class_of(copy[i])]++] = copy[i];
}

/* The one character that stands for the two, or 0. */
static int32_t composition(int32_t base, int32_t next) {
    int32_t pair[] = {base, next};
    if (next < FIRST_COMBINING) return 0;
    ssize_t left = utf8proc_normalize_utf32(pair, 2, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    return left == 1 && pair[0] != base ? pair[0] : 0;
}

/* Returns how many characters remain. */
static size_t compose(edit *edits, size_t count) {
    edit *base = NULL;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        int class = class_of(edits[i]);
        bool reaches = base && (base == &edits[kept - 1] || class_of(edits[kept - 1]) < class);
        int32_t composed = reaches ? composition(base->code, edits[i].code) : 0;
        if (composed) {
            *base = (edit){composed, base->change + edits[i].change - 1};
        } else {
            if (class == 0) base = &edits[kept];
            edits[kept++] = edits[i];
        }
    }
    return kept;
}

void normal_form(job *work, const gr_text_step *form, piece text) {
    utf8proc_option_t options = UTF8PROC_DECOMPOSE | (form->compatibility ? UTF8PROC_COMPAT : 0);
    for (size_t at = 0; at < text.length; at = next_character(text, at)) {
        int32_t parts[LONGEST_DECOMPOSITION];
        ssize_t count = utf8proc_decompose_char(character_at(text, at), parts,
                                                LONGEST_DECOMPOSITION, options, NULL);
        for (ssize_t i = 0; i < count; i++)
            if (!add_edit(work, parts[i], i > 0)) return;
    }
    edit *edits = work->scratch[0].data;
    size_t count = COUNT(work->scratch[0], edit);
    for (size_t first = 0, end = 0; first < count; first = ++end) {
        while (end < count && class_of(edits[end]) != 0) end++;
        if (end - first > 1) sort_marks(work, edits + first, end - first);
    }
    if (form->compose) work->scratch[0].bytes = compose(edits, count) * sizeof(edit);
}
