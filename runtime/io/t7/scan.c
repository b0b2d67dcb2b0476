/* A binary .t7 file is little-endian. In an ASCII one, each number is a word that ends in a space
 * or a newline, but strings and storages of bytes are raw. */
#include "runtime/io/t7/scan.h"

#include <ctype.h>
#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/tensor.h"

enum { WORD_ROOM = 64 };

static void take_word(gr_source *source, char word[WORD_ROOM]) {
    char c = ' ';
    int length = 0;
    while (isspace((unsigned char)c) && gr_take(source, &c, 1)) continue;
    while (!isspace((unsigned char)c) && length < WORD_ROOM - 1) {
        word[length++] = c;
        if (!gr_take(source, &c, 1)) break;
    }
    word[length] = '\0';
    if (c == '\r')
        gr_fail("its line endings were changed to CRLF, which its strings cannot survive");
    if (!isspace((unsigned char)c)) gr_fail("it has a word too long for a number: \"%s\"", word);
}

static bool check_word(const char *word, const char *end) {
    return GR_REQUIRE(end > word && !*end, "it has \"%s\" where a number should be", word);
}

static int64_t take_whole_word(gr_source *source) {
    char word[WORD_ROOM], *end;
    take_word(source, word);
    errno = 0;
    int64_t number = strtoll(word, &end, 10);
    return check_word(word, errno ? word : end) && !gr_failed() ? number : 0;
}

static double take_real_word(gr_source *source) {
    static _Thread_local locale_t plain; /* the user's may have a decimal comma */
    char word[WORD_ROOM], *end = word;
    if (!plain) plain = newlocale(LC_ALL_MASK, "C", NULL);
    take_word(source, word);
    double number = plain ? strtod_l(word, &end, plain) : 0;
    return check_word(word, end) && !gr_failed() ? number : 0;
}

static gr_tensor *take_words(gr_source *source, int64_t count, gr_dtype dtype) {
    if (count > gr_bytes_left(source) / 2)
        return gr_fail("it is cut short: it declares %lld numbers, but only %lld bytes are left",
                       (long long)count, (long long)gr_bytes_left(source));
    gr_tensor *x = gr_empty(GR_INTS(count), gr_compute_dtype(dtype), GR_CPU);
    for (int64_t i = 0; i < count && !gr_failed(); i++) {
        if (x->dtype == GR_INT64) ((int64_t *)x->data)[i] = take_whole_word(source);
        else if (x->dtype == GR_FLOAT64) ((double *)x->data)[i] = take_real_word(source);
        else ((float *)x->data)[i] = (float)take_real_word(source);
    }
    return gr_cast(x, dtype);
}

int64_t gr_t7_int(gr_t7_scanner *s) {
    return s->is_ascii ? take_whole_word(&s->source) : (int32_t)gr_take_number(&s->source, 4);
}

int64_t gr_t7_long(gr_t7_scanner *s) {
    return s->is_ascii || s->long_bytes == 4 ? gr_t7_int(s)
                                             : (int64_t)gr_take_number(&s->source, 8);
}

double gr_t7_double(gr_t7_scanner *s) {
    double number;
    if (s->is_ascii) number = take_real_word(&s->source);
    else memcpy(&number, &(uint64_t){gr_take_number(&s->source, 8)}, sizeof number);
    return isnan(number) ? NAN : number; /* the only NaN that LuaJIT may see */
}

const char *gr_t7_string(gr_t7_scanner *s, int64_t *length) {
    *length = gr_t7_int(s);
    const char *text = gr_take_text(&s->source, *length);
    return text ? text : "";
}

gr_tensor *gr_t7_storage(gr_t7_scanner *s, gr_dtype dtype) {
    int64_t count = gr_t7_long(s);
    if (count < 0) return gr_fail("it has a storage of %lld elements", (long long)count);
    if (s->is_ascii && gr_dtype_size(dtype) > 1) return take_words(&s->source, count, dtype);
    gr_encoding stored = {dtype == GR_INT64 && s->long_bytes == 4 ? GR_INT32 : dtype};
    return gr_cast(gr_take_tensor(&s->source, GR_INTS(count), stored, s->device), dtype);
}

void gr_t7_finish(gr_t7_scanner *s) {
    for (char c; gr_bytes_left(&s->source) > 0 && gr_take(&s->source, &c, 1);)
        if (!s->is_ascii || !isspace((unsigned char)c))
            gr_fail("more data follows its value, so torch.save did not write it");
}
