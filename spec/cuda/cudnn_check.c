/* Asks the real cuDNN for a plan for each kind of convolution and of attention that the back end
 * builds. This needs no GPU, and runs nothing: a description of an H100 stands for the device. */
#include <stdio.h>
#include <string.h>

#include "kernels/cuda/attention_graph.h"
#include "kernels/cuda/convolution_graph.h"

#define JSON(...) #__VA_ARGS__

/* clang-format off */
/* The SXM card, from its data sheet and the limits of compute capability 9.0. cuDNN refuses a
 * description that lacks any of these fields. */
static const char h100[] = JSON({
    "deviceName": "H100", "deviceVer": 900, "driverVer": 13000,
    "cudaDeviceId": 0, "pciDeviceId": 0, "isTccDriver": 0,
    "multiProcessorCount": 132, "smClockRateKHz": 1980000, "supportCoopLaunch": 1,
    "totalGlobalMem": 85899345920, "l2CacheSize": 52428800, "memClockRateKHz": 2619000,
    "warpSize": 32, "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "maxCtasPerSM": 32,
    "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535],
    "regsPerBlock": 65536, "maxRegistersPerSM": 65536,
    "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448,
    "reservedSharedMemoryPerBlock": 1024
});
/* clang-format on */

/* The window is the same along every axis. */
typedef struct example {
    const char *name;
    int rank;
    int64_t batch, inputs, outputs, groups, in, out, size, stride, dilation, before;
} example;

static const example examples[] = {
    {"one axis", 1, 8, 16, 32, 1, 100, 98, 3, 1, 1, 0},
    {"two axes", 2, 32, 64, 64, 1, 32, 32, 3, 1, 1, 1},
    {"three axes", 3, 2, 8, 16, 1, 12, 12, 3, 1, 1, 1},
    {"one channel", 2, 64, 1, 6, 1, 28, 24, 5, 1, 1, 0},
    {"strided", 2, 16, 3, 64, 1, 224, 112, 7, 2, 1, 3},
    {"pointwise", 2, 32, 64, 128, 1, 16, 8, 1, 2, 1, 0},
    {"dilated", 2, 4, 16, 16, 1, 20, 20, 3, 1, 2, 2},
    {"grouped", 2, 8, 32, 64, 4, 14, 14, 3, 1, 1, 1},
    {"depthwise", 2, 8, 32, 32, 32, 14, 14, 3, 1, 1, 1},
    {"ragged", 2, 3, 5, 7, 1, 11, 4, 2, 3, 1, 1},
    {"asymmetric", 2, 8, 16, 16, 1, 16, 8, 3, 2, 1, 0},
    {"asymmetric, three axes", 3, 2, 8, 8, 1, 6, 6, 2, 1, 1, 0},
};

static gr_convolution convolution_of(const example *e, gr_conv_part result, gr_dtype dtype) {
    gr_convolution c = {result, dtype, e->batch, e->inputs, e->outputs, {{e->rank}, e->groups}};
    gr_window *w = &c.attrs.window;
    for (int i = 0; i < e->rank; i++) {
        w->in[i] = e->in, w->out[i] = e->out, w->size[i] = e->size;
        w->stride[i] = e->stride, w->dilation[i] = e->dilation, w->before[i] = e->before;
    }
    return c;
}

static const struct {
    const char *name;
    gr_dtype dtype;
    bool tf32;
} precisions[] = {{"float32", GR_FLOAT32},
                  {"TF32", GR_FLOAT32, true},
                  {"float16", GR_FLOAT16},
                  {"bfloat16", GR_BFLOAT16},
                  {"float64", GR_FLOAT64}};

#define COUNT(array) (int)(sizeof(array) / sizeof *(array))

static int failures_of(gr_cudnn_target target, const example *e) {
    static const char *const passes[] = {"input gradient", "weight gradient", "forward"};
    int failures = 0;
    for (int i = 0; i < COUNT(precisions); i++)
        for (int part = 0; part < GR_CONV_PARTS; part++) {
            gr_convolution c = convolution_of(e, part, precisions[i].dtype);
            c.channels_first = c.dtype == GR_FLOAT32 && !precisions[i].tf32;
            gr_cudnn_plan plan = {0};
            gr_plan_convolution(&plan, target, &c);
            if (plan.refusal)
                printf("%s, %s, %s: %s\n", e->name, precisions[i].name, passes[part], plan.refusal);
            failures += plan.refusal != NULL;
            gr_cudnn_free_plan(&plan);
        }
    return failures;
}

/* Acceptance would mean little from a library that accepted anything. */
static bool refuses_wrong_shapes(gr_cudnn_target target) {
    static const example wrong = {"7 outputs in 4 groups", 2, 8, 32, 7, 4, 14, 14, 3, 1, 1, 1};
    gr_convolution c = convolution_of(&wrong, GR_CONV_Y, GR_FLOAT32);
    gr_cudnn_plan plan = {0};
    gr_plan_convolution(&plan, target, &c);
    if (!plan.refusal) printf("%s: accepted\n", wrong.name);
    gr_cudnn_free_plan(&plan);
    return plan.refusal;
}

/* ---- Attention ---- */

typedef struct attention {
    const char *name;
    int64_t batch, heads, key_heads, queries, keys, width;
    double dropout;
    gr_dtype dtype;
    bool causal, padded;
    bool whole_mask; /* it differs by head and by query, but not by row */
} attention;

static const attention attentions[] = {
    {"causal", 8, 12, 12, 1024, 1024, 64, 0, GR_BFLOAT16, true},
    {"padded, across sequences", 4, 8, 8, 50, 77, 40, 0, GR_FLOAT16, false, true},
    {"causal, padded and grouped, with dropout", 2, 32, 8, 16384, 16384, 128, 0.1, GR_BFLOAT16,
     true, true},
    {"short and grouped, with dropout and a whole mask", 2, 4, 2, 77, 77, 64, 0.1, GR_BFLOAT16,
     false, true, true},
};

/* Heads lie inside time, as they do when they are split from a projection. */
static gr_attention_problem problem_of(const attention *a, bool backward) {
    gr_attention_problem p = {.dropout = a->dropout,
                              .dtype = a->dtype,
                              .backward = backward,
                              .causal = a->causal,
                              .has_bias = a->padded,
                              .accumulates = backward && a->keys > 512};
    for (int i = 0; i < GR_PART_BIAS; i++) {
        bool of_keys = i % 4 == GR_PART_K || i % 4 == GR_PART_V;
        int64_t heads = of_keys ? a->key_heads : a->heads, time = of_keys ? a->keys : a->queries;
        memcpy(p.shapes[i], (int64_t[]){a->batch, heads, time, a->width}, sizeof p.shapes[i]);
        memcpy(p.strides[i], (int64_t[]){time * heads * a->width, a->width, heads * a->width, 1},
               sizeof p.strides[i]);
    }
    int64_t row = gr_round_up(a->keys, 8);
    int64_t heads = a->whole_mask ? a->heads : 1, queries = a->whole_mask ? a->queries : 1;
    memcpy(p.shapes[GR_PART_BIAS],
           (int64_t[]){a->whole_mask ? 1 : a->batch, heads, queries, a->keys}, sizeof p.shapes[0]);
    memcpy(p.strides[GR_PART_BIAS], (int64_t[]){heads * queries * row, queries * row, row, 1},
           sizeof p.strides[0]);
    return p;
}

static int attention_failures(gr_cudnn_target target) {
    enum { MOST_WORKSPACE = 1 << 30 }; /* the longest example's scores would take 34 GB */
    int failures = 0;
    for (int i = 0; i < 2 * COUNT(attentions); i++) {
        gr_attention_problem p = problem_of(&attentions[i / 2], i % 2);
        gr_cudnn_plan plan = {0};
        gr_plan_attention(&plan, target, &p);
        printf("attention, %s, %s: ", attentions[i / 2].name, p.backward ? "backward" : "forward");
        if (plan.refusal) printf("%s\n", plan.refusal);
        else printf("planned, with %.1f MB of workspace\n", (double)plan.workspace / 1e6);
        failures += plan.refusal || plan.workspace > MOST_WORKSPACE;
        gr_cudnn_free_plan(&plan);
    }
    return failures;
}

int main(void) {
    gr_cudnn_target target = {0};
    if (cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &target.description) ||
        cudnnBackendSetAttribute(target.description, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                 CUDNN_TYPE_CHAR, sizeof h100, h100) ||
        cudnnBackendFinalize(target.description)) {
        printf("cuDNN %zu refuses the description of an H100\n", cudnnGetVersion());
        return 1;
    }
    int failures = 0, total = COUNT(examples) * COUNT(precisions) * GR_CONV_PARTS;
    for (int i = 0; i < COUNT(examples); i++) failures += failures_of(target, &examples[i]);
    printf("cuDNN %zu planned %d of %d convolutions for a described H100; none was run\n",
           cudnnGetVersion(), total - failures, total);
    failures += attention_failures(target);
    return refuses_wrong_shapes(target) && failures == 0 ? 0 : 1;
}
