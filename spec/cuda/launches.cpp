/* Checks a launch, and fences its operands while it runs.
 *
 * Tensors share allocations, and allocations are rounded up, so their ends would catch little.
 * The memory around each operand is poisoned instead, for AddressSanitizer to watch. */
#include <sanitizer/asan_interface.h>
#include <stdio.h>

#include <algorithm>
#include <set>
#include <vector>

#include "kernels/attrs/fused_elementwise.h"
#include "spec/cuda/internal.h"
#include "spec/cuda/threads.h"

namespace emulation {
namespace {

enum { FENCE_BYTES = 1024, MOST_SHARED_BYTES = 48 << 10 };

struct region {
    span own, fenced;
};

/* In the queue, the kernel's arguments follow this, and then the regions. */
struct alignas(16) queued {
    grid_run run;
    size_t argument_bytes, regions;
};

void run_fenced(const void *copy) {
    const queued *q = (const queued *)copy;
    grid_run run = q->run;
    run.arguments = q + 1;
    const region *first = (const region *)((const char *)(q + 1) + q->argument_bytes),
                 *last = first + q->regions;
    for (const region *r = first; r < last; r++) {
        ASAN_POISON_MEMORY_REGION(r->fenced.begin, r->own.begin - r->fenced.begin);
        ASAN_POISON_MEMORY_REGION(r->own.end, r->fenced.end - r->own.end);
    }
    for (const region *r = first; r < last; r++)
        ASAN_UNPOISON_MEMORY_REGION(r->own.begin, r->own.end - r->own.begin);
    run_grid(run);
    for (const region *r = first; r < last; r++)
        ASAN_UNPOISON_MEMORY_REGION(r->fenced.begin, r->fenced.end - r->fenced.begin);
}

void add_operand(std::vector<region> &regions, const launch &l, const gr_view *x) {
    if (!x || !x->data || x->is_number || gr_count(x) == 0)
        return; /* a chain's slots have no data */
    int64_t extent = 1;
    for (int axis = 0; axis < x->rank; axis++) extent += (x->shape[axis] - 1) * x->stride[axis];
    span own = {(char *)x->data, (char *)x->data + extent * gr_dtype_size(x->dtype)};
    if (!emulated_is_device(own.begin, own.end - own.begin))
        emulated_violation("%s: an operand is not in this device's memory", l.name);
    span all = allocation_of(own.begin);
    regions.push_back(
        {own,
         {std::max(all.begin, own.begin - FENCE_BYTES), std::min(all.end, own.end + FENCE_BYTES)}});
}

/* A broadcast operand is read once. */
size_t distinct_bytes(const gr_view *x) {
    int64_t count = 1;
    for (int axis = 0; axis < x->rank; axis++) count *= x->stride[axis] ? x->shape[axis] : 1;
    return count * gr_dtype_size(x->dtype);
}

/* A chain of elementwise ops lists its results among its inputs. It reads only what it has not
 * written first. */
std::vector<const gr_view *> inputs_of(const gr_launch *k) {
    if (strcmp(k->kernel->op, "elementwise_chain") != 0) return {k->in, k->in + k->n_in};
    std::vector<const gr_view *> read, written;
    const gr_fused_attrs *a = (const gr_fused_attrs *)k->attrs;
    for (int i = 0, at = 0; i < a->count; i++) {
        for (int j = 0; j < a->ops[i].n_in; j++, at++)
            if (std::none_of(written.begin(), written.end(),
                             [&](const gr_view *x) { return x->data == k->in[at]->data; }))
                read.push_back(k->in[at]);
        written.push_back(k->in[at++]);
    }
    return read;
}

/* A kernel is charged for the whole of each operand whose address is among its arguments, even if
 * it leaves that alone: once as an input, and once as a result. */
size_t traffic_of(const gr_launch *k, const void *arguments, size_t bytes) {
    size_t total = 0;
    for (auto &side : {inputs_of(k), std::vector<const gr_view *>(k->out, k->out + k->n_out)}) {
        std::set<const void *> seen;
        for (const gr_view *x : side)
            if (x && x->data && !x->is_number && seen.insert(x->data).second &&
                memmem(arguments, bytes, &x->data, sizeof x->data))
                total += distinct_bytes(x);
    }
    return total;
}

bool fits(const launch &l) {
    uint64_t threads = (uint64_t)l.block.x * l.block.y * l.block.z;
    return threads > 0 && threads <= 1024 && l.block.z <= 64 && l.grid.x && l.grid.y && l.grid.z &&
           l.grid.x <= INT32_MAX && l.grid.y <= 65535 && l.grid.z <= 65535 &&
           l.shared_bytes <= MOST_SHARED_BYTES;
}

} // namespace

void check_pointer(const launch &l, const void *pointer) {
    if (pointer && !emulated_is_device(pointer, 0))
        emulated_violation("%s: an argument points outside this device's memory", l.name);
}

/* A struct's pointers cannot be told from its other fields, except by their values. */
void check_fields(const launch &l, const void *fields, size_t bytes) {
    for (int i = 0; i < l.k->n_in; i++) {
        const gr_view *x = l.k->in[i];
        if (x && x->is_number && memmem(fields, bytes, &x->data, sizeof x->data))
            emulated_violation("%s: an argument holds the host's address of a number", l.name);
    }
}

void submit(const launch &l, void (*thread)(const void *), const void *arguments, size_t bytes) {
    one_at_a_time lock(turn);
    if (!fits(l)) {
        fprintf(stderr, "CUDA emulation: %s: the grid or block is empty or too large\n", l.name);
        fail(cudaErrorInvalidConfiguration);
        return;
    }
    if (emulated_is_counting()) {
        emulated_count((cudaStream_t)l.k->stream, l.k->kernel->op,
                       traffic_of(l.k, arguments, bytes));
        return;
    }
    static std::vector<region> regions;
    regions.clear();
    for (int i = 0; i < l.k->n_in; i++) add_operand(regions, l, l.k->in[i]);
    for (int i = 0; i < l.k->n_out; i++) add_operand(regions, l, l.k->out[i]);
    if (l.k->workspace) { /* its size is not known here */
        check_pointer(l, l.k->workspace);
        span rest = {(char *)l.k->workspace, allocation_of(l.k->workspace).end};
        regions.push_back({rest, rest});
    }

    queued head = {{l.name, l.grid, l.block, l.shared_bytes, thread}, bytes, regions.size()};
    static std::vector<char> whole;
    whole.resize(sizeof head + bytes + regions.size() * sizeof(region));
    void *next = mempcpy(mempcpy(whole.data(), &head, sizeof head), arguments, bytes);
    std::copy(regions.begin(), regions.end(), (region *)next);
    emulated_submit((cudaStream_t)l.k->stream, run_fenced, whole.data(), whole.size());
}

} // namespace emulation
