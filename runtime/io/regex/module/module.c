/* The module of Unicode regular expressions, through PCRE2. */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "runtime/core/error.h"
#include "runtime/io/regex/regex.h"

static void fail_with(int code, size_t byte) {
    PCRE2_UCHAR words[128];
    pcre2_get_error_message(code, words, sizeof words);
    gr_fail("at byte %zu: %s", byte + 1, (const char *)words);
}

static void *compile(const char *source) {
    int code;
    PCRE2_SIZE place;
    pcre2_code *pattern = pcre2_compile((PCRE2_SPTR)source, PCRE2_ZERO_TERMINATED,
                                        PCRE2_UTF | PCRE2_ANCHORED, &code, &place, NULL);
    if (pattern) pcre2_jit_compile(pattern, PCRE2_JIT_COMPLETE); /* or else it is interpreted */
    else fail_with(code, place);
    return pattern;
}

static size_t split(const void *pattern, const char *text, size_t first, size_t end,
                    uint32_t *ends) {
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    if (!GR_REQUIRE(match, "out of memory")) return 0;
    size_t count = 0;
    for (size_t at = 0; at < end - first && !gr_failed();) {
        /* The first match checks the whole text. */
        int code = pcre2_match(pattern, (PCRE2_SPTR)text + first, end - first, at,
                               PCRE2_NOTEMPTY | (at > 0 ? PCRE2_NO_UTF_CHECK : 0), match, NULL);
        if (code <= PCRE2_ERROR_UTF8_ERR1 && code >= PCRE2_ERROR_UTF8_ERR21) {
            gr_fail("the text is not UTF-8 at byte %zu", first + pcre2_get_startchar(match) + 1);
        } else if (code < 0) {
            fail_with(code, first + at);
        } else {
            at = pcre2_get_ovector_pointer(match)[1];
            ends[count++] = (uint32_t)(first + at);
        }
    }
    pcre2_match_data_free(match);
    return count;
}

static void free_pattern(void *pattern) { pcre2_code_free(pattern); }

GR_FOR_MODULES const gr_regex gr_regex_module = {split, compile, free_pattern};
