// Streams, events and graphs. Work is done as late as the rules allow, when the host waits for it, so that a
// missing wait shows.
#include "internal.h"

#include <deque>
#include <memory>
#include <set>

namespace {

struct Queue;

// The point at which a queue has done its first `count` steps.
struct Point {
    std::shared_ptr<Queue> queue;
    size_t count;
};

// A task, or else a wait.
struct Step {
    Task task;
    Point awaited;
};

struct Queue {
    std::deque<Step> steps;
    size_t done;
    size_t issued() const { return done + steps.size(); }
};

// A graph lists its steps in the order of capture. Each captured stream is a branch, and the first is the
// trunk.
struct Edge {
    size_t branch, count;
};

} // namespace

struct GraphNode {
    size_t number, branch;
    Task task;
    Edge awaited;
};

struct CapturedGraph {
    unsigned long long id;
    std::deque<GraphNode> nodes;
    std::vector<size_t> lengths; // of the branches
};

struct ExecutableGraph {
    std::shared_ptr<CapturedGraph> graph; // launches keep the form that they were given
};

struct Stream {
    std::shared_ptr<Queue> queue = std::make_shared<Queue>();
    size_t branch; // while it is captured
    cudaGraphNode_t last_node;
    bool captured;
};

struct Event {
    Point point;
    unsigned long long capture; // the graph's id, if it was recorded in one, at:
    Edge edge;
};

namespace {

std::set<Stream *> streams;
CapturedGraph *capture;
cudaStreamCaptureMode capture_mode;

// Waits are met as late as possible, or when reversed, as early.
void reach(const Point &point) {
    Queue &queue = *point.queue;
    if (emulator()->reversed)
        for (size_t i = queue.done; i < point.count; i++)
            if (i >= queue.done && !queue.steps[i - queue.done].task)
                reach(Point(queue.steps[i - queue.done].awaited));
    while (queue.done < point.count) {
        const Step step = std::move(queue.steps.front());
        queue.steps.pop_front(), queue.done++;
        step.task ? step.task() : reach(step.awaited);
    }
}

cudaError_t host_waits(const Point &point) {
    if (!point.queue || point.queue->done >= point.count) return cudaSuccess;
    expose_device_memory(true);
    reach(point);
    expose_device_memory(false);
    return cudaSuccess;
}

Point end_of(const std::shared_ptr<Queue> &queue) { return {queue, queue->issued()}; }

Stream &checked(cudaStream_t stream) {
    EMULATOR_CHECK(streams.count(stream), "the default stream, or one that does not exist");
    return *stream;
}

void add_node(Stream &stream, Task task, Edge awaited) {
    capture->nodes.push_back({capture->nodes.size(), stream.branch, std::move(task), awaited});
    capture->lengths[stream.branch]++;
    stream.last_node = capture->nodes.back().task ? &capture->nodes.back() : nullptr;
}

void join_capture(Stream &stream) {
    stream.captured = true, stream.branch = capture->lengths.size(), stream.last_node = nullptr;
    capture->lengths.push_back(0);
}

// Returns whether the trunk waited for every task.
bool run_graph(const CapturedGraph &graph, bool rehearsal) {
    std::vector<std::shared_ptr<Queue>> branches(graph.lengths.size());
    for (auto &branch : branches) branch = std::make_shared<Queue>();
    size_t left = 0;
    for (const GraphNode &node : graph.nodes) {
        Step step = {nullptr, {branches[node.awaited.branch], node.awaited.count}};
        if (node.task) left++, step = {[&] { left--, rehearsal ? (void)0 : node.task(); }};
        branches[node.branch]->steps.push_back(step);
    }
    reach(end_of(branches[0]));
    for (auto &branch : branches) branch->steps.clear();
    return !left;
}

} // namespace

void check_not_capturing(const char *call) {
    EMULATOR_CHECK(!capture || capture_mode == cudaStreamCaptureModeRelaxed, "%s during a capture", call);
}

void enqueue(cudaStream_t stream, Task task) {
    if (checked(stream).captured) return add_node(*stream, std::move(task), {});
    stream->queue->steps.push_back({std::move(task)});
}

cudaError_t cudaDeviceSynchronize() {
    EMULATOR_CHECK(!capture, "a wait for the device during a capture");
    for (Stream *stream : streams) host_waits(end_of(stream->queue));
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned) {
    streams.insert(*stream = new Stream());
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    EMULATOR_CHECK(!checked(stream).captured, "a wait for a stream that is being captured");
    return host_waits(end_of(stream->queue));
}

cudaError_t cudaStreamQuery(cudaStream_t stream) { return cudaStreamSynchronize(stream); }

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    cudaStreamSynchronize(stream);
    streams.erase(stream), delete stream;
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) {
    return *event = new Event(), cudaSuccess;
}
cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete event, cudaSuccess; }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    *event = checked(stream).captured
                 ? Event{{}, capture->id, {stream->branch, capture->lengths[stream->branch]}}
                 : Event{end_of(stream->queue)};
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    EMULATOR_CHECK(!event->capture, "the host waits for an event of a capture");
    return host_waits(event->point);
}

// Each step takes a microsecond.
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    for (const Point &point : {start->point, end->point})
        EMULATOR_CHECK(point.queue && point.queue->done >= point.count, "the time of an event to come");
    *milliseconds =
        1e-3f * (float)(start->point.queue == end->point.queue ? end->point.count - start->point.count : 0);
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
    if (event->capture) {
        EMULATOR_CHECK(capture && capture->id == event->capture, "a wait for an event of an earlier capture");
        if (!checked(stream).captured) join_capture(*stream);
        add_node(*stream, nullptr, event->edge);
    } else if (event->point.queue) {
        EMULATOR_CHECK(!checked(stream).captured, "a captured stream waits for work outside the capture");
        stream->queue->steps.push_back({nullptr, event->point});
    }
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
    static unsigned long long captures;
    EMULATOR_CHECK(!capture, "two captures at once");
    capture = new CapturedGraph{++captures}, capture_mode = mode;
    join_capture(checked(stream));
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    EMULATOR_CHECK(checked(stream).captured && !stream->branch, "a capture must end where it began");
    EMULATOR_CHECK(run_graph(*capture, true), "a captured stream was not joined");
    for (Stream *each : streams) each->captured = false;
    *graph = capture, capture = nullptr;
    return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *graph,
                                     const cudaGraphNode_t **last_nodes, const cudaGraphEdgeData **,
                                     size_t *count) {
    EMULATOR_CHECK(checked(stream).captured && stream->last_node,
                   "only emulated straight after a captured launch");
    *status = cudaStreamCaptureStatusActive, *last_nodes = &stream->last_node, *count = 1;
    if (id) *id = capture->id;
    if (graph) *graph = capture;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long) {
    *executable = new ExecutableGraph{std::make_shared<CapturedGraph>(*graph)};
    return cudaSuccess;
}

// The node's graph must still exist.
cudaError_t cudaGraphExecKernelNodeSetParams(cudaGraphExec_t executable, cudaGraphNode_t node,
                                             const cudaKernelNodeParams *parameters) {
    if (executable->graph.use_count() > 1)
        executable->graph = std::make_shared<CapturedGraph>(*executable->graph);
    executable->graph->nodes.at(node->number).task = kernel_task(*parameters);
    emulator()->graph_updates++;
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    enqueue(stream, [graph = executable->graph] { run_graph(*graph, false); });
    emulator()->graph_launches++;
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return delete executable, cudaSuccess; }
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return delete graph, cudaSuccess; }
