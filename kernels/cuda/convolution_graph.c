/* A convolution, or one of its gradients, as a cuDNN graph of one operation. */
#include "kernels/cuda/convolution_graph.h"

enum { MAX_AXES = 3, MAX_WORKSPACE = 1 << 30 };

/* cuDNN takes two or three spatial axes, so a single one gets another of size 1 before it. */
static gr_window with_two_axes(const gr_window *w) {
    if (w->rank > 1) return *w;
    return (gr_window){2,
                       {1, w->in[0]},
                       {1, w->out[0]},
                       {1, w->size[0]},
                       {1, w->stride[0]},
                       {1, w->dilation[0]},
                       {0, w->before[0]}};
}

/* cuDNN derives the result's size from the padding after the input. Of the paddings that give
 * ours, this is the one nearest to symmetric, which has the most engines; negative if none does. */
static int64_t padding_after(const gr_window *w, int i) {
    int64_t last_tap = (w->out[i] - 1) * w->stride[i] + (w->size[i] - 1) * w->dilation[i];
    int64_t least = last_tap + 1 - w->before[i] - w->in[i];
    return gr_min(gr_max(w->before[i], least), least + w->stride[i] - 1);
}

static const char *refusal_of(const gr_convolution *c) {
    const gr_window *w = &c->attrs.window;
    if (w->rank > MAX_AXES) return "cuDNN takes at most three spatial axes";
    if (c->batch == 0 || c->inputs == 0 || c->outputs == 0) return "cuDNN takes no empty tensor";
    for (int i = 0; i < w->rank; i++)
        if (padding_after(w, i) < 0) return "cuDNN cannot leave out the end of an input";
    return NULL;
}

/* Sizes are listed channels-first whatever the layout, which only the strides tell. The number of
 * groups follows from the channels of x and w. */
static gr_view view_of(const gr_convolution *c, const gr_window *w, gr_conv_part part) {
    const int64_t *space[] = {w->in, w->size, w->out};
    const int64_t channels[] = {c->inputs, c->inputs / c->attrs.groups, c->outputs};
    gr_view x = {
        NULL, c->dtype, 2 + w->rank, {part == GR_CONV_W ? c->outputs : c->batch, channels[part]}};
    int64_t pixel = c->channels_first ? 1 : channels[part], positions = 1;
    for (int i = w->rank - 1; i >= 0; i--) {
        x.shape[2 + i] = space[part][i];
        x.stride[2 + i] = positions * pixel;
        positions *= space[part][i];
    }
    x.stride[0] = positions * channels[part];
    x.stride[1] = c->channels_first ? positions : 1;
    return x;
}

static gr_descriptor describe_window(gr_descriptors *d, const gr_window *w, gr_dtype dtype) {
    cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
    int64_t after[MAX_AXES];
    for (int i = 0; i < w->rank; i++) after[i] = padding_after(w, i);
    gr_begin_descriptor(d, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    gr_set_type(d, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, gr_compute_dtype(dtype));
    gr_set_values(d, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1, &mode);
    gr_set_integer(d, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, w->rank);
    gr_set_values(d, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, w->rank, w->before);
    gr_set_values(d, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, w->rank, after);
    gr_set_values(d, CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, w->rank, w->dilation);
    gr_set_values(d, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, w->rank, w->stride);
    return gr_finish_descriptor(d);
}

/* result = alpha * convolution + beta * result */
typedef struct operation {
    cudnnBackendDescriptorType_t type;
    cudnnBackendAttributeName_t tensors[GR_CONV_PARTS], window, alpha, beta;
} operation;

#define NAME(pass, name) CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##name
#define OPERATION(kind, pass, x, w, y)                                                             \
    {                                                                                              \
        CUDNN_BACKEND_OPERATION_CONVOLUTION_##kind##_DESCRIPTOR,                                   \
            {NAME(pass, x), NAME(pass, w), NAME(pass, y)}, NAME(pass, CONV_DESC),                  \
            NAME(pass, ALPHA), NAME(pass, BETA)                                                    \
    }
static const operation operations[] = {[GR_CONV_X] = OPERATION(BACKWARD_DATA, BWD_DATA, DX, W, DY),
                                       [GR_CONV_W] =
                                           OPERATION(BACKWARD_FILTER, BWD_FILTER, X, DW, DY),
                                       [GR_CONV_Y] = OPERATION(FORWARD, FORWARD, X, W, Y)};

static void set_factor(gr_descriptors *d, cudnnBackendAttributeName_t name, gr_dtype dtype,
                       float value) {
    if (dtype == GR_FLOAT64) gr_set_values(d, name, CUDNN_TYPE_DOUBLE, 1, &(double){value});
    else gr_set_values(d, name, CUDNN_TYPE_FLOAT, 1, &value);
}

static gr_descriptor describe_operation(gr_descriptors *d, const gr_convolution *c) {
    const operation *names = &operations[c->result];
    gr_window w = with_two_axes(&c->attrs.window);
    gr_descriptor window = describe_window(d, &w, c->dtype), tensors[GR_CONV_PARTS];
    for (int i = 0; i < GR_CONV_PARTS; i++) {
        gr_view part = view_of(c, &w, i);
        tensors[i] = gr_describe_tensor(d, &part, i, GR_ON_DEVICE);
    }

    gr_begin_descriptor(d, names->type);
    for (int i = 0; i < GR_CONV_PARTS; i++) gr_set_part(d, names->tensors[i], tensors[i]);
    gr_set_part(d, names->window, window);
    set_factor(d, names->alpha, c->dtype, 1);
    set_factor(d, names->beta, c->dtype, 0);
    return gr_finish_descriptor(d);
}

void gr_plan_convolution(gr_cudnn_plan *plan, gr_cudnn_target target, const void *problem) {
    const gr_convolution *c = problem;
    if ((plan->refusal = refusal_of(c))) return;
    gr_descriptor step = describe_operation(&plan->parts, c);
    gr_choose_engine(plan, target, &step, 1, (gr_engine_rules){!c->channels_first, MAX_WORKSPACE});
}
