/* Elementwise ops in float32, a packet at a time: one op, or a chain that a plan has fused.
 *
 * The kernel interprets the chain. Each thread takes eight elements through every op, and keeps
 * what only later ops read in slots of its own, so that never reaches memory. Choosing a formula
 * costs a few instructions for the whole packet, so nothing has to be compiled at run time. */
#include "kernels/attrs/fused_elementwise.h"
#include "kernels/cuda/formulas.cuh"
#include "kernels/cuda/packets.cuh"

namespace {

enum { AXES = GR_FUSED_AXES, INPUTS = GR_FUSED_OPERANDS - 1, OUT = INPUTS, NO_SLOT = -1 };

/* It lies in memory, or in a slot, or is a number. Axis 0 is the innermost. */
struct operand {
    gr_floats memory;
    uint32_t stride[AXES];
    float number;
    int slot;
};

struct instruction {
    gr_formula_id id;
    float p, q;
    operand operands[GR_FUSED_OPERANDS];
};

struct program {
    uint32_t size[AXES], row_packets, packets;
    int rank, length;
    instruction ops[GR_MAX_FUSED_OPS];
};

/* Where a thread's packet starts along each axis, and how many elements its row still has. */
struct place {
    uint32_t at[AXES], left;

    __device__ uint32_t offset_in(const operand &x) const {
        uint32_t offset = 0;
#pragma unroll
        for (int axis = 0; axis < AXES; axis++) offset += at[axis] * x.stride[axis];
        return offset;
    }
};

GR_DEVICE place place_of(const program &p, uint32_t packet) {
    place here;
#pragma unroll
    for (int axis = 0; axis < AXES; axis++) {
        uint32_t size = axis == 0 ? p.row_packets : p.size[axis];
        uint32_t outer = axis + 1 < p.rank ? packet / size : 0;
        here.at[axis] = packet - outer * size;
        packet = outer;
    }
    here.at[0] *= GR_PACKET;
    here.left = p.size[0] - here.at[0];
    return here;
}

GR_DEVICE gr_packet read(const operand &x, const place &here, const gr_packet *slots) {
    if (x.slot != NO_SLOT) return slots[x.slot];
    if (!x.memory.data) return gr_packet_of(x.number);
    uint32_t offset = here.offset_in(x);
    if (x.stride[0] == 1) return x.memory.load(offset, here.left);
    if (x.stride[0] == 0)
        return gr_packet_of(gr_load<float>(x.memory.data, x.memory.dtype, offset));
    return x.memory.gather(offset, here.left, x.stride[0], 0);
}

GR_DEVICE void write(const operand &x, const place &here, gr_packet *slots, gr_packet y) {
    if (x.slot != NO_SLOT) {
        GR_EACH_IN_PACKET(i) y.at[i] = gr_rounded(x.memory.dtype, y.at[i]);
        slots[x.slot] = y;
    } else if (x.stride[0] == 1) {
        x.memory.store(here.offset_in(x), here.left, y);
    } else {
        x.memory.scatter(here.offset_in(x), here.left, x.stride[0], y);
    }
}

/* The formulas that training spends its time in are inlined. The rest take a call an element. */
/* clang-format off */
#define INLINED(X)                                                                                 \
    X(add) X(sub) X(mul) X(div) X(neg) X(square) X(add_scaled) X(mul_twice) X(where) X(maximum)    \
    X(minimum) X(relu) X(relu_grad) X(sigmoid) X(sigmoid_grad) X(tanh_grad) X(silu) X(silu_grad)   \
    X(gelu_erf) X(gelu_erf_grad) X(gelu_tanh) X(gelu_tanh_grad)
#define OPERANDS a.at[i], b.at[i], c.at[i], op.p, op.q
#define INLINED_CASE(name)                                                                         \
    case float_##name: GR_EACH_IN_PACKET(i) a.at[i] = gr_formula_##name(OPERANDS); return a;

GR_DEVICE gr_packet evaluate(const instruction &op, gr_packet a, const gr_packet &b, const gr_packet &c) {
    switch (op.id) {
    case GR_IDENTITY: return a;
    INLINED(INLINED_CASE)
    default: GR_EACH_IN_PACKET(i) a.at[i] = gr_evaluate(op.id, OPERANDS); return a;
    }
}
/* clang-format on */

__global__ void interpret(const __grid_constant__ program p) {
    gr_packet slots[GR_MAX_FUSED_OPS];
    uint32_t packet = blockIdx.x * blockDim.x + threadIdx.x;
    if (packet >= p.packets) return;
    place here = place_of(p, packet);
#pragma unroll 1
    for (int i = 0; i < p.length; i++) {
        const operand *x = p.ops[i].operands;
        write(x[OUT], here, slots,
              evaluate(p.ops[i], read(x[0], here, slots), read(x[1], here, slots),
                       read(x[2], here, slots)));
    }
}

instruction instruction_for(gr_formula_id id, gr_constants constants) {
    instruction op = {id, (float)constants.p, (float)constants.q, {}};
    for (operand &x : op.operands) x.slot = NO_SLOT;
    return op;
}

void point_at(operand &x, const gr_view *view) {
    if (view->is_number) x.number = (float)*(const double *)view->data;
    else x.memory = gr_floats_of(view);
}

void launch(const gr_launch *k, program &p) {
    p.packets = p.row_packets = (uint32_t)gr_ceil_div(p.size[0], GR_PACKET);
    for (int axis = 1; axis < p.rank; axis++) p.packets *= p.size[axis];
    GR_LAUNCH(interpret, (unsigned)gr_ceil_div(p.packets, GR_BLOCK), gr_block_for(p.packets), 0, k,
              p);
}

void run_chain(const gr_launch *k) {
    const gr_fused_attrs *a = (const gr_fused_attrs *)k->attrs;
    const gr_view *last = k->in[k->n_in - 1], *const *next = k->in;
    program p = {{1}, 0, 0, last->rank, a->count, {}};
    for (int axis = 0; axis < p.rank; axis++)
        p.size[axis] = (uint32_t)last->shape[p.rank - 1 - axis];
    for (int i = 0; i < a->count; i++) {
        const gr_fused_op &op = a->ops[i];
        const gr_formula *formula = (const gr_formula *)op.kernel->data; /* a copy has none */
        p.ops[i] = instruction_for(formula ? formula->id : GR_IDENTITY, op.constants);
        for (int j = 0; j <= op.n_in; j++) {
            const gr_view *view = *next++;
            operand &x = p.ops[i].operands[j == op.n_in ? (int)OUT : j];
            point_at(x, view);
            x.slot = op.slab[j];
            for (int axis = 0; axis < view->rank; axis++)
                x.stride[axis] = (uint32_t)view->stride[view->rank - 1 - axis];
        }
    }
    launch(k, p);
}

} // namespace

bool gr_try_packets(const gr_launch *k, gr_formula_id id, gr_constants constants) {
    const gr_view *views[GR_FUSED_OPERANDS] = {k->out[0]};
    for (int i = 0; i < k->n_in; i++) views[i + 1] = k->in[i];
    gr_indexer indexer = gr_indexer_for(views, k->n_in + 1);
    if (indexer.rank == 0 || indexer.rank > AXES || indexer.size[0] < GR_PACKET) return false;
    program p = {{}, 0, 0, indexer.rank, 1, {instruction_for(id, constants)}};
    for (int i = 0; i <= k->n_in; i++) {
        if (indexer.stride[0][i] > 1 || !gr_fits_32_bits(views[i])) return false;
        operand &x = p.ops[0].operands[i == 0 ? (int)OUT : i - 1];
        point_at(x, views[i]);
        for (int axis = 0; axis < p.rank; axis++)
            x.stride[axis] = (uint32_t)indexer.stride[axis][i];
    }
    for (int axis = 0; axis < p.rank; axis++) p.size[axis] = (uint32_t)indexer.size[axis];
    launch(k, p);
    return true;
}

GR_CUDA_KERNEL(elementwise_chain, GR_ANY_DTYPE, run_chain);
