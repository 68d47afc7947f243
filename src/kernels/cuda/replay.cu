// Records a run's commands, and queues them. A small model's step is bound by the cost of launching kernels,
// so a run that repeats is replayed as a CUDA graph. The model's code still runs every time: what it records
// is compared with the graph, and kernels whose arguments have changed, as with the learning rate, are
// patched.
#include "kernels/cuda/gpu.cuh"

#include <list>
#include <string.h>
#include <unordered_map>
#include <vector>

enum {
    REMEMBERED = 32,     // runs
    REPEATS = 3,         // of a run, before a graph is worth making
    VARIANTS = 2,        // graphs of one run: training alternates between two batches
    PLAIN_SHARED = 32768 // bytes that a block may have without asking
};

struct Command {
    enum { KERNEL, CALL, WAIT, MARK } kind;
    Team *team;
    const void *target; // the kernel, the function, the other team, or the total of seconds
    Grid grid;
    int64_t at, bytes; // of its arguments
};

struct Recording {
    std::vector<Command> commands;
    std::vector<char> arguments;
    const char *arguments_of(size_t i) const { return arguments.data() + commands[i].at; }
};

struct Replay {
    Recording recording;
    int sightings;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    std::vector<cudaGraphNode_t> nodes; // by command
};

struct Mark {
    cudaEvent_t event;
    double *seconds;
};

struct Replayer {
    Recording now;
    bool marked;
    std::list<Replay> replays; // the latest first
    std::vector<Mark> marks;
};

static std::unordered_map<const void *, int> allowed_shared; // by kernel; the limit is the process's

static void record(Command command, const void *arguments) {
    Recording &now = command.team->cuda->replayer->now;
    command.at = (int64_t)now.arguments.size();
    now.arguments.insert(now.arguments.end(), (const char *)arguments,
                         (const char *)arguments + command.bytes);
    now.arguments.resize(round_up((int64_t)now.arguments.size(), 16));
    now.commands.push_back(command);
}

void record_wait(Team *team, Team *other) {
    if (team == other || (!other->active && other != other->cuda->teams)) return;
    team->active = true;
    record({Command::WAIT, team, other}, NULL);
}

void record_launch(Team *team, const void *kernel, Grid grid, const void *arguments, int64_t bytes) {
    if (!grid.x || !grid.y) return;
    if (grid.shared > PLAIN_SHARED && grid.shared > allowed_shared[kernel])
        CUDA(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                  allowed_shared[kernel] = grid.shared));
    record({Command::KERNEL, team, kernel, grid, 0, bytes}, arguments);
}

void record_call(Team *team, LibraryCall *call, const void *arguments, int64_t bytes) {
    record({Command::CALL, team, (const void *)call, {}, 0, bytes}, arguments);
}

void record_mark(Team *team, double *seconds) {
    team->cuda->replayer->marked = true;
    record({Command::MARK, team, seconds}, NULL);
}

static dim3 blocks_of(Grid grid) { return dim3((unsigned)grid.x, (unsigned)grid.y); }

static void issue(const Command &c, const void *arguments) {
    cudaStream_t stream = c.team->stream;
    if (c.kind == Command::KERNEL) {
        CUDA(cudaLaunchKernel(c.target, blocks_of(c.grid), dim3(c.grid.threads), (void **)&arguments,
                              c.grid.shared, stream));
    } else if (c.kind == Command::CALL) {
        ((LibraryCall *)c.target)(c.team, stream, arguments);
    } else if (c.kind == Command::WAIT) {
        const Team *other = (const Team *)c.target;
        CUDA(cudaEventRecord(other->reached, other->stream));
        CUDA(cudaStreamWaitEvent(stream, other->reached, 0));
    } else {
        Mark mark = {NULL, (double *)c.target};
        CUDA(cudaEventCreateWithFlags(&mark.event, 0));
        CUDA(cudaEventRecord(mark.event, stream));
        c.team->cuda->replayer->marks.push_back(mark);
    }
}

void replay_read_marks(Cuda *cuda) {
    std::vector<Mark> &marks = cuda->replayer->marks;
    for (size_t i = 1; i < marks.size(); i++) {
        float milliseconds;
        CUDA(cudaEventElapsedTime(&milliseconds, marks[i - 1].event, marks[i].event));
        if (marks[i].seconds) *marks[i].seconds += 1e-3 * milliseconds;
    }
    for (const Mark &mark : marks) CUDA(cudaEventDestroy(mark.event));
    marks.clear();
}

static bool differs(const Recording &a, const Recording &b, size_t i) {
    const Command &x = a.commands[i];
    return memcmp(&x.grid, &b.commands[i].grid, sizeof(Grid)) != 0 ||
           (x.bytes && memcmp(a.arguments_of(i), b.arguments_of(i), x.bytes) != 0);
}

// How many kernels must be patched to turn one into the other; -1 if that is not enough.
static int64_t count_patches(const Recording &a, const Recording &b) {
    if (a.commands.size() != b.commands.size()) return -1;
    int64_t patches = 0;
    for (size_t i = 0; i < a.commands.size(); i++) {
        const Command &x = a.commands[i], &y = b.commands[i];
        if (x.kind != y.kind || x.team != y.team || x.target != y.target || x.bytes != y.bytes) return -1;
        if (!differs(a, b, i)) continue;
        if (x.kind != Command::KERNEL) return -1;
        patches++;
    }
    return patches;
}

// The node that a capturing stream has just made.
static cudaGraphNode_t last_node(cudaStream_t stream) {
    cudaStreamCaptureStatus status;
    const cudaGraphNode_t *nodes;
    size_t count;
#if CUDART_VERSION >= 13000
    CUDA(cudaStreamGetCaptureInfo(stream, &status, NULL, NULL, &nodes, NULL, &count));
#else
    CUDA(cudaStreamGetCaptureInfo(stream, &status, NULL, NULL, &nodes, &count));
#endif
    if (count != 1)
        error_fatal("the GPU's driver made %zu graph nodes of one kernel; use --device cpu", count);
    return nodes[0];
}

static void capture(Replay &replay, const Recording &now, cudaStream_t first) {
    CUDA(cudaStreamBeginCapture(first, cudaStreamCaptureModeThreadLocal));
    for (size_t i = 0; i < now.commands.size(); i++) {
        const Command &c = now.commands[i];
        issue(c, now.arguments_of(i));
        replay.nodes.push_back(c.kind == Command::KERNEL ? last_node(c.team->stream) : NULL);
    }
    CUDA(cudaStreamEndCapture(first, &replay.graph));
    CUDA(cudaGraphInstantiate(&replay.executable, replay.graph, 0));
}

static void patch(const Replay &replay, const Recording &now) {
    for (size_t i = 0; i < now.commands.size(); i++) {
        if (!differs(replay.recording, now, i)) continue;
        const Command &c = now.commands[i];
        void *arguments = (void *)now.arguments_of(i);
        const cudaKernelNodeParams launch = {(void *)c.target,        blocks_of(c.grid), dim3(c.grid.threads),
                                             (unsigned)c.grid.shared, &arguments,        NULL};
        CUDA(cudaGraphExecKernelNodeSetParams(replay.executable, replay.nodes[i], &launch));
    }
}

static void forget_last(std::list<Replay> &replays) {
    if (replays.back().executable) {
        CUDA(cudaGraphExecDestroy(replays.back().executable));
        CUDA(cudaGraphDestroy(replays.back().graph));
    }
    replays.pop_back();
}

// The remembered run that is nearest to the one just recorded, or a new one.
static Replay &recall(Replayer *r) {
    auto best = r->replays.end();
    int64_t fewest = INT64_MAX, variants = 0;
    for (auto replay = r->replays.begin(); replay != r->replays.end() && fewest; ++replay) {
        int64_t patches = count_patches(replay->recording, r->now);
        if (patches < 0) continue;
        variants++;
        if (patches < fewest) fewest = patches, best = replay;
    }
    if (!variants || (fewest && best->executable && variants < VARIANTS))
        r->replays.push_front({.sightings = variants ? REPEATS : 0});
    else
        r->replays.splice(r->replays.begin(), r->replays, best);
    if (r->replays.size() > REMEMBERED) forget_last(r->replays);
    return r->replays.front();
}

void replay_submit(Cuda *cuda) {
    Replayer *r = cuda->replayer;
    Recording &now = r->now;
    for (Team *team = cuda->teams + 1; team < cuda->teams + LANES; team++) {
        record_wait(cuda->teams, team);
        team->active = false;
    }
    Replay &replay = recall(r);
    if (r->marked || now.commands.size() < 8 || ++replay.sightings < REPEATS) {
        for (size_t i = 0; i < now.commands.size(); i++) issue(now.commands[i], now.arguments_of(i));
    } else {
        replay.sightings = REPEATS;
        if (replay.executable)
            patch(replay, now);
        else
            capture(replay, now, cuda->teams->stream);
        CUDA(cudaGraphLaunch(replay.executable, cuda->teams->stream));
    }
    std::swap(replay.recording, now);
    now.commands.clear();
    now.arguments.clear();
    r->marked = false;
}

static void replay_close(void *replayer) {
    Replayer *r = (Replayer *)replayer;
    CUDA(cudaDeviceSynchronize());
    while (!r->replays.empty()) forget_last(r->replays);
    delete r;
}

void replay_open(Cuda *cuda) { arena_defer(&cuda->arena, replay_close, cuda->replayer = new Replayer()); }
