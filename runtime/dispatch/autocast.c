/* Mixed precision: which ops run in the lower dtype, and which in float32. The lists are those that
 * PyTorch has for CUDA, and hold on every device. Any other op follows its inputs. */
#include "runtime/dispatch/autocast.h"

#include <string.h>

#include "runtime/core/context.h"
#include "runtime/ops/ops.h"

gr_dtype gr_autocast(void) { return gr_current_context()->autocast; }

gr_dtype gr_set_autocast(gr_dtype dtype) {
    gr_dtype previous = gr_autocast();
    gr_current_context()->autocast = gr_is_half(dtype) ? dtype : GR_NO_DTYPE;
    return previous;
}

/* Each name has a space on either side. Sums of products are what tensor cores speed up... */
static const char lowered[] =
    " bmm conv conv1d conv2d conv3d conv_transpose conv_transpose1d conv_transpose2d"
    " conv_transpose3d einsum linear matmul mm mv prelu scaled_dot_product_attention ";

/* ...and these need float32's digits, or its range. So does every op named *_loss. */
static const char widened[] =
    " binary_cross_entropy binary_cross_entropy_with_logits cosine_similarity cross_entropy kl_div"
    " group_norm layer_norm log_softmax normalize rms_norm softmax softplus"
    " cumprod cumsum logsumexp norm prod sum"
    " acos asin cosh exp expm1 log log10 log1p log2 pow reciprocal rsqrt sinh tan ";

static bool lists(const char *list, const char *name) {
    size_t length = strlen(name);
    for (const char *at = strstr(list, name); at; at = strstr(at + 1, name))
        if (at[-1] == ' ' && at[length] == ' ') return true;
    return false;
}

static gr_dtype dtype_for(const gr_op *op) {
    const char *last_word = strrchr(op->name, '_');
    bool is_loss = op->doc && last_word && strcmp(last_word, "_loss") == 0;
    if (is_loss || lists(widened, op->name)) return GR_FLOAT32;
    return lists(lowered, op->name) ? gr_autocast() : GR_NO_DTYPE;
}

/* The conversions are recorded, so a gradient reaches each input in the input's own dtype. */
void gr_autocast_inputs(gr_call *c) {
    if (gr_autocast() == GR_NO_DTYPE || c->target || gr_failed()) return;
    gr_dtype dtype = dtype_for(c->op);
    for (int i = 0; i < c->n_in && dtype != GR_NO_DTYPE; i++) {
        const gr_tensor *x = c->in[i];
        if (x && !x->is_number && (x->dtype == GR_FLOAT32 || gr_is_half(x->dtype)))
            c->in[i] = gr_cast(c->in[i], dtype);
    }
}
