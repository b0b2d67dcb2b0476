/* What one cell holds: a number, a word or nothing. No locale has a say. */
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/io/csv/internal.h"

enum { LONGEST_NUMBER = 400, EXACT_DIGITS = 19, LONGEST_MISSING = 7, LONGEST_SHOWN = 40 };
enum { PADDED_DIGITS = 2 }; /* months, days and hours are numbers, for all their leading zero */

static const double EXACT_WHOLES = 0x1p53;

static const csv_keyword MISSING[] = {"NA",   "N/A",  "n/a", "NaN",  "nan", "-nan", "-NaN", "NULL",
                                      "null", "#N/A", "#NA", "<NA>", "\\N", "?",    ""};
static const csv_keyword PLACEHOLDERS[] = {
    "na",      "n/a",     "n.a.",  "nan",    "null",  "none",   "nil",
    "missing", "-",       "--",    ".",      "..",    "\u2013", "\u2014",
    "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", ""};
static const csv_keyword INFINITIES[] = {"inf", "infinity", ""};
static const char NO_BREAK_SPACE[] = "\u00a0", NARROW_SPACE[] = "\u202f", MINUS[] = "\u2212";

static bool take(csv_cell *rest, const char *prefix) {
    size_t length = strlen(prefix);
    if ((size_t)(rest->end - rest->begin) < length || memcmp(rest->begin, prefix, length) != 0)
        return false;
    rest->begin += length;
    return true;
}

static bool take_blank(csv_cell *rest) {
    return take(rest, " ") || take(rest, "\t") || take(rest, NO_BREAK_SPACE);
}

csv_cell gr_csv_trim(csv_cell cell) {
    while (take_blank(&cell)) continue;
    while (cell.begin < cell.end) {
        if (cell.end[-1] == ' ' || cell.end[-1] == '\t') cell.end--;
        else if (cell.end - cell.begin > 1 && memcmp(cell.end - 2, NO_BREAK_SPACE, 2) == 0)
            cell.end -= 2;
        else break;
    }
    return cell;
}

static int lower(char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; }

bool gr_csv_is_among(csv_cell cell, const csv_keyword *list, bool any_case) {
    csv_keyword word = {0};
    if (cell.end - cell.begin >= (ptrdiff_t)sizeof word) return false;
    for (char *out = word; cell.begin < cell.end; cell.begin++)
        *out++ = (char)(any_case ? lower(*cell.begin) : *cell.begin);
    /* NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Branch): it misses the empty last word */
    for (int i = 0; list[i][0]; i++)
        if (list[i][0] == word[0] && memcmp(list[i], word, sizeof word) == 0) return true;
    return false;
}

static bool is_listed(csv_cell cell, gr_csv_words words) {
    for (int i = 0; i < words.count; i++, words.joined += strlen(words.joined) + 1) {
        csv_cell rest = cell;
        if (take(&rest, words.joined) && csv_is_empty(rest)) return true;
    }
    return false;
}

int gr_csv_shown_length(csv_cell cell) {
    if (cell.end - cell.begin <= LONGEST_SHOWN) return (int)(cell.end - cell.begin);
    int length = LONGEST_SHOWN;
    while (length > 0 && (cell.begin[length] & 0xc0) == 0x80) length--; /* a whole character */
    return length;
}

typedef struct decimal {
    uint64_t mantissa; /* meaningless beyond EXACT_DIGITS */
    int digits, exponent;
} decimal;

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

/* The character after a cell is never a digit. */
static int take_digits(csv_cell *rest, decimal *d) {
    const char *first = rest->begin, *at = first;
    uint64_t mantissa = d->mantissa;
    if (d->digits == 0)
        while (*at == '0') at++;
    const char *significant = at;
    for (; is_digit(*at); at++) mantissa = mantissa * 10 + (uint64_t)(*at - '0');
    d->mantissa = mantissa;
    d->digits += (int)(at - significant);
    rest->begin = at;
    return (int)(at - first);
}

static char peek(csv_cell rest) { return (char)(csv_is_empty(rest) ? '\0' : *rest.begin); }

static char take_mark(csv_cell *rest) {
    char c = peek(*rest);
    if (c == '.' || c == ',' || c == ' ' || c == '\'') return rest->begin++, c;
    return take(rest, NO_BREAK_SPACE) || take(rest, NARROW_SPACE) ? ' ' : '\0';
}

/* Takes a mark and three digits, if they come next. Returns the mark, or 0. */
static char take_group(csv_cell *rest, decimal *d) {
    char mark = take_mark(rest);
    if (take_digits(rest, d) != 3) return 0;
    return mark;
}

/* Takes the groups of thousands that follow a number's first digits. Where the decimal mark is
 * unknown, one group alone is left to be read as a fraction, and is doubtful. */
static void take_thousands(csv_cell *rest, decimal *d, csv_value *v) {
    csv_cell ahead = *rest;
    decimal longer = *d;
    char mark = take_group(&ahead, &longer);
    if (!mark || mark == v->decimal) return;
    if (!v->decimal && (mark == '.' || mark == ',')) {
        if (csv_is_empty(ahead)) v->traits |= CSV_DOUBTFUL;
        if (csv_is_empty(ahead) || lower(*ahead.begin) == 'e') return;
        v->decimal = mark == '.' ? ',' : '.';
    }
    do *rest = ahead, *d = longer;
    while (take_group(&ahead, &longer) == mark);
}

static bool take_sign(csv_cell *rest) {
    return take(rest, "-") || (!take(rest, "+") && take(rest, MINUS));
}

static bool take_exponent(csv_cell *rest, decimal *d) {
    if (lower(*rest->begin++) != 'e') return false;
    decimal power = {0};
    int sign = take_sign(rest) ? -1 : 1;
    if (take_digits(rest, &power) == 0 || power.digits > 4) return false;
    d->exponent += sign * (int)power.mantissa;
    return true;
}

/* The nearest double, where one rounding of exact operands gives it (Clinger, 1990). A long double
 * extends that to 19 digits, unless rounding twice could differ: just halfway between doubles. */
static bool round_quickly(decimal d, double *number) {
    static const double TENS[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                  1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                  1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    int power = abs(d.exponent);
    if (d.digits <= DBL_DIG && power <= 22) {
        double mantissa = (double)(int64_t)d.mantissa, scale = TENS[power];
        *number = d.exponent < 0 ? mantissa / scale : mantissa * scale;
        return true;
    }
    if (LDBL_MANT_DIG < 64 || d.digits > EXACT_DIGITS || power > 27) return false;
    long double scale = (long double)TENS[power / 2] * TENS[power - power / 2];
    long double wide = d.exponent < 0 ? d.mantissa / scale : d.mantissa * scale;
    *number = (double)wide;
    long double beyond = wide + (wide - *number);
    return wide == *number || beyond != (double)beyond;
}

/* Digits and an exponent read alike in every locale. */
static double round_slowly(csv_cell cell, decimal d) {
    char plain[LONGEST_NUMBER + 16];
    size_t length = 0;
    for (; cell.begin < cell.end && lower(*cell.begin) != 'e'; cell.begin++)
        if (is_digit(*cell.begin)) plain[length++] = *cell.begin;
    (void)snprintf(plain + length, sizeof plain - length, "e%d", d.exponent);
    return strtod(plain, NULL);
}

/* Whether a double has the very digits that a cell has before its decimal mark. Inlined, its
 * buffer would keep the common path from being inlined in turn. */
__attribute__((noinline)) static bool keeps_whole_digits(csv_cell cell, char mark, double number) {
    char digits[LONGEST_NUMBER], *next = digits;
    (void)snprintf(digits, sizeof digits, "%.0f", number);
    while (*cell.begin == '0') cell.begin++;
    for (; cell.begin < cell.end && *cell.begin != mark; cell.begin++)
        if (is_digit(*cell.begin) && *cell.begin != *next++) return false;
    return *next == '\0';
}

/* `v` arrives with the file's decimal mark, if that is known. */
static bool read_magnitude(csv_cell cell, csv_value *v) {
    csv_cell rest = cell;
    decimal d = {0};
    int whole = take_digits(&rest, &d), fraction = 0;
    if (whole > 0 && whole <= 3 && *cell.begin != '0' && !csv_is_empty(rest))
        take_thousands(&rest, &d, v);
    char mark = peek(rest);
    if (v->decimal ? mark == v->decimal : mark == '.' || mark == ',') {
        rest.begin++;
        fraction = take_digits(&rest, &d);
        if (mark == ',' && fraction == 0) return false;
        v->decimal = mark;
        d.exponent = -fraction;
    }
    if (whole + fraction == 0) return false;
    bool has_exponent = !csv_is_empty(rest);
    if (has_exponent && !(take_exponent(&rest, &d) && csv_is_empty(rest))) return false;
    if (!round_quickly(d, &v->number)) v->number = round_slowly(cell, d);
    if (!isfinite(v->number) || (v->number == 0 && d.digits > 0)) return false;
    if (has_exponent) return true;
    v->whole = !mark;
    v->places = (uint8_t)gr_min(fraction, UINT8_MAX);
    if (whole > 1 && *cell.begin == '0')
        v->traits |= whole > PADDED_DIGITS || fraction > 0 ? CSV_CODE : CSV_ZERO_FIRST;
    if (v->number < EXACT_WHOLES) return true;
    if (v->whole && v->number > EXACT_WHOLES) v->traits |= CSV_LARGE;
    if (!keeps_whole_digits(cell, v->decimal, v->number)) v->traits |= CSV_ROUNDED;
    return true;
}

static bool read_number(csv_cell cell, csv_value *v) {
    if (cell.end - cell.begin > LONGEST_NUMBER) return false;
    bool negative = !is_digit(*cell.begin) && take_sign(&cell);
    if (lower(*cell.begin) == 'i' && gr_csv_is_among(cell, INFINITIES, true)) v->number = INFINITY;
    else if (!read_magnitude(cell, v)) return false;
    if (negative) v->number = -v->number;
    return true;
}

static csv_kind kind_of_word(csv_cell cell, const gr_csv_options *options) {
    if (options->no_usual_missing || cell.end - cell.begin > LONGEST_MISSING) return CSV_WORD;
    /* Programs leave a missing value bare, and quote text that only looks like one. */
    if (gr_csv_is_among(cell, MISSING, false)) return cell.quoted ? CSV_PLACEHOLDER : CSV_MISSING;
    return gr_csv_is_among(cell, PLACEHOLDERS, true) ? CSV_PLACEHOLDER : CSV_WORD;
}

csv_value gr_csv_value(csv_cell cell, char mark, const gr_csv_options *options) {
    bool is_empty = csv_is_empty(cell);
    if (cell.quoted) cell = gr_csv_trim(cell);
    if (is_empty || is_listed(cell, options->missing))
        return (csv_value){.kind = CSV_MISSING, .number = NAN, .traits = is_empty ? 0 : CSV_LISTED};
    if (csv_is_empty(cell)) return (csv_value){.kind = CSV_PLACEHOLDER, .number = NAN};
    csv_value v = {.kind = CSV_NUMBER, .decimal = mark};
    if (read_number(cell, &v)) return v;
    return (csv_value){.kind = kind_of_word(cell, options), .number = NAN};
}
