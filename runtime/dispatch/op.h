/* What an op is: one constant descriptor. docs/architecture.md shows how to add one. */
#pragma once

#include <limits.h>

#include "runtime/core/device.h"
#include "runtime/core/tensor.h"

typedef struct gr_op gr_op;

/* ---- The schema: an op's parameters, in the order that callers write them ---- */

typedef enum gr_param_kind {
    GR_PARAM_TENSOR,
    GR_PARAM_OPERAND, /* a tensor or a number */
    GR_PARAM_TENSORS, /* a list, which becomes the last inputs */
    GR_PARAM_BOOL,
    GR_PARAM_NUMBER,
    GR_PARAM_INT,
    GR_PARAM_AXIS, /* this kind, POSITION and their lists count from the caller's index base */
    GR_PARAM_POSITION,
    GR_PARAM_CHOICE, /* the index of a word in `choices` */
    GR_PARAM_DTYPE,
    GR_PARAM_DEVICE,
    GR_PARAM_TEXT,
    GR_PARAM_INTERVAL, /* a list of two numbers; left out, both are NaN */
    GR_PARAM_INTS, /* a list or one number; or a word in `choices`, giving count GR_WORD(index) */
    GR_PARAM_AXES,
    GR_PARAM_POSITIONS,
    GR_PARAM_NUMBERS /* as INTS, but they may have fractions */
} gr_param_kind;

enum { GR_TEXT_SIZE = 256 };

typedef struct gr_text {
    char at[GR_TEXT_SIZE]; /* ends with a zero */
} gr_text;

typedef struct gr_interval {
    double low, high;
} gr_interval;

typedef struct gr_numbers {
    int count;
    double at[GR_MAX_RANK];
} gr_numbers;

/* The type of each kind's field in an op's attributes. */
#define GR_FIELD_BOOL bool
#define GR_FIELD_NUMBER double
#define GR_FIELD_INT int64_t
#define GR_FIELD_AXIS int
#define GR_FIELD_POSITION int64_t
#define GR_FIELD_CHOICE int
#define GR_FIELD_DTYPE gr_dtype
#define GR_FIELD_DEVICE gr_device
#define GR_FIELD_TEXT gr_text
#define GR_FIELD_INTERVAL gr_interval
#define GR_FIELD_INTS gr_ints
#define GR_FIELD_AXES gr_ints
#define GR_FIELD_POSITIONS gr_ints
#define GR_FIELD_NUMBERS gr_numbers

#define GR_WORD(index) (-1 - (index))
#define GR_NO_AXIS INT_MIN

typedef struct gr_param {
    const char *name;
    gr_param_kind kind;
    size_t offset;     /* of its field in the attributes */
    bool optional;     /* left out, a tensor is NULL, a list is empty and the rest are `fallback` */
    bool by_name_only; /* any parameter may be given by name; this one must be */
    bool spread;       /* a list that may also be written as separate arguments: view(2, 3) */
    bool takes_bool;   /* a choice that may also be false or true, which give -1 and -2 */
    double fallback;
    const char *const *choices;
} gr_param;

/* clang-format off */
#define GR_PARAMS(...) .params = (const gr_param[]){__VA_ARGS__, {0}}
#define GR_CHOICES(...) .choices = (const char *const[]){__VA_ARGS__, NULL}
#define GR_INPUT(id, type, ...) {.name = #id, .kind = GR_PARAM_##type, __VA_ARGS__}
#define GR_ATTR(attrs, id, type, ...)                                                              \
    GR_INPUT(id, type, .offset = _Generic(((attrs *)0)->id, GR_FIELD_##type: offsetof(attrs, id)), \
             __VA_ARGS__)
#define GR_OPTION(attrs, id, type, ...)                                                            \
    GR_ATTR(attrs, id, type, .optional = true, .by_name_only = true, __VA_ARGS__)
/* clang-format on */

/* ---- What the descriptor's functions are given ---- */

enum { GR_MAX_ATTRS_SIZE = 768, GR_FEW_OPERANDS = 12 };

/* One application of an op. `in` and `attrs` are private copies, which `infer` may rewrite. */
typedef struct gr_call {
    const gr_op *op;
    void *attrs;
    gr_tensor **in, **out;
    int n_in, n_out, out_capacity;
    gr_device device;  /* of the inputs */
    gr_dtype dtype;    /* picks the kernel: the first output's, unless `infer` sets it */
    gr_tensor *target; /* where an in-place call wants the result */
    bool is_view;      /* set by gr_output_view: there is nothing to compute */
    bool is_mapped;    /* some input has hidden axes, of vmap */
    int n_hidden;      /* once it has run: how many hidden outputs follow the `n_out` */
} gr_call;

/* One step of backward. The engine sums each grad_in to its input's shape and converts it. */
typedef struct gr_vjp {
    const void *attrs;
    gr_tensor **in, **out; /* all have their shapes and dtypes; only the saved ones have data */
    gr_tensor **grad_out;  /* NULL for an output that no gradient reached */
    gr_tensor **grad_in;
    const bool *needs; /* which of grad_in anything waits for */
    int n_in, n_out;
    bool may_overwrite; /* nothing else will read grad_out[0], and nothing is being recorded */
} gr_vjp;

/* ---- The descriptor ---- */

/* The dtype of an op's floating-point inputs under autocast. It is PyTorch's for CUDA, on every
 * device. */
typedef enum gr_autocast_policy {
    GR_FOLLOWS_INPUTS,
    GR_LOW_PRECISION, /* for sums of products, which tensor cores speed up */
    GR_FULL_PRECISION /* for what needs float32's digits or its range */
} gr_autocast_policy;

/* What an op that is not elementwise does to the places of its input's elements; see origin.h. */
typedef enum gr_movement {
    GR_REARRANGES,
    GR_KEEPS_PLACES,
    GR_PERMUTES_AXES,
    GR_OVERWRITES /* its first input, with the second */
} gr_movement;

/* An op computes its outputs in one of four ways:
 *
 *   primitive   `infer`, and a kernel or `fill`
 *   view        `infer` alone, through gr_output_view
 *   fused       `infer`, a kernel and `decompose`. It decomposes where no kernel serves, and
 *               where a gradient is wanted but it has no `vjp`.
 *   composite   `decompose` alone, which also validates */
struct gr_op {
    const char *name;
    const char *doc; /* one line; an op without it is internal */
    const gr_param *params;
    size_t attrs_size;

    /* Validates, converts inputs to what the kernel needs, and declares outputs. Reads no data. */
    void (*infer)(gr_call *c);
    /* Writes the declared outputs with other ops, unrecorded: a kernel that suits every device. */
    void (*fill)(gr_call *c);
    /* Computes the visible outputs with other ops, recorded, and hands them to gr_return. */
    void (*decompose)(gr_call *c);
    void (*vjp)(gr_vjp *v);
    /* Under vmap, computes the declared outputs for all samples at once, or declines with false.
     * Only speed depends on it, and an elementwise op or a view needs none: see batching.h. */
    bool (*batch)(gr_call *c);
    /* The floating-point operations of a launch by the textbook method, for profiles. */
    double (*arithmetic)(const gr_launch *k);

    /* Is given the attributes of an autograd node that is being freed. */
    void (*on_free)(const void *attrs);

    gr_autocast_policy autocast;
    gr_movement moves;
    uint32_t saves;        /* the values that `vjp` reads... */
    uint32_t saves_for[3]; /* ...and those it reads only for the gradient of input i */
    uint32_t batch_first;  /* for gr_batch_folded */
    int hidden;            /* how many of the last outputs exist only for `vjp` */
    bool in_place;         /* also offered as name_, which writes into its first input */
    bool elementwise;      /* output element i depends only on element i of each broadcast input */
    bool spans_devices;    /* its inputs need not be on one device */
    bool never_faults;     /* no data is an error, so a plan may drop a launch that nothing reads */

    struct gr_op_state *state;
};

/* What the registry learns about an op while running. */
typedef struct gr_op_state {
    const gr_op *next;
    const gr_kernel *_Atomic kernels[GR_DEVICE_COUNT][GR_DTYPE_COUNT];
} gr_op_state;

/* Defines the descriptor gr_op_<id> and registers it when the library loads. */
#define GR_OP(id, ...)                                                                             \
    extern const gr_op gr_op_##id;                                                                 \
    __attribute__((constructor)) static void register_##id(void) { gr_register(&gr_op_##id); }     \
    const gr_op gr_op_##id = {.name = #id, .state = &(gr_op_state){0}, __VA_ARGS__}

void gr_register(const gr_op *op);
/* Walks the registry: pass NULL for the first op. */
const gr_op *gr_next_op(const gr_op *op);
/* Finds an op, internal or not, or fails. A last underscore names its in-place form. */
const gr_op *gr_find_op(const char *name, bool *in_place);
/* NULL when the device has no kernel for this op and dtype. */
const gr_kernel *gr_find_kernel(const gr_op *op, gr_device device, gr_dtype dtype);
