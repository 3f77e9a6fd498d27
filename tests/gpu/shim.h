// What CUDA source needs in order to run on the host. Each thread of a block is a fiber, and a barrier passes the turn.

#include <math.h>
#include <string.h>
#include <ucontext.h>

#define __device__
#define __global__
#define __shared__ static
#define __launch_bounds__(threads)

struct Index { unsigned x; };
static Index threadIdx, blockIdx, gridDim;

namespace lz {
template <class T> unsigned short encode_half(T x) {
    const _Float16 half = x;
    unsigned short code;
    memcpy(&code, &half, 2);
    return code;
}
inline float decode_half(unsigned short code) {
    _Float16 half;
    memcpy(&half, &code, 2);
    return half;
}
}  // namespace lz

namespace shim {
constexpr unsigned MOST_THREADS = 1024, STACK = 1 << 15;
static ucontext_t scheduler, fibers[MOST_THREADS];
static char stacks[MOST_THREADS][STACK];
static void (*body)(const void*);
static const void* arguments;
static unsigned finished;

static void fiber() {
    body(arguments);
    finished++;
}

// Returns whether all the threads of each block met the same number of barriers.
static bool run(void (*function)(const void*), bool barriers, unsigned blocks, unsigned threads, const void* words) {
    body = function, arguments = words, gridDim.x = blocks;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) {
            if (!barriers) {
                body(arguments);
                continue;
            }
            ucontext_t& context = fibers[threadIdx.x];
            getcontext(&context);
            context.uc_stack.ss_sp = stacks[threadIdx.x];
            context.uc_stack.ss_size = STACK;
            context.uc_link = &scheduler;
            makecontext(&context, fiber, 0);
        }
        // Odd blocks take their threads backwards, so that a missing barrier shows whichever way its data flows.
        for (finished = 0; barriers && !finished;)
            for (unsigned turn = 0; turn < threads; turn++) {
                threadIdx.x = blockIdx.x % 2 ? threads - 1 - turn : turn;
                swapcontext(&scheduler, &fibers[threadIdx.x]);
            }
        if (barriers && finished != threads) return false;
    }
    return true;
}
}  // namespace shim

inline void __syncthreads() { swapcontext(&shim::fibers[threadIdx.x], &shim::scheduler); }

#define LAUNCHER(name, barriers) \
    extern "C" bool launch_##name(unsigned blocks, unsigned threads, const void* words, unsigned long bytes) { \
        auto call = [](const void* given) { lz::name(*(const lz::name##_arguments*)given); }; \
        return bytes == sizeof(lz::name##_arguments) && shim::run(call, barriers, blocks, threads, words); \
    }
