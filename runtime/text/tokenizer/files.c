/* Reading a vocabulary and its merges, from JSON or from lines of text.
 *
 * They are nearly all of a tokenizer.json. Building a JSON tree of them would take several times as
 * long as the rest of loading, and Jansson refuses a token that holds U+0000. So they are scanned
 * here, straight into the tables, and Lua parses only the remainder of the file. */
#include <math.h>

#include "runtime/text/tokenizer/internal.h"

typedef struct scanner {
    const char *file, *at, *end;
    array unescaped[2];
} scanner;

static bool is_in(char c, const char *set) { return c && strchr(set, c); }

/* The next character that is not white space, or 0 at the end. */
static char peek(scanner *in) {
    for (; in->at < in->end; in->at++)
        if (*in->at != ' ' && *in->at != '\n' && *in->at != '\r' && *in->at != '\t') return *in->at;
    return 0;
}

static bool accept(scanner *in, char c) {
    if (peek(in) != c) return false;
    in->at++;
    return true;
}

static bool fail_expecting(scanner *in, const char *what) {
    size_t line = 1;
    for (const char *at = in->file; at < in->at; at++) line += *at == '\n';
    if (in->at >= in->end) gr_fail("the JSON is truncated: it ends where %s should be", what);
    else
        gr_fail("invalid JSON at line %zu, byte %td: expected %s", line, in->at - in->file + 1,
                what);
    return false;
}

static bool expect(scanner *in, char c) {
    return accept(in, c) || fail_expecting(in, (char[]){'\'', c, '\'', '\0'});
}

/* For a loop over a list's or a record's items: whether there is another. */
static bool has_item(scanner *in, size_t count, char closing) {
    return !gr_failed() && !accept(in, closing) && (count == 0 || expect(in, ','));
}

/* ---- Strings and numbers ---- */

/* Moves past a string, from its opening quote. False if it does not end. */
static bool skip_string(scanner *in) {
    for (in->at++; in->at < in->end; in->at++) {
        if (*in->at == '"') return in->at++, true;
        if (*in->at == '\\' && in->at + 1 < in->end) in->at++;
    }
    return false;
}

/* The number in the \uXXXX at `at`, or -1. */
static int32_t escaped_unit(const char *at, const char *end) {
    int32_t unit = 0;
    if (end - at < 6 || at[0] != '\\' || at[1] != 'u') return -1;
    for (int i = 2; i < 6; i++) {
        if (!is_in(at[i], "0123456789abcdefABCDEF")) return -1;
        unit = 16 * unit + (at[i] <= '9' ? at[i] - '0' : (at[i] | 0x20) - 'a' + 10);
    }
    return unit;
}

/* The character that the escape at `*at` stands for, or -1. */
static int32_t unescape(const char **at, const char *end) {
    static const char LETTERS[] = "\"\\/bfnrt", MEANINGS[] = "\"\\/\b\f\n\r\t";
    int32_t code = escaped_unit(*at, end);
    if (code < 0) {
        char letter = (*at)[1];
        *at += 2;
        return is_in(letter, LETTERS) ? MEANINGS[strchr(LETTERS, letter) - LETTERS] : -1;
    }
    *at += 6;
    if (code < 0xd800 || code > 0xdfff) return code;
    int32_t low = escaped_unit(*at, end);
    if (code >= 0xdc00 || low < 0xdc00 || low > 0xdfff) return -1;
    *at += 6;
    return 0x10000 + (code - 0xd800) * 0x400 + (low - 0xdc00);
}

/* The string stays valid until the next one is read with the same `space`. */
static bool read_string(scanner *in, array *space, piece *text) {
    if (peek(in) != '"') return fail_expecting(in, "a string");
    const char *at = in->at + 1;
    if (!skip_string(in)) return fail_expecting(in, "'\"'");
    const char *end = in->at - 1;
    *text = (piece){at, (size_t)(end - at)};
    if (!memchr(at, '\\', text->length)) return true;
    char *out = array_reset(space, text->length);
    if (!out) return false;
    while (at < end) {
        if (*at != '\\') {
            *out++ = *at++;
            continue;
        }
        int32_t code = unescape(&at, end);
        if (code < 0) return fail_expecting(in, "a valid escape in the string before");
        out += utf8proc_encode_char(code, (uint8_t *)out);
    }
    *text = (piece){space->data, (size_t)(out - (char *)space->data)};
    return true;
}

static bool at_digit(const scanner *in) {
    return in->at < in->end && *in->at >= '0' && *in->at <= '9';
}

/* Appends digits to `number` while it has room. Returns how many, and counts the rest. */
static int read_digits(scanner *in, uint64_t *number, int *dropped) {
    int taken = 0;
    if (!at_digit(in)) fail_expecting(in, "a number");
    for (*dropped = 0; at_digit(in); in->at++) {
        if (*number >= UINT64_MAX / 10) ++*dropped;
        else *number = 10 * *number + (uint64_t)(*in->at - '0'), taken++;
    }
    return taken;
}

/* This rounds twice, as the JSON reader of `tokenizers` does. The last bit of a Unigram score
 * decides between ways of cutting a word that would otherwise tie. */
static double read_number(scanner *in) {
    double sign = accept(in, '-') ? -1 : 1;
    uint64_t digits = 0, written = 0;
    int dropped;
    read_digits(in, &digits, &dropped);
    double exponent = dropped;
    if (accept(in, '.')) exponent -= read_digits(in, &digits, &dropped);
    if (accept(in, 'e') || accept(in, 'E')) {
        bool is_negative = !accept(in, '+') && accept(in, '-');
        read_digits(in, &written, &dropped);
        exponent += is_negative ? -(double)written : (double)written;
    }
    double scale = exponent == 0 ? 1 : pow(10, fabs(exponent));
    double number = sign * (exponent < 0 ? (double)digits / scale : (double)digits * scale);
    if (!isfinite(number)) fail_expecting(in, "a smaller number");
    return number;
}

/* ---- Finding the two parts ---- */

/* Moves past a value without checking it. False if it does not end. */
static bool skip_value(scanner *in) {
    for (size_t depth = 0; in->at < in->end;) {
        char c = *in->at;
        if (depth == 0 && (c == ',' || c == '}' || c == ']')) return true;
        if (c == '{' || c == '[') depth++;
        if (c == '}' || c == ']') depth--;
        if (c == '"') skip_string(in);
        else in->at++;
    }
    return false;
}

/* Moves past a key and its colon, and gives the key as it is written. */
static bool read_key(scanner *in, piece *key) {
    if (peek(in) != '"') return false;
    const char *start = in->at + 1;
    if (!skip_string(in)) return false;
    *key = (piece){start, (size_t)(in->at - 1 - start)};
    return accept(in, ':');
}

static bool is_named(piece key, const char *name) {
    return key.length == strlen(name) && memcmp(key.bytes, name, key.length) == 0;
}

void locate_model(const char *json, size_t length, gr_text_range *vocab, gr_text_range *merges) {
    scanner in = {json, json, json + length};
    piece key = {"", 0};
    for (bool more = accept(&in, '{'); more && read_key(&in, &key) && !is_named(key, "model");)
        more = skip_value(&in) && accept(&in, ',');
    for (bool more = is_named(key, "model") && accept(&in, '{'); more && read_key(&in, &key);) {
        bool is_collection = is_in(peek(&in), "[{");
        uint32_t start = (uint32_t)(in.at - json);
        if (!skip_value(&in)) return;
        gr_text_range value = {start, (uint32_t)(in.at - json)};
        if (is_collection && is_named(key, "vocab")) *vocab = value;
        if (is_collection && is_named(key, "merges")) *merges = value;
        more = accept(&in, ',');
    }
}

/* ---- Reading them ---- */

/* Without the blanks at its end. */
static piece read_line(scanner *in) {
    const char *newline = memchr(in->at, '\n', (size_t)(in->end - in->at));
    piece line = {in->at, (size_t)((newline ? newline : in->end) - in->at)};
    while (line.length > 0 && is_in(line.bytes[line.length - 1], "\r\t ")) line.length--;
    in->at = newline ? newline + 1 : in->end;
    return line;
}

static int finish(scanner *in) {
    if (peek(in)) fail_expecting(in, "nothing more");
    array_free(&in->unescaped[0]);
    array_free(&in->unescaped[1]);
    return gr_failed() ? -1 : 0;
}

static void add_to_model(gr_tokenizer *self, piece text, double id, double score) {
    token_entry *entry = define_token(self, text, id);
    if (entry) entry->in_model = true, entry->score = score;
}

/* A token on each line, or { token: id, ... }, or Unigram's [[token, score], ...]. */
int read_vocabulary(gr_tokenizer *self, const char *file, gr_text_range part, bool is_json) {
    scanner in = {file, file + part.start, file + part.end};
    piece text;
    if (!is_json) {
        for (size_t id = 0; in.at < in.end && !gr_failed(); id++)
            add_to_model(self, read_line(&in), (double)id, 0);
    } else if (accept(&in, '[')) {
        for (size_t id = 0; has_item(&in, id, ']'); id++) {
            if (expect(&in, '[') && read_string(&in, in.unescaped, &text) && expect(&in, ','))
                add_to_model(self, text, (double)id, read_number(&in));
            expect(&in, ']');
        }
    } else if (expect(&in, '{')) {
        for (size_t count = 0; has_item(&in, count, '}'); count++)
            if (read_string(&in, in.unescaped, &text) && expect(&in, ':'))
                add_to_model(self, text, read_number(&in), 0);
    }
    if (vocabulary_size(self) == 0) gr_fail("the vocabulary is empty");
    return finish(&in);
}

static void add_spaced_merge(gr_tokenizer *self, piece both, uint32_t rank) {
    const char *space = memchr(both.bytes, ' ', both.length);
    size_t middle = space ? (size_t)(space - both.bytes) : both.length;
    add_merge(self, slice(both, 0, middle), slice(both, middle + (space != NULL), both.length),
              rank);
}

/* "left right" on each line, or a list whose items are "left right" or ["left", "right"]. */
int read_merges(gr_tokenizer *self, const char *file, gr_text_range part, bool is_json) {
    scanner in = {file, file + part.start, file + part.end};
    piece left, right;
    uint32_t count = 0;
    while (!is_json && in.at < in.end && !gr_failed()) {
        piece line = read_line(&in);
        bool is_header = line.length >= 8 && memcmp(line.bytes, "#version", 8) == 0 && count == 0;
        if (line.length > 0 && !is_header) add_spaced_merge(self, line, ++count);
    }
    for (bool is_list = is_json && expect(&in, '['); is_list && has_item(&in, count, ']');) {
        bool is_pair = accept(&in, '[');
        if (!read_string(&in, &in.unescaped[0], &left)) break;
        if (!is_pair) add_spaced_merge(self, left, ++count);
        else if (expect(&in, ',') && read_string(&in, &in.unescaped[1], &right) && expect(&in, ']'))
            add_merge(self, left, right, ++count);
    }
    return finish(&in);
}
