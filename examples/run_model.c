/* Runs a model that grain.export wrote, with grain's C interface alone.
 * Usage: run_model MODEL.h5 [SHAPE...] < numbers
 * It reads the values of each input, and prints each output on a line. An input has the shape that
 * is given for it, such as 2x3, or else that of the exported example. */
#include <grain.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_INPUTS = 16 };

static gr_ints parse_shape(char *text) {
    gr_ints shape = {0};
    do shape.at[shape.count++] = strtoll(text, &text, 10);
    while (*text++ == 'x' && shape.count < GR_MAX_RANK);
    return shape;
}

/* NULL if there are too few numbers. */
static gr_tensor *read_input(gr_ints shape, gr_dtype dtype) {
    size_t count = (size_t)gr_numel(gr_empty(shape, dtype, GR_CPU)), done = 0;
    double *values = calloc(count + 1, sizeof *values);
    for (char word[64], *end; values && done < count && scanf("%63s", word) == 1; done++) {
        values[done] = strtod(word, &end);
        if (*end) break;
    }
    gr_tensor *x = done == count ? gr_cast(gr_from_data(values, shape, GR_FLOAT64), dtype) : NULL;
    free(values);
    return x;
}

static void print_output(gr_tensor *y) {
    size_t count = (size_t)gr_numel(y);
    double *values = calloc(count + 1, sizeof *values);
    if (values) gr_read(y, values, GR_FLOAT64);
    for (size_t i = 0; values && i < count; i++) printf("%s%.9g", i ? " " : "", values[i]);
    printf("\n");
    free(values);
}

int main(int argc, char **argv) {
    if (argc < 2) return fprintf(stderr, "usage: run_model MODEL.h5 [SHAPE...] < numbers\n"), 2;
    size_t mark = gr_pool_begin();
    gr_model *model = gr_model_load(argv[1]);

    gr_tensor *tensors[MOST_INPUTS];
    gr_tensors inputs = {0, tensors};
    const char *problem = NULL;
    for (int i = 0; i < gr_model_input_count(model) && i < MOST_INPUTS; i++) {
        gr_ints shape = i + 2 < argc ? parse_shape(argv[i + 2]) : gr_model_input_shape(model, i);
        tensors[i] = read_input(shape, gr_model_input_dtype(model, i));
        if (!tensors[inputs.count++]) problem = "there are too few numbers on standard input";
    }
    gr_tensors outputs = gr_model_run(model, inputs);
    for (int i = 0; i < outputs.count; i++) print_output(outputs.at[i]);

    if (!problem) problem = gr_error();
    if (problem) fprintf(stderr, "run_model: %s\n", problem);
    gr_model_free(model);
    gr_pool_end(mark);
    return problem != NULL;
}
