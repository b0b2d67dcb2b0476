/* Emulated streams, events and graphs, with the rules of capture. */
#include <string.h>

#include <algorithm>
#include <vector>

#include "spec/cuda/internal.h"

using namespace emulation;

/* Calls with their arguments, laid end to end. */
struct CUgraph_st {
    struct alignas(16) cell {
        void (*run)(const void *);
        size_t following;
    };
    std::vector<cell> cells;

    void add(void (*run)(const void *), const void *argument, size_t bytes) {
        size_t at = cells.size(), following = (bytes + sizeof(cell) - 1) / sizeof(cell);
        cells.resize(at + 1 + following);
        cells[at] = {run, following};
        memcpy(cells.data() + at + 1, argument, bytes);
    }
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
    int device;
    CUgraph_st waiting;
    CUgraph_st *captured = nullptr;
    bool spoiled = false;
    size_t first = 0,
           next = 0; /* among all the cells ever queued: the list's first, and the next to run */

    size_t end() const { return first + waiting.cells.size(); }
};

/* A place in a stream. */
struct CUevent_st {
    cudaStream_t stream = nullptr;
    size_t place = 0;
};

namespace {

enum { MOST_WAITING_CELLS = 1 << 14 };

std::vector<cudaStream_t> &streams = *new std::vector<cudaStream_t>;
thread_local cudaStream_t capturing;

/* Runs no more than it must, since two streams may each wait for an earlier part of the other. */
void run_until(cudaStream_t stream, size_t place) {
    if (!stream || stream->next >= place) return;
    auto &cells = stream->waiting.cells;
    int device = current_device;
    expose_memory(current_device = stream->device, true);
    while (stream->next < place) {
        const auto *call = &cells[stream->next - stream->first];
        call->run(call + 1);
        stream->next += 1 + call->following;
    }
    expose_memory(stream->device, false);
    current_device = device;
    if (stream->next < stream->end()) return;
    stream->first = stream->next;
    cells.clear();
}

void finish(cudaStream_t stream) { run_until(stream, stream->end()); }

cudaError_t check_stream(cudaStream_t stream) {
    if (!stream) emulated_violation("the default stream is used, which cannot be captured");
    if (!std::count(streams.begin(), streams.end(), stream) || stream->device != current_device)
        return fail(cudaErrorInvalidResourceHandle);
    return stream->spoiled ? fail(cudaErrorStreamCaptureInvalidated) : cudaSuccess;
}

cudaError_t spoil(cudaStream_t stream) {
    stream->spoiled = true;
    return fail(cudaErrorStreamCaptureUnsupported);
}

} // namespace

cudaError_t emulation::may_block() { return capturing ? spoil(capturing) : cudaSuccess; }
bool emulated_is_capturing() { return capturing; }

cudaError_t emulated_submit(cudaStream_t stream, void (*run)(const void *), const void *argument,
                            size_t bytes) {
    one_at_a_time lock(turn);
    if (cudaError_t error = check_stream(stream)) return error;
    (stream->captured ? stream->captured : &stream->waiting)->add(run, argument, bytes);
    if (stream->waiting.cells.size() > MOST_WAITING_CELLS) finish(stream);
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned) {
    one_at_a_time lock(turn);
    streams.push_back(*stream = new CUstream_st{current_device});
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    one_at_a_time lock(turn);
    if (stream && stream->captured) return spoil(stream);
    if (cudaError_t error = check_stream(stream)) return error;
    finish(stream);
    return cudaSuccess;
}

/* ---- Events ---- */

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) {
    *event = new CUevent_st;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    one_at_a_time lock(turn);
    cudaError_t error = emulated_submit(stream, [] {});
    if (!error) *event = {stream, stream->end()};
    return error;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    one_at_a_time lock(turn);
    if (cudaError_t error = may_block()) return error;
    run_until(event->stream, event->place);
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    one_at_a_time lock(turn);
    if (cudaError_t error = may_block()) return error;
    return event->stream && event->stream->next < event->place ? fail(cudaErrorNotReady)
                                                               : cudaSuccess;
}

/* Nothing else makes the other stream run, so a missing wait shows. */
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
    one_at_a_time lock(turn);
    if (stream && stream->captured) return spoil(stream);
    return emulated_submit(stream, [awaited = *event] {
        run_until(awaited.stream, awaited.place);
        expose_memory(current_device, true);
    });
}

/* ---- Graphs ---- */

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
    one_at_a_time lock(turn);
    if (cudaError_t error = check_stream(stream)) return error;
    if (stream->captured) return fail(cudaErrorIllegalState);
    stream->captured = new CUgraph_st;
    capturing = stream;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    one_at_a_time lock(turn);
    if (!stream || capturing != stream) return fail(cudaErrorIllegalState);
    cudaError_t error = check_stream(stream);
    if (error) delete stream->captured;
    *graph = error ? nullptr : stream->captured;
    stream->captured = nullptr;
    stream->spoiled = false;
    capturing = nullptr;
    return error;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *ready, cudaGraph_t graph, unsigned long long) {
    *ready = new CUgraphExec_st{*graph};
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
    one_at_a_time lock(turn);
    if (cudaError_t error = check_stream(stream)) return error;
    if (stream->captured) return spoil(stream);
    auto &cells = stream->waiting.cells;
    cells.insert(cells.end(), graph->cells.begin(), graph->cells.end());
    if (cells.size() > MOST_WAITING_CELLS) finish(stream);
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    delete graph;
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
    delete graph;
    return cudaSuccess;
}
