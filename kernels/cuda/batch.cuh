/* One launch for a whole list of tensors, such as a model's parameters.
 *
 * The list travels among the launch's arguments, so nothing is uploaded, and a CUDA graph can hold
 * it. Each block finds its tensor there, and takes one chunk of it. */
#pragma once

#include "kernels/cuda/launch.cuh"

enum { GR_CHUNK = 64 * GR_BLOCK };

/* What one block does: the elements from `begin` up to `end`. Blocks count from 0 over the list. */
struct gr_chunk {
    int64_t begin, end, number;
};

/* Work has a type `member`, with a `size`, and is called as work(member, chunk). */
template <class Work, int MOST> struct gr_batch {
    Work work;
    int count;
    int64_t first_number;
    unsigned first_block[MOST];
    typename Work::member members[MOST];
};

template <class Work, int MOST>
__global__ void gr_run_batch(const __grid_constant__ gr_batch<Work, MOST> b) {
    int low = 0, high = b.count - 1;
    while (low < high) {
        int middle = (low + high + 1) / 2;
        if (b.first_block[middle] <= blockIdx.x) low = middle;
        else high = middle - 1;
    }
    const typename Work::member &m = b.members[low];
    int64_t begin = (int64_t)(blockIdx.x - b.first_block[low]) * GR_CHUNK;
    b.work(m, gr_chunk{begin, gr_min(begin + GR_CHUNK, m.size), b.first_number + blockIdx.x});
}

template <int MOST, class Work, class Member>
void gr_launch_batches(const gr_launch *k, const Work &work, int count, Member member_at) {
    static_assert(sizeof(gr_batch<Work, MOST>) <= 32764, "the limit of CUDA 12.1 and later");
    for (int64_t i = 0, done = 0; i < count;) {
        gr_batch<Work, MOST> b = {work, 0, done, {}, {}};
        int64_t blocks = 0, largest = 0;
        for (; i < count && b.count < MOST; i++) {
            typename Work::member m = member_at((int)i);
            if (m.size == 0) continue;
            b.first_block[b.count] = (unsigned)blocks;
            b.members[b.count++] = m;
            blocks += gr_ceil_div(m.size, GR_CHUNK);
            largest = gr_max(largest, m.size);
        }
        if (blocks > 0)
            GR_LAUNCH((gr_run_batch<Work, MOST>), (unsigned)blocks, gr_block_for(largest), 0, k, b);
        done += blocks;
    }
}

/* Runs the work on `member_at(i)` for each i below `count`, leaving out those of size 0. A launch
 * takes 512 of them. A short list has a form of its own, since long arguments slow a launch. */
template <class Work, class Member>
void gr_launch_batch(const gr_launch *k, const Work &work, int count, Member member_at) {
    if (count <= 32) gr_launch_batches<32>(k, work, count, member_at);
    else gr_launch_batches<512>(k, work, count, member_at);
}

/* A thread's packets of a chunk, for a kernel that includes packets.cuh. */
#define GR_CHUNK_LOOP(at, chunk)                                                                   \
    for (int64_t at = (chunk).begin + GR_PACKET * threadIdx.x; at < (chunk).end;                   \
         at += GR_PACKET * blockDim.x)
