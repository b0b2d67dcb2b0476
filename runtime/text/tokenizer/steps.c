/* The steps that rewrite a text, while keeping track of where each byte came from.
 *
 * The rules for origins are those of `tokenizers`, so that tokens get the same offsets. A character
 * that replaces another takes its origin, and an inserted one takes that of the character before.
 */
#include "runtime/text/tokenizer/internal.h"

int add_step(gr_tokenizer *self, gr_text_stage stage, const gr_text_step *settings) {
    int position = self->step_count[stage];
    if (!GR_REQUIRE(position < MOST_STEPS, "it has more than %d steps", MOST_STEPS)) return -1;
    step *rule = &self->steps[stage][self->step_count[stage]++];
    rule->settings = *settings;
    rule->settings.regex = rule->settings.literal = rule->settings.text = NULL;
    const char *literal = settings->literal, *text = settings->text ? settings->text : "";
    if (!check_utf8((piece){text, strlen(text)})) return -1;
    if (settings->regex) rule->regex = compile_regex(settings->regex, stage == GR_DECODER);
    if (literal && check_utf8((piece){literal, strlen(literal)}))
        array_append(&rule->literal, literal, strlen(literal));
    if (settings->kind == GR_TEXT_PRECOMPILED) read_character_map(&rule->text, text);
    else array_append(&rule->text, text, strlen(text));
    return gr_failed() ? -1 : position;
}

/* ---- Writing ---- */

static bool write_bytes(job *work, rewritten *out, const void *bytes, size_t length) {
    return GR_REQUIRE(out->bytes.bytes + length < INT32_MAX, "the text has grown past 2 GB") &&
           spend(work, length) && array_append(&out->bytes, bytes, length);
}

static void copy(job *work, rewritten *out, piece text) {
    if (write_bytes(work, out, text.bytes, text.length) && text.origins)
        array_append(&out->origins, text.origins, text.length * sizeof(gr_text_range));
}

/* Writes bytes that come from byte `at` of the source. At -1, they come from an empty range. */
static bool insert(job *work, rewritten *out, piece new, piece source, ptrdiff_t at) {
    if (!write_bytes(work, out, new.bytes, new.length)) return false;
    if (!source.origins) return true;
    gr_text_range origin = source.origins[at < 0 ? 0 : at];
    if (at < 0) origin.end = origin.start;
    gr_text_range *origins = array_extend(&out->origins, new.length * sizeof origin);
    for (size_t i = 0; origins && i < new.length; i++) origins[i] = origin;
    return origins;
}

static bool insert_character(job *work, rewritten *out, int32_t code, piece source, ptrdiff_t at) {
    uint8_t bytes[4];
    piece character = {(const char *)bytes, (size_t)utf8proc_encode_char(code, bytes)};
    return insert(work, out, character, source, at);
}

bool add_edit(job *work, int32_t code, int32_t change) {
    edit *next = spend(work, 1) ? array_extend(&work->scratch[0], sizeof(edit)) : NULL;
    if (next) *next = (edit){code, change};
    return next;
}

static void apply_edits(job *work, piece text, rewritten *out) {
    const edit *edits = work->scratch[0].data;
    size_t at = 0;
    for (size_t i = 0; i < COUNT(work->scratch[0], edit); i++) {
        bool is_inserted = edits[i].change > 0 || at == text.length;
        if (!insert_character(work, out, edits[i].code, text, (ptrdiff_t)at - is_inserted)) return;
        for (int32_t n = edits[i].change; n <= 0 && at < text.length; n++)
            at = next_character(text, at);
    }
}

/* ---- The steps. Those that return false have left the text as it was. ---- */

static piece text_of_step(const step *rule) { return (piece){rule->text.data, rule->text.bytes}; }

static bool replace(job *work, const step *rule, piece text, rewritten *out) {
    matches walk = {rule, text};
    size_t done = 0;
    bool changed = false;
    for (; next_match(work, &walk); done = walk.end, changed = true) {
        copy(work, out, slice(text, done, walk.start));
        insert(work, out, text_of_step(rule), text, (ptrdiff_t)walk.end - 1);
        if (rule->settings.kind != GR_TEXT_SURROUND) continue;
        copy(work, out, slice(text, walk.start, walk.end));
        insert(work, out, text_of_step(rule), text, (ptrdiff_t)walk.end - 1);
    }
    if (changed) copy(work, out, slice(text, done, text.length));
    return changed;
}

static bool prepend(job *work, const step *rule, piece text, rewritten *out) {
    piece prefix = text_of_step(rule);
    if (rule->settings.unless_present && text.length >= prefix.length &&
        memcmp(text.bytes, prefix.bytes, prefix.length) == 0)
        return false;
    if (rule->settings.first_only && text.origins && text.origins[0].start > 0) return false;
    insert(work, out, prefix, text, 0);
    copy(work, out, text);
    return true;
}

/* GPT-2's alphabet: a byte that is visible in Latin-1 is itself, and the rest count from U+0100. */
static int32_t visible_character(unsigned char byte) {
    if (byte <= ' ') return 0x100 + byte;
    if (byte >= 0x7f && byte <= 0xa0) return 0x121 + byte - 0x7f;
    return byte == 0xad ? 0x143 : byte;
}

static void byte_level(job *work, piece text, rewritten *out) {
    for (size_t at = 0; at < text.length; at++)
        if (!insert_character(work, out, visible_character(text.bytes[at]), text, (ptrdiff_t)at))
            return;
}

static bool is_ascii(piece text) {
    size_t at = 0;
    while (at < text.length && !(text.bytes[at] & 0x80)) at++;
    return at == text.length;
}

piece rewrite(job *work, const step *rule, piece text, rewritten *out) {
    if (text.length == 0) return text;
    out->bytes.bytes = out->origins.bytes = work->scratch[0].bytes = 0;
    bool changed = true;
    switch (rule->settings.kind) {
    case GR_TEXT_PREPEND: changed = prepend(work, rule, text, out); break;
    case GR_TEXT_BYTE_LEVEL: byte_level(work, text, out); break;
    case GR_TEXT_LOWERCASE: lowercase(work, text); break;
    case GR_TEXT_PRECOMPILED: map_characters(work, &rule->text, text); break;
    case GR_TEXT_NORMAL_FORM:
        changed = !is_ascii(text);
        if (changed) normal_form(work, &rule->settings, text);
        break;
    default: changed = replace(work, rule, text, out);
    }
    apply_edits(work, text, out);
    if (gr_failed() || (changed && out->bytes.bytes == 0)) return slice(text, 0, 0);
    if (!changed) return text;
    return (piece){out->bytes.data, out->bytes.bytes, text.origins ? out->origins.data : NULL};
}

piece normalize(job *work, piece text) {
    const gr_tokenizer *self = work->tokenizer;
    for (int i = 0; i < self->step_count[GR_NORMALIZER]; i++) {
        rewritten *unused = &work->normalized[text.bytes == work->normalized[0].bytes.data];
        text = rewrite(work, &self->steps[GR_NORMALIZER][i], text, unused);
    }
    return text;
}
