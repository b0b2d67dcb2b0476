/* Runs a kernel's threads, one block and one warp at a time.
 *
 * A fiber runs thread after thread, and keeps one only when it has to wait. So a kernel without
 * barriers or shuffles is a plain loop. A warp runs as far ahead as it may, which brings out
 * missing barriers. */
#include "spec/cuda/threads.h"

#include <stdlib.h>
#include <sys/mman.h>

#include <algorithm>

#include "spec/cuda/internal.h"

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

/* Saves the x86-64 registers that a call preserves, and goes on with another stack. */
extern "C" void switch_stack(void **from, void *to);
asm(R"(.pushsection .text
switch_stack:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
.popsection)");

namespace emulation {

void *dynamic_shared;

namespace {

enum { WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 128 << 10, SAVED_REGISTERS = 6 };
enum state { READY, AT_BARRIER, AT_EXCHANGE, DONE };

struct thread {
    state now;
    void *fiber;
    uint3 index;
    unsigned meeting; /* a barrier's line, or an exchange's mask */
    uint64_t brought;
};

const grid_run *job;
thread threads[MOST_THREADS];
int running, unstarted, warp_end, waiting;
uint64_t exchanged[WARP];
void *scheduler, *idle[MOST_THREADS + 1];
int idle_count;

void fiber_main() {
    for (;;) {
        while (unstarted < warp_end) {
            thread &t = threads[running = unstarted++];
            threadIdx = t.index;
            job->thread(job->arguments);
            t.now = DONE;
        }
        switch_stack(&idle[idle_count++], scheduler);
    }
}

void *new_fiber() {
    static int made;
    char *stack = (char *)mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (stack == MAP_FAILED) emulated_violation("there is no memory for a thread's stack");
    mprotect(stack, 4096, PROT_NONE);
    /* Stacks that all began alike would fight over the same lines of the cache. */
    void **top = (void **)(stack + STACK_BYTES - made++ % 61 * 448) - 2;
    *top = (void *)fiber_main;
    return top - SAVED_REGISTERS;
}

void wait_as(state now, unsigned meeting, uint64_t brought) {
    thread &t = threads[running];
    t.now = now;
    t.meeting = meeting;
    t.brought = brought;
    waiting++;
    switch_stack(&t.fiber, scheduler);
}

void resume(int number) {
    running = number;
    threadIdx = threads[number].index;
    waiting--;
    switch_stack(&scheduler, threads[number].fiber);
}

/* Completes the exchange that lane `first` waits at, if all the others have come. A lane that is
 * not there brings a NaN. */
bool complete_exchange(int base, int lanes, int first) {
    unsigned mask = threads[base + first].meeting, present = 0;
    for (int i = 0; i < WARP; i++) {
        const thread &t = threads[base + i];
        exchanged[i] = ~0ULL;
        if (i >= lanes || !(mask >> i & 1) || t.now == DONE) continue;
        if (t.now != AT_EXCHANGE || t.meeting != mask) return false;
        exchanged[i] = t.brought;
        present |= 1U << i;
    }
    for (int i = 0; i < lanes; i++)
        if (present >> i & 1) resume(base + i);
    return true;
}

/* Until each of its threads has ended or waits for the block. */
void run_warp(int base, int lanes, bool fresh) {
    warp_end = base + lanes;
    unstarted = fresh ? base : warp_end;
    while (unstarted < warp_end)
        switch_stack(&scheduler, idle_count ? idle[--idle_count] : new_fiber());
    for (int i = 0; i < lanes && !fresh; i++) resume(base + i);
    for (bool moved = true, stuck = false; waiting && (moved || stuck);) {
        if (!moved) emulated_violation("%s: some lanes of a warp never reach a shuffle", job->name);
        moved = stuck = false;
        for (int i = 0; i < lanes && !moved; i++)
            if (threads[base + i].now == AT_EXCHANGE) {
                moved = complete_exchange(base, lanes, i);
                stuck = true;
            }
    }
}

void run_block(int count, bool backwards) {
    int warps = (count + WARP - 1) / WARP;
    for (bool fresh = true; fresh || waiting; fresh = false) {
        for (int i = 0; i < warps; i++) {
            int base = WARP * (backwards ? warps - 1 - i : i);
            run_warp(base, std::min<int>(WARP, count - base), fresh);
        }
        for (int i = 0; i < count && waiting; i++) {
            if (threads[i].now != AT_BARRIER || threads[i].meeting != threads[0].meeting)
                emulated_violation("%s: the threads of a block do not all reach the same barrier",
                                   job->name);
        }
    }
}

} // namespace

int lane() { return running % WARP; }

void barrier(int line) { wait_as(AT_BARRIER, line, 0); }

const uint64_t *exchange(unsigned mask, uint64_t value) {
    if (!(mask >> lane() & 1))
        emulated_violation("%s: a lane is missing from its own shuffle's mask", job->name);
    wait_as(AT_EXCHANGE, mask, value);
    return exchanged;
}

void run_grid(const grid_run &run) {
    static const bool backwards = setting("GRAIN_EMULATED_BACKWARDS", 0);
    job = &run;
    gridDim = run.grid;
    blockDim = run.block;
    int count = 0;
    for (unsigned z = 0; z < blockDim.z; z++)
        for (unsigned y = 0; y < blockDim.y; y++)
            for (unsigned x = 0; x < blockDim.x; x++) threads[count++].index = {x, y, z};
    dynamic_shared = run.shared_bytes ? malloc(run.shared_bytes) : nullptr;
    uint64_t blocks = (uint64_t)gridDim.x * gridDim.y * gridDim.z;
    for (uint64_t i = 0; i < blocks; i++) {
        uint64_t block = backwards ? blocks - 1 - i : i, row = block / gridDim.x;
        blockIdx = {unsigned(block % gridDim.x), unsigned(row % gridDim.y),
                    unsigned(row / gridDim.y)};
        if (dynamic_shared) memset(dynamic_shared, 0xff, run.shared_bytes);
        run_block(count, backwards);
    }
    free(dynamic_shared);
}

} // namespace emulation
