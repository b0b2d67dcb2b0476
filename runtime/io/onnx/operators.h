/* What ONNX's operators are written with. Each is a function that calls grain's ops by OP. */
#pragma once

#include <math.h>

#include "kernels/common/half.h"
#include "runtime/io/onnx/nodes.h"
#include "runtime/ops/ops.h"

typedef struct gr_onnx_call {
    const gr_onnx_graph *graph;
    const gr_onnx_node *node;
    gr_tensors given, out; /* see IN for the first; the second has room for each output */
    gr_device device;
} gr_onnx_call;

/* An operator's traits. */
enum {
    GR_ONNX_OF_SHAPE = 1,         /* its result is static whatever its input is */
    GR_ONNX_RANDOM = 2,           /* it is never static */
    GR_ONNX_GROWS = 4,            /* small inputs may give a large result, so it is not folded */
    GR_ONNX_HAS_VALUE = 8,        /* an attribute gives its node a tensor */
    GR_ONNX_HAS_BODIES = 16,      /* its attributes hold subgraphs */
    GR_ONNX_SHAPED_BY_VALUES = 32 /* its result's shape depends on its inputs' values */
};

enum { GR_ONNX_MANY = INT_MAX };

typedef struct gr_onnx_operator {
    /* grain's own operators start with a dot, and no file may name them. */
    const char *name;
    /* Returns the first output, and leaves any others in `out`. */
    gr_tensor *(*run)(gr_onnx_call *c);
    /* How many inputs it needs, and how many it may have if that is more. */
    int required, inputs;
    /* All that it follows, each with its possible values if few: "axis mode=edge|wrap". */
    const char *attributes;
    /* For a `run` that serves several operators, the grain op to call. */
    const char *same;
    /* How many it may have, if more than one. */
    int outputs;
    /* A bit for each input that the host reads, or that is never trained. */
    unsigned fixed;
    unsigned traits;
    /* The first opset in which it has this meaning, if its attributes do not tell. */
    int oldest;
} gr_onnx_operator;

/* Searches the lists with which the files in operators/ end. NULL if there is none. */
const gr_onnx_operator *gr_onnx_find_operator(const char *name);

#define GR_ONNX_WINDOW                                                                             \
    "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations kernel_shape pads strides"

/* Bits for `fixed`. */
#define FROM(first) (~0U << (first))
#define AT(i) (1U << (i))

/* ---- Inputs. The call is `c`. ---- */

/* Input i on the call's device, or NULL. */
#define IN(i) gr_onnx_input(c, i)
gr_tensor *gr_onnx_input(const gr_onnx_call *c, int i);
static inline bool gr_onnx_has(const gr_onnx_call *c, int i) {
    return i < c->given.count && c->given.at[i];
}
static inline bool gr_onnx_wants(const gr_onnx_call *c, int output) {
    return c->node->wanted >> output & 1;
}
/* Whether the host can read it even while a function is being compiled. */
bool gr_onnx_is_known(const gr_onnx_call *c, int i);

/* These read an input's values, which are in the pool. An absent one has none. */
typedef struct gr_onnx_values {
    int64_t count;
    union {
        int64_t *whole;
        double *real;
    };
} gr_onnx_values;
gr_onnx_values gr_onnx_read_input(const gr_onnx_call *c, int i, gr_dtype dtype);
gr_ints gr_onnx_input_ints(const gr_onnx_call *c, int i);
double gr_onnx_input_number(const gr_onnx_call *c, int i, double fallback);
/* Values from the host, on the call's device. */
gr_tensor *gr_onnx_upload(const gr_onnx_call *c, const void *data, gr_ints shape, gr_dtype dtype);
/* Runs a body with these inputs and its captures. */
gr_tensors gr_onnx_run_body(const gr_onnx_call *c, const gr_onnx_graph *body, gr_tensors inputs);
/* One of the outputs that it gave, on the call's device; and the first of them as a condition. */
gr_tensor *gr_onnx_body_output(const gr_onnx_call *c, const gr_onnx_graph *body, gr_tensors outputs,
                               int i);
bool gr_onnx_body_condition(const gr_onnx_graph *body, gr_tensors outputs);

/* ---- Attributes ---- */

double gr_onnx_number(const gr_onnx_node *node, const char *name, double fallback);
#define NUMBER(name, fallback) gr_onnx_number(c->node, name, fallback)
#define WHOLE(name, fallback) gr_onnx_whole(c->node, name, fallback)
int64_t gr_onnx_whole(const gr_onnx_node *node, const char *name, int64_t fallback);
/* Whether a string is this one. An absent attribute is its operator's first choice. */
#define IS(name, word) gr_onnx_is(c->node, name, word)
bool gr_onnx_is(const gr_onnx_node *node, const char *name, const char *word);
/* An attribute's list; or else that of input i, where a later opset has moved it. */
gr_ints gr_onnx_list(const gr_onnx_call *c, const char *name, int i);
gr_dtype gr_onnx_dtype_in(const gr_onnx_call *c, const char *name, gr_dtype fallback);
/* Counts from 0 up to `rank`; 0 on failure. */
int gr_onnx_axis(int64_t axis, int rank);

/* ---- Calling an op, so that export can record it ----
 *
 * OP(sum, x, axes, FLAG(true)) is grain.sum(x, axes, true), with axes that count from 0. */

#define OPS(id, ...)                                                                               \
    ({                                                                                             \
        extern const gr_op gr_op_##id;                                                             \
        gr_onnx_invoke(&gr_op_##id, GR_ONNX_ARGS(__VA_ARGS__));                                    \
    })
#define OP(...) gr_onnx_result(OPS(__VA_ARGS__), 0)
/* The same for the op that the operator's `same` names. */
#define SAME(...) gr_onnx_result(gr_onnx_invoke(c->node->same, GR_ONNX_ARGS(__VA_ARGS__)), 0)
#define FLAG(value) ((gr_arg){GR_ARG_BOOL, .number = (value) != 0})
#define NAMED(name, value) gr_onnx_named(#name, GR_ONNX_ARG(value))

gr_tensors gr_onnx_invoke(const gr_op *op, gr_arg *args, int count);
static inline gr_tensor *gr_onnx_result(gr_tensors results, int i) {
    return i < results.count ? results.at[i] : gr_poison();
}

static inline gr_arg gr_onnx_named(const char *name, gr_arg arg) { return arg.name = name, arg; }
static inline gr_arg gr_onnx_as_is(gr_arg arg) { return arg; }
static inline gr_arg gr_onnx_of_tensor(gr_tensor *x) {
    return (gr_arg){x ? GR_ARG_TENSOR : GR_ARG_NONE, .tensor = x};
}
static inline gr_arg gr_onnx_of_tensors(gr_tensors list) {
    return (gr_arg){GR_ARG_TENSORS, list.count, .tensors = list.at};
}
static inline gr_arg gr_onnx_of_real(double number) {
    return (gr_arg){GR_ARG_NUMBER, .number = number};
}
static inline gr_arg gr_onnx_of_whole(int64_t number) { return gr_onnx_of_real((double)number); }
static inline gr_arg gr_onnx_of_text(const char *text) {
    return (gr_arg){GR_ARG_TEXT, .text = text};
}
gr_arg gr_onnx_of_ints(gr_ints list);

/* clang-format off */
#define GR_ONNX_ARG(x)                                                                             \
    _Generic((x), gr_arg: gr_onnx_as_is, gr_tensor *: gr_onnx_of_tensor, gr_tensors: gr_onnx_of_tensors, \
             gr_ints: gr_onnx_of_ints, char *: gr_onnx_of_text, const char *: gr_onnx_of_text,      \
             double: gr_onnx_of_real, default: gr_onnx_of_whole)(x)
#define GR_ONNX_1(a) GR_ONNX_ARG(a)
#define GR_ONNX_2(a, ...) GR_ONNX_ARG(a), GR_ONNX_1(__VA_ARGS__)
#define GR_ONNX_3(a, ...) GR_ONNX_ARG(a), GR_ONNX_2(__VA_ARGS__)
#define GR_ONNX_4(a, ...) GR_ONNX_ARG(a), GR_ONNX_3(__VA_ARGS__)
#define GR_ONNX_5(a, ...) GR_ONNX_ARG(a), GR_ONNX_4(__VA_ARGS__)
#define GR_ONNX_6(a, ...) GR_ONNX_ARG(a), GR_ONNX_5(__VA_ARGS__)
#define GR_ONNX_7(a, ...) GR_ONNX_ARG(a), GR_ONNX_6(__VA_ARGS__)
#define GR_ONNX_8(a, ...) GR_ONNX_ARG(a), GR_ONNX_7(__VA_ARGS__)
#define GR_ONNX_NINTH(a, b, c, d, e, f, g, h, count, ...) count
#define GR_ONNX_LIST(count, ...) (gr_arg[]){GR_ONNX_##count(__VA_ARGS__)}, count
#define GR_ONNX_COUNTED(count, ...) GR_ONNX_LIST(count, __VA_ARGS__)
#define GR_ONNX_ARGS(...) GR_ONNX_COUNTED(GR_ONNX_NINTH(__VA_ARGS__, 8, 7, 6, 5, 4, 3, 2, 1), __VA_ARGS__)
/* clang-format on */

/* ---- What several families use (operators/common.c) ---- */

gr_tensor *gr_onnx_cast(gr_tensor *x, gr_dtype dtype);
/* In float32 at least, or as float64 if it holds whole numbers. */
gr_tensor *gr_onnx_widen(gr_tensor *x);
gr_tensor *gr_onnx_full(gr_ints shape, double value, gr_dtype dtype, gr_device device);
gr_tensor *gr_onnx_iota(int64_t count, gr_device device);
/* The sizes from axis `first` up to `end`. */
gr_ints gr_onnx_sizes(const gr_tensor *x, int first, int end);
/* As a matrix, whose columns are the axes from `axis` on. */
gr_tensor *gr_onnx_matrix(gr_tensor *x, int axis);
/* A vector, shaped to broadcast along one axis of a tensor of this rank. */
gr_tensor *gr_onnx_along(gr_tensor *vector, int axis, int rank);
/* `count` elements that are `step` apart, which is positive. */
gr_tensor *gr_onnx_stride(gr_tensor *x, int axis, int64_t first, int64_t count, int64_t step);
/* Adds `value` before and after the last axes, or crops them by a negative amount. */
gr_tensor *gr_onnx_pad(gr_tensor *x, gr_ints before, gr_ints after, double value);
/* int64 indices, with `size` added to the negative ones. */
gr_tensor *gr_onnx_indices(gr_tensor *indices, int64_t size);
/* Softmax or its logarithm, by the node's `axis` and its opset's rule. */
gr_tensor *gr_onnx_softmax(const gr_onnx_call *c, gr_tensor *x, bool is_log);
/* A convolution by the node's attributes. */
gr_tensor *gr_onnx_convolve(const gr_onnx_call *c, gr_tensor *x, gr_tensor *weight,
                            gr_tensor *bias);
/* Fails unless the bodies of an If, a Loop or a Scan fit its inputs and outputs. */
void gr_onnx_check_bodies(const gr_onnx_node *node);
