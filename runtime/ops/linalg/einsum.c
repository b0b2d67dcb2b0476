/* einsum: diagonals for repeated subscripts, then one batched matmul for each pair. */
#include <math.h>
#include <string.h>

#include "runtime/ops/ops.h"

/* A label is a letter, or one of the axes that "..." stands for, which line up at their last. */
static const char LETTERS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
enum { N_LETTERS = sizeof LETTERS - 1, N_LABELS = N_LETTERS + GR_MAX_RANK };

typedef uint64_t label_set;
_Static_assert(N_LABELS <= 64, "a set of labels is one word");

typedef struct term {
    gr_tensor *x;
    gr_ints labels;
} term;

typedef struct problem {
    term *terms;
    int count;
    int64_t size[N_LABELS];
    label_set seen, repeated;
    gr_ints output;
} problem;

static label_set only(int64_t label) { return (label_set)1 << label; }

static label_set set_of(gr_ints labels) {
    label_set set = 0;
    for (int i = 0; i < labels.count; i++) set |= only(labels.at[i]);
    return set;
}

static int place_of(gr_ints labels, int64_t label) {
    int place = 0;
    while (place < labels.count && labels.at[place] != label) place++;
    return place;
}

typedef struct subscripts {
    gr_ints letters;
    int dots; /* how many letters come before "...", or -1 */
} subscripts;

/* Reads up to a comma, an arrow or the end. */
static subscripts read_subscripts(const char **text) {
    subscripts s = {.dots = -1};
    for (; **text && **text != ',' && strncmp(*text, "->", 2) != 0 && !gr_failed(); ++*text) {
        const char *letter = strchr(LETTERS, **text);
        if (letter) {
            gr_ints_push(&s.letters, letter - LETTERS);
        } else if (s.dots < 0 && strncmp(*text, "...", 3) == 0) {
            s.dots = s.letters.count;
            *text += 2;
        } else if (**text != ' ') {
            gr_fail("subscripts are letters and at most one \"...\", but the equation goes on with "
                    "\"%s\"",
                    *text);
        }
    }
    return s;
}

static gr_ints labels_of(subscripts s, int dotted_axes) {
    for (int i = 1; i <= dotted_axes && s.dots >= 0; i++)
        gr_ints_insert(&s.letters, s.dots, N_LABELS - i);
    return s.letters;
}

/* Notes the sizes of an operand's labels. A size of 1 broadcasts, though not within one operand. */
static void note_sizes(problem *p, int operand) {
    const term *t = &p->terms[operand];
    for (int axis = 0; axis < t->labels.count; axis++) {
        int64_t label = t->labels.at[axis], size = t->x->shape[axis];
        int first = place_of(t->labels, label);
        int64_t known = first < axis            ? t->x->shape[first]
                        : p->seen & only(label) ? p->size[label]
                                                : 1;
        if (size != known && (first < axis || (size != 1 && known != 1)))
            gr_fail(
                "subscript '%.*s' has size %lld in operand %lld (shape %s) but %lld before that",
                label < N_LETTERS ? 1 : 3, label < N_LETTERS ? LETTERS + label : "...",
                (long long)size, gr_shown(operand), gr_shape_text(t->x), (long long)known);
        if (first == axis) p->size[label] = size == 1 ? known : size;
        p->repeated |= p->seen & only(label);
        p->seen |= only(label);
    }
}

/* Without an arrow, the output is "..." and then the letters that occur once, in order. */
static void read_output(problem *p, const char *text) {
    subscripts s = {.dots = 0};
    if (*text) {
        text += 2;
        s = read_subscripts(&text);
        if (*text) gr_fail("the output must end the equation, which goes on with \"%s\"", text);
    } else {
        for (int label = 0; label < N_LETTERS; label++)
            if (p->seen & ~p->repeated & only(label)) gr_ints_push(&s.letters, label);
    }
    for (int i = 0; i < s.letters.count; i++) {
        int64_t label = s.letters.at[i];
        if (!(p->seen & only(label)))
            gr_fail("output subscript '%c' is in no operand", LETTERS[label]);
        if (place_of(s.letters, label) < i)
            gr_fail("output subscript '%c' is given twice", LETTERS[label]);
    }
    p->output = labels_of(s, __builtin_popcountll(p->seen >> N_LETTERS));
}

static bool read_equation(problem *p, const char *text, gr_tensor **operands) {
    int described = 1;
    for (const char *at = text; *at && *at != '>'; at++) described += *at == ',';
    if (!GR_REQUIRE(described == p->count,
                    "the equation has subscripts for %d operand%s, but there are %d tensors",
                    described, described == 1 ? "" : "s", p->count))
        return false;
    for (int i = 0; i < p->count && !gr_failed(); i++) {
        if (i > 0) text++;
        subscripts s = read_subscripts(&text);
        term *t = &p->terms[i];
        *t = (term){operands[i], labels_of(s, operands[i]->rank - s.letters.count)};
        if (GR_REQUIRE(t->labels.count == t->x->rank, "operand %lld has shape %s but %d subscripts",
                       gr_shown(i), gr_shape_text(t->x), s.letters.count))
            note_sizes(p, i);
    }
    if (!gr_failed()) read_output(p, text);
    return !gr_failed();
}

static gr_ints shape_of(const problem *p, gr_ints labels) {
    for (int i = 0; i < labels.count; i++) labels.at[i] = p->size[labels.at[i]];
    return labels;
}

static double elements_in(const problem *p, label_set set) {
    double count = 1;
    for (; set; set &= set - 1) count *= (double)p->size[__builtin_ctzll(set)];
    return count;
}

/* `list`, and then those of `labels` that are in the set. */
static gr_ints followed_by(gr_ints list, gr_ints labels, label_set set) {
    for (int i = 0; i < labels.count; i++)
        if (set & only(labels.at[i])) gr_ints_push(&list, labels.at[i]);
    return list;
}

static gr_tensor *arranged(term t, gr_ints labels) {
    for (int i = 0; i < labels.count; i++) labels.at[i] = place_of(t.labels, labels.at[i]);
    return gr_permute(t.x, labels);
}

/* Drops axes of size 1, which settles broadcasting, and takes the diagonal of each repeat. */
static term simplified(term t) {
    gr_ints shape = gr_shape(t.x);
    for (int axis = shape.count - 1; axis >= 0; axis--) {
        if (shape.at[axis] != 1) continue;
        gr_ints_remove(&shape, axis);
        gr_ints_remove(&t.labels, axis);
    }
    t.x = gr_reshape(t.x, shape);
    for (int axis = 1; axis < t.labels.count; axis++) {
        int64_t label = t.labels.at[axis];
        int first = place_of(t.labels, label);
        if (first == axis) continue;
        t.x = gr_move_axis(gr_diagonal(t.x, 0, first, axis), -1, first);
        gr_ints_remove(&t.labels, axis--);
    }
    return t;
}

static term summed(term t, label_set kept) {
    gr_ints axes = {0};
    for (int axis = 0; axis < t.labels.count; axis++)
        if (!(kept & only(t.labels.at[axis]))) gr_ints_push(&axes, axis);
    return (term){axes.count ? gr_sum(t.x, axes, false) : t.x,
                  followed_by(GR_SCALAR, t.labels, kept)};
}

/* batch x rows x inner, times batch x inner x columns. */
static term contracted(const problem *p, term a, term b, label_set kept) {
    label_set in_a = set_of(a.labels), in_b = set_of(b.labels), inner = in_a & in_b & ~kept;
    gr_ints batch = followed_by(GR_SCALAR, a.labels, in_a & in_b & kept);
    gr_ints to_rows = followed_by(batch, a.labels, ~in_b),
            to_inner = followed_by(batch, a.labels, inner);
    gr_tensor *left = gr_three_axes(arranged(a, followed_by(to_rows, a.labels, inner)), batch.count,
                                    to_rows.count);
    gr_tensor *right = gr_three_axes(arranged(b, followed_by(to_inner, b.labels, ~in_a)),
                                     batch.count, to_inner.count);
    gr_ints labels = followed_by(to_rows, b.labels, ~in_a);
    return (term){
        gr_reshape(inner ? gr_matmul(left, right) : gr_mul(left, right), shape_of(p, labels)),
        labels};
}

/* The labels that at least one, two and three of the terms have. */
typedef struct usage {
    label_set once, twice, thrice;
} usage;

static usage usage_of(const problem *p) {
    usage u = {0};
    for (int i = 0; i < p->count; i++) {
        label_set set = set_of(p->terms[i].labels);
        u = (usage){u.once | set, u.twice | (u.once & set), u.thrice | (u.twice & set)};
    }
    return u;
}

/* Greedily: the pair whose result is smallest beside the two that it replaces. */
static void contract_one_pair(problem *p) {
    usage u = usage_of(p);
    label_set needed = set_of(p->output) | u.thrice, kept = 0;
    int first = 0, second = 0;
    double least = INFINITY;
    for (int i = 0; i < p->count; i++) {
        for (int j = i + 1; j < p->count; j++) {
            label_set a = set_of(p->terms[i].labels), b = set_of(p->terms[j].labels);
            label_set result = (a ^ b) | (a & b & needed);
            double growth = elements_in(p, result) - elements_in(p, a) - elements_in(p, b);
            if (growth >= least) continue;
            least = growth;
            kept = result;
            first = i;
            second = j;
        }
    }
    p->terms[first] = contracted(p, p->terms[first], p->terms[second], kept);
    p->terms[second] = p->terms[--p->count];
}

static void einsum_decompose(gr_call *c) {
    problem p = {gr_scratch((size_t)c->n_in, sizeof(term)), c->n_in};
    if (!p.terms || !read_equation(&p, ((const gr_text *)c->attrs)->at, c->in)) return;
    gr_dtype dtype = gr_common_dtype((gr_tensors){c->n_in, c->in});
    for (int i = 0; i < p.count && !gr_failed(); i++) {
        if (p.count > 1) p.terms[i].x = gr_cast(p.terms[i].x, gr_compute_dtype(dtype));
        p.terms[i] = simplified(p.terms[i]);
    }
    label_set kept = set_of(p.output) | usage_of(&p).twice;
    for (int i = 0; i < p.count; i++) p.terms[i] = summed(p.terms[i], kept);
    while (p.count > 1 && !gr_failed()) contract_one_pair(&p);
    gr_tensor *y =
        arranged(p.terms[0], followed_by(GR_SCALAR, p.output, set_of(p.terms[0].labels)));
    y = gr_reshape(y, shape_of(&p, p.output));
    gr_return(c, c->n_in > 1 ? gr_cast(y, dtype) : y);
}

GR_OP(einsum, .doc = "Sums of products, in Einstein's notation: einsum(\"ij,jk->ik\", a, b).",
      GR_PARAMS(GR_INPUT(equation, TEXT), GR_INPUT(operands, TENSORS, .spread = true)),
      .attrs_size = sizeof(gr_text), .decompose = einsum_decompose, .autocast = GR_LOW_PRECISION);
