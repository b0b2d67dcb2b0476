/* Finding a step's pattern in a text: a literal with memmem, and a regular expression with PCRE2.
 */
#include "runtime/text/tokenizer/internal.h"

/* One call to PCRE2 tries so many starting points, each with a limit on its backtracking. So even a
 * hostile pattern soon returns to keep_going. */
enum { WINDOW = 256, SPARE_BACKTRACKING = 100000, BACKTRACKING_PER_BYTE = 16 };

static void fail_with(int code) {
    PCRE2_UCHAR words[128];
    pcre2_get_error_message(code, words, sizeof words);
    gr_fail("a regular expression of the tokenizer fails: %s", (const char *)words);
}

pcre2_code *compile_regex(const char *source, bool takes_any_bytes) {
    uint32_t options = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_USE_OFFSET_LIMIT |
                       PCRE2_NEVER_BACKSLASH_C | (takes_any_bytes ? PCRE2_MATCH_INVALID_UTF : 0);
    int code;
    PCRE2_SIZE place;
    pcre2_code *regex =
        pcre2_compile((PCRE2_SPTR)source, PCRE2_ZERO_TERMINATED, options, &code, &place, NULL);
    if (regex) pcre2_jit_compile(regex, PCRE2_JIT_COMPLETE); /* or else it is interpreted */
    else fail_with(code);
    return regex;
}

static bool find_literal(matches *walk, size_t from) {
    const array *literal = &walk->rule->literal;
    const char *found =
        memmem(walk->text.bytes + from, walk->text.length - from, literal->data, literal->bytes);
    if (!found) return false;
    walk->start = (size_t)(found - walk->text.bytes);
    walk->end = walk->start + literal->bytes;
    return true;
}

static bool find_regex(job *work, matches *walk, size_t from) {
    if (!work->match) work->match = pcre2_match_data_create(1, NULL);
    if (!work->limits) work->limits = pcre2_match_context_create(NULL);
    if (!GR_REQUIRE(work->match && work->limits, "out of memory")) return false;
    piece text = walk->text;
    size_t limit = SPARE_BACKTRACKING + BACKTRACKING_PER_BYTE * text.length;
    pcre2_set_match_limit(work->limits, limit < UINT32_MAX ? (uint32_t)limit : UINT32_MAX);
    for (; from <= text.length && keep_going(work); from = next_character(text, from + WINDOW)) {
        pcre2_set_offset_limit(work->limits, from + WINDOW);
        int code = pcre2_match(walk->rule->regex, (PCRE2_SPTR)text.bytes, text.length, from,
                               PCRE2_NO_UTF_CHECK, work->match, work->limits);
        if (code == PCRE2_ERROR_NOMATCH) continue;
        if (code < 0) return fail_with(code), false;
        const PCRE2_SIZE *found = pcre2_get_ovector_pointer(work->match);
        walk->start = found[0], walk->end = found[1];
        return GR_REQUIRE(from <= found[0] && found[0] <= found[1],
                          "a regular expression of the tokenizer matches backwards");
    }
    return false;
}

/* An empty match counts, unless it lies right where the previous match ended. */
bool next_match(job *work, matches *walk) {
    size_t from = walk->end;
    if (!walk->rule->regex)
        return walk->rule->literal.bytes > 0 && keep_going(work) && find_literal(walk, from);
    bool found = find_regex(work, walk, from);
    if (found && walk->has_matched && walk->end == from)
        found = find_regex(work, walk, next_character(walk->text, from));
    walk->has_matched = true;
    return found;
}
