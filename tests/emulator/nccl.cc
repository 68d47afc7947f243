// NCCL over MPI. A call joins its stream at the end of its group, and is done only when it is waited for.
#include "nccl.h"
#include "internal.h"

extern "C" {
#include "base/ranks.h"
}

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct ncclComm {};

namespace {

struct Call {
    Share share;
    Direction direction;
    cudaStream_t stream;
};

std::vector<Call> group;
bool in_group;

ncclResult_t add_call(const void *in, ncclComm_t communicator, Call call) {
    EMULATOR_CHECK(in_group && communicator && in == call.share.data,
                   "only emulated in a group, and in place");
    EMULATOR_CHECK(device_can_reach(in, 4 * call.share.count),
                   "NCCL is given memory that is not the device's");
    check_not_capturing("a call of NCCL's");
    return group.push_back(call), ncclSuccess;
}

} // namespace

const char *ncclGetErrorString(ncclResult_t) { return "invalid usage"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    return snprintf(id->internal, sizeof id->internal, "%d", getpid()), ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *communicator, int count, ncclUniqueId id, int rank) {
    if (!ranks_agree(strtoull(id.internal, nullptr, 10)) || count != ranks.count || rank != ranks.rank)
        return ncclInvalidUsage;
    return *communicator = new ncclComm(), ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator) { return delete communicator, ncclSuccess; }
ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t *fault) { return *fault = ncclSuccess; }
ncclResult_t ncclGroupStart() { return in_group = true, ncclSuccess; }

// The data passes through the host's memory, since MPI may read it while the device's is hidden.
ncclResult_t ncclGroupEnd() {
    for (const Call &call : group)
        enqueue(call.stream, [call] {
            std::vector<float> copy(call.share.data, call.share.data + call.share.count);
            const Share share = {copy.data(), call.share.count, call.share.owner};
            ranks.mpi->exchange(&share, 1, call.direction);
            ranks.mpi->settle();
            memcpy(call.share.data, copy.data(), 4 * copy.size());
        });
    group.clear();
    return in_group = false, ncclSuccess;
}

ncclResult_t ncclReduce(const void *in, void *out, size_t count, ncclDataType_t, ncclRedOp_t, int root,
                        ncclComm_t communicator, cudaStream_t stream) {
    return add_call(in, communicator, {{(float *)out, (int64_t)count, root}, TO_OWNER, stream});
}

ncclResult_t ncclBroadcast(const void *in, void *out, size_t count, ncclDataType_t, int root,
                           ncclComm_t communicator, cudaStream_t stream) {
    return add_call(in, communicator, {{(float *)out, (int64_t)count, root}, FROM_OWNER, stream});
}

void *emulator_nccl_function(const char *name) {
#define OFFER(function)                                                                                      \
    if (!strcmp(name, "nccl" #function)) return (void *)nccl##function
    OFFER(GetErrorString);
    OFFER(GetUniqueId);
    OFFER(CommInitRank);
    OFFER(CommDestroy);
    OFFER(CommGetAsyncError);
    OFFER(GroupStart);
    OFFER(GroupEnd);
    OFFER(Reduce);
    OFFER(Broadcast);
    return nullptr;
}
