/* grain's C interface: tensors, ops, gradients and files. examples/xor.c trains with it alone.
 *
 * Ownership. Every tensor that a function returns belongs to the calling thread's pool, and lives
 * until the enclosing gr_pool_end. gr_retain keeps one longer. A tensor stays with one thread.
 *
 * Errors. A call that fails returns a poison tensor and records a message. Until gr_clear_error,
 * every op returns poison and changes nothing, so a whole step needs one check at its end. NULL
 * means "absent", never "failed". The library never prints, exits or aborts.
 *
 * Axes and positions count from 0; negative ones count from the end. */
#ifndef GRAIN_H
#define GRAIN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define GR_MAX_RANK 12

typedef struct gr_tensor gr_tensor;

typedef enum gr_dtype {
    GR_NO_DTYPE = -1,
    GR_BOOL,
    GR_UINT8,
    GR_INT8,
    GR_INT16,
    GR_INT32,
    GR_INT64,
    GR_FLOAT16,
    GR_BFLOAT16,
    GR_FLOAT32,
    GR_FLOAT64
} gr_dtype;

/* GR_CUDA + n is the GPU that CUDA numbers n. */
typedef enum gr_device {
    GR_NO_DEVICE = -1,
    GR_CPU,
    GR_CUDA,
    GR_LAST_CUDA = GR_CUDA + 15
} gr_device;

/* A shape, or any other short list of integers: GR_INTS(2, 3). */
typedef struct gr_ints {
    int count;
    int64_t at[GR_MAX_RANK];
} gr_ints;

/* A list of tensors. One that the library returns lives in the pool, and is empty on failure. */
typedef struct gr_tensors {
    int count;
    gr_tensor **at;
} gr_tensors;

#define GR_COUNT_OF(type, ...) ((int)(sizeof((type[]){__VA_ARGS__}) / sizeof(type)))
#define GR_INTS(...) ((gr_ints){GR_COUNT_OF(int64_t, __VA_ARGS__), {__VA_ARGS__}})
#define GR_SCALAR ((gr_ints){0, {0}})
#define GR_TENSORS(...)                                                                            \
    ((gr_tensors){GR_COUNT_OF(gr_tensor *, __VA_ARGS__), (gr_tensor *[]){__VA_ARGS__}})

/* ---- The library ---- */

const char *gr_version(void);
/* The instruction set of the CPU kernels: the best that the processor has, or GRAIN_ISA's. */
const char *gr_instruction_set(void);
int gr_threads(void);
void gr_set_threads(int count);
void gr_seed(uint64_t seed);

typedef struct gr_memory {
    size_t live_bytes, cached_bytes, peak_bytes;
} gr_memory;
gr_memory gr_memory_use(gr_device device);

/* 0 without a GPU, its driver or grain's CUDA back end. It never fails. */
int gr_cuda_device_count(void);
/* Lets float32 products and convolutions on GPUs round their operands to TF32. Returns the previous
 * setting, which starts false. */
bool gr_cuda_set_tf32(bool allowed);
/* Ops on a GPU are queued. This waits for them, as reading a value does, and fails if one of them
 * met a bad index or label. Until then, no optimizer changes a parameter there. */
void gr_synchronize(gr_device device);

/* ---- Errors ---- */

bool gr_failed(void);
/* The first failure's message since gr_clear_error, or NULL. */
const char *gr_error(void);
void gr_clear_error(void);
/* Safe in a signal handler. The running op, or else the next one, fails with "interrupted". An op
 * that writes in place always finishes first. */
void gr_interrupt(void);
/* Withdraws a request that no op has yet met, and returns whether there was one. */
bool gr_take_interrupt(void);

/* ---- Ownership ---- */

size_t gr_pool_begin(void);
void gr_pool_end(size_t mark);
gr_tensor *gr_retain(gr_tensor *x);
void gr_release(gr_tensor *x);

/* ---- Making and reading tensors ---- */

/* Copies row-major host memory that holds `dtype` into a new CPU tensor. */
gr_tensor *gr_from_data(const void *data, gr_ints shape, gr_dtype dtype);
gr_tensor *gr_empty(gr_ints shape, gr_dtype dtype, gr_device device);
gr_tensor *gr_full(gr_ints shape, double value, gr_dtype dtype, gr_device device);
gr_tensor *gr_rand(gr_ints shape, gr_dtype dtype, gr_device device);
gr_tensor *gr_randn(gr_ints shape, gr_dtype dtype, gr_device device);
/* A number as an operand of an elementwise op. It takes the dtype and device of the others. */
gr_tensor *gr_number(double value);

gr_ints gr_shape(const gr_tensor *x);
int64_t gr_numel(const gr_tensor *x);
gr_dtype gr_dtype_of(const gr_tensor *x);
gr_device gr_device_of(const gr_tensor *x);
const char *gr_dtype_name(gr_dtype dtype);
const char *gr_device_name(gr_device device);
/* The value of a tensor of one element; NaN on failure. */
double gr_item(gr_tensor *x);
/* Writes the gr_numel(x) elements to host memory, row-major, as `dtype`. */
void gr_read(gr_tensor *x, void *data, gr_dtype dtype);

/* ---- Sharing memory ---- */

/* A CPU tensor on the caller's memory, which is not copied. `strides` count elements, one for each
 * axis; NULL means row-major. `release(owner)`, unless NULL, is called once the tensor and all its
 * views are gone. On failure it is not called. Each byte of a GR_BOOL tensor must be 0 or 1. */
gr_tensor *gr_from_pointer(void *data, gr_ints shape, const int64_t *strides, gr_dtype dtype,
                           void (*release)(void *owner), void *owner);
/* The first element, in the memory of the tensor's device, for as long as the tensor lives. */
void *gr_pointer(gr_tensor *x);
/* In elements. They need not be row-major: a convolution's result has its channels last. */
gr_ints gr_strides(const gr_tensor *x);

/* DLPack, for CPU tensors. Include dlpack.h to look inside one. */
struct DLManagedTensor;
/* Shares the memory of `x`. The receiver calls the deleter, when no other thread is using that
 * memory through grain. NULL on failure. */
struct DLManagedTensor *gr_to_dlpack(gr_tensor *x);
/* Takes over `managed`, and calls its deleter in the end. On failure it stays the caller's. */
gr_tensor *gr_from_dlpack(struct DLManagedTensor *managed);
/* The same, for the structure that succeeds it from DLPack 1.0. A read-only tensor is refused. */
struct DLManagedTensorVersioned;
struct DLManagedTensorVersioned *gr_to_dlpack_versioned(gr_tensor *x);
gr_tensor *gr_from_dlpack_versioned(struct DLManagedTensorVersioned *managed);

/* ---- Common ops ---- */

gr_tensor *gr_add(gr_tensor *a, gr_tensor *b);
gr_tensor *gr_sub(gr_tensor *a, gr_tensor *b);
gr_tensor *gr_mul(gr_tensor *a, gr_tensor *b);
gr_tensor *gr_div(gr_tensor *a, gr_tensor *b);
gr_tensor *gr_exp(gr_tensor *a);
gr_tensor *gr_log(gr_tensor *a);
gr_tensor *gr_relu(gr_tensor *a);
gr_tensor *gr_sigmoid(gr_tensor *a);
gr_tensor *gr_tanh(gr_tensor *a);
gr_tensor *gr_matmul(gr_tensor *a, gr_tensor *b);
/* x weight + bias. The weight is inputs x outputs; the bias may be NULL. */
gr_tensor *gr_linear(gr_tensor *x, gr_tensor *weight, gr_tensor *bias);
gr_tensor *gr_reshape(gr_tensor *x, gr_ints shape);
gr_tensor *gr_cast(gr_tensor *x, gr_dtype dtype);
gr_tensor *gr_to_device(gr_tensor *x, gr_device device);
gr_tensor *gr_clone(gr_tensor *x);
gr_tensor *gr_detach(gr_tensor *x);
/* Writes `source`, broadcast and converted, into `x`, and returns `x`. */
gr_tensor *gr_assign(gr_tensor *x, gr_tensor *source);

/* ---- Every op, by name ---- */

typedef enum gr_arg_kind {
    GR_ARG_NONE,
    GR_ARG_TENSOR,
    GR_ARG_NUMBER,
    GR_ARG_BOOL,
    GR_ARG_TEXT,
    GR_ARG_NUMBERS,
    GR_ARG_TENSORS,
    GR_ARG_OTHER /* a value that no op takes; `text` describes it for the message */
} gr_arg_kind;

typedef struct gr_arg {
    gr_arg_kind kind;
    int count;        /* of `numbers` or `tensors` */
    const char *name; /* NULL for a positional argument */
    union {
        gr_tensor *tensor;
        double number; /* GR_ARG_BOOL too */
        const char *text;
        const double *numbers;
        gr_tensor *const *tensors;
    };
} gr_arg;

/* Runs the op that Lua calls `grain.<name>`, with the same arguments, and returns its results:
 *
 *     gr_arg args[] = {{GR_ARG_TENSOR, .tensor = x}, {GR_ARG_NUMBER, .name = "axis", .number = 0}};
 *     gr_tensors sums = gr_invoke("sum", args, 2);
 */
gr_tensors gr_invoke(const char *name, const gr_arg *args, int count);

/* ---- Gradients ---- */

/* Returns `x`, which must be a floating-point tensor that no recorded op produced. */
gr_tensor *gr_set_requires_grad(gr_tensor *x, bool on);
bool gr_requires_grad(const gr_tensor *x);
/* Turns recording on or off for this thread, and returns the previous setting. */
bool gr_set_grad_enabled(bool on);
/* Has this thread's products run in GR_BFLOAT16 or GR_FLOAT16, and its losses in float32. Any other
 * dtype turns that off. Returns the previous setting, GR_NO_DTYPE if it was off. */
gr_dtype gr_set_autocast(gr_dtype dtype);
/* Adds d(y)/d(leaf) to the gradient of each leaf. `grad` may be NULL when y has one element. */
void gr_backward(gr_tensor *y, gr_tensor *grad);
/* A leaf's gradient, or NULL when it has none. */
gr_tensor *gr_grad(const gr_tensor *x);
void gr_zero_grad(gr_tensor *x);

/* ---- Files ---- */

typedef struct gr_named_tensors {
    int count;
    const char **names;
    gr_tensor **tensors;
} gr_named_tensors;

/* Writes one HDF5 dataset per tensor. `path` holds either its old content or all of the new. */
void gr_save(const char *path, gr_named_tensors content);
/* Reads the datasets of numbers at the root of an HDF5 file. The result lives in the pool. */
gr_named_tensors gr_load(const char *path);
/* Reads an IDX file (MNIST's format), gzipped or not. */
gr_tensor *gr_read_idx(const char *path);

/* ---- Exported models. examples/run_model.c runs one. ---- */

typedef struct gr_model gr_model;

/* Reads a file that Lua's grain.export wrote, or an ONNX file. On failure it gives NULL, which the
 * rest accept. */
gr_model *gr_model_load(const char *path);
/* The same, from the content of such a file. */
gr_model *gr_model_from_bytes(const void *bytes, size_t size);
void gr_model_free(gr_model *model);
int gr_model_input_count(const gr_model *model);
/* Those of the example that the model was exported with; or what an ONNX file declares, with -1 for
 * a size that is free. */
gr_ints gr_model_input_shape(const gr_model *model, int index);
gr_dtype gr_model_input_dtype(const gr_model *model, int index);
/* Returns the outputs. Sizes may differ from the example's, or it fails and says why not. */
gr_tensors gr_model_run(gr_model *model, gr_tensors inputs);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
