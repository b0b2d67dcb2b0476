/* Giving each column of a CSV file a name of its own. */
#include <stdio.h>
#include <string.h>

#include "runtime/core/pool.h"
#include "runtime/io/csv/table.h"

enum { SUFFIX_ROOM = 32 };

static csv_cell cell_of(const char *text) { return (csv_cell){text, text + strlen(text), false}; }

/* A name that is taken gets a suffix, as in pandas: x, x.1, x.2. `taken` starts with the names that
 * are written, so that one made here never takes the place of a later column's own. */
static void name_column(table *t, int j, csv_cell name, csv_strings *taken, int *repeats) {
    char *text = gr_scratch((size_t)(name.end - name.begin) + SUFFIX_ROOM, 1), *suffix = text;
    if (!text) return;
    t->columns[j].unnamed = csv_is_empty(name);
    if (t->columns[j].unnamed) suffix += sprintf(text, "column%d", j + 1);
    else if (gr_csv_intern(&t->strings, name) == j) return;
    else suffix = mempcpy(text, name.begin, (size_t)(name.end - name.begin));
    int64_t fresh = (int64_t)taken->count;
    name = (csv_cell){text, suffix, name.quoted};
    int64_t stem = gr_csv_intern(taken, name);
    for (int64_t index = stem; index >= 0 && index < fresh; index = gr_csv_intern(taken, name))
        name.end = suffix + sprintf(suffix, ".%d", ++repeats[stem]);
    gr_csv_intern(&t->strings, name);
}

static void declare(table *t, const char *option, gr_csv_words names, enum declared as) {
    const char *name = names.joined;
    for (int i = 0; i < names.count && !gr_failed(); i++, name += strlen(name) + 1) {
        int64_t j = gr_csv_intern(&t->strings, cell_of(name));
        if (j < 0 ||
            !GR_REQUIRE(j < t->width, "'%s' names \"%s\", which is no column", option, name))
            return;
        if (t->columns[j].declared && t->columns[j].declared != as)
            gr_fail("\"%s\" is in both 'text' and 'numbers'", name);
        t->columns[j].declared = as;
    }
}

void gr_csv_name_columns(table *t, const csv_cell *header, int count) {
    gr_csv_words given = t->options->names;
    csv_cell *names = gr_scratch((size_t)t->width, sizeof *names);
    int *repeats = gr_scratch(2 * (size_t)t->width, sizeof *repeats);
    if (given.count > 0 && given.count != t->width)
        gr_fail("'names' has %d, but line %lld has %d cells", given.count, (long long)t->model,
                t->width);
    if (!names || !repeats) return;
    csv_strings taken = {0};
    for (int j = 0, unnamed = t->width - count; j < t->width && !gr_failed(); j++) {
        csv_cell name = given.count    ? cell_of(given.joined)
                        : j >= unnamed ? header[j - unnamed]
                                       : cell_of("");
        if (given.count) given.joined = name.end + 1;
        names[j] = gr_csv_trim(name);
        gr_csv_intern(&taken, names[j]);
    }
    for (int j = 0; j < t->width && !gr_failed(); j++) {
        size_t mark = gr_pool_begin();
        name_column(t, j, names[j], &taken, repeats);
        gr_pool_end(mark);
    }
    gr_csv_free_strings(&taken);
    declare(t, "text", t->options->text, AS_TEXT);
    declare(t, "numbers", t->options->numbers, AS_NUMBERS);
}
