// What CUDA source needs in order to run on the host. Each thread of a block is a fiber, and a barrier passes the turn.

#include <math.h>
#include <setjmp.h>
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
constexpr unsigned THREADS = 256, STACK = 1 << 15;
static jmp_buf scheduler, fibers[THREADS];
static char stacks[THREADS][STACK];
static void (*body)(const void*);
static const void* arguments;
static unsigned finished;
static bool started, votes, verdict;
static long written;  // bytes, to global memory

// Unlike swapcontext, this makes no system call.
static void pass_turn(jmp_buf from, jmp_buf to) {
    if (!_setjmp(from)) _longjmp(to, 1);
}

static void fiber() {
    for (;; finished++) {
        pass_turn(fibers[threadIdx.x], scheduler);
        body(arguments);
    }
}

static void start_fibers() {
    for (threadIdx.x = 0; threadIdx.x < THREADS; threadIdx.x++) {
        ucontext_t context;
        getcontext(&context);
        context.uc_stack.ss_sp = stacks[threadIdx.x];
        context.uc_stack.ss_size = STACK;
        makecontext(&context, fiber, 0);
        if (!_setjmp(scheduler)) setcontext(&context);
    }
    started = true;
}

// Returns the bytes written, or -1 unless all the threads of each block met the same number of barriers.
static long run(void (*function)(const void*), unsigned blocks, const void* words) {
    if (!started) start_fibers();
    body = function, arguments = words, gridDim.x = blocks, written = 0;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        // Odd blocks take their threads backwards, so that a missing barrier shows whichever way its data flows.
        for (finished = 0; !finished; verdict = votes, votes = false)
            for (unsigned turn = 0; turn < THREADS; turn++) {
                threadIdx.x = blockIdx.x % 2 ? THREADS - 1 - turn : turn;
                pass_turn(scheduler, fibers[threadIdx.x]);
            }
        if (finished != THREADS) return started = false, -1;
    }
    return written;
}
}  // namespace shim

inline bool __syncthreads_or(bool vote) {
    shim::votes |= vote;
    shim::pass_turn(shim::fibers[threadIdx.x], shim::scheduler);
    return shim::verdict;
}
inline void __syncthreads() { __syncthreads_or(false); }

// Only for integers, whose results do not depend on the order. The wide ones are in global memory.
inline unsigned atomicAdd(unsigned* at, unsigned x) { return (*at += x) - x; }
inline void atomicAdd(unsigned long long* at, unsigned long long x) { *at += x, shim::written += 8; }
inline void atomicMax(unsigned long long* at, unsigned long long x) { *at = *at < x ? x : *at; }

#define LAUNCHER(name) \
    extern "C" __attribute__((visibility("default"))) \
    long launch_##name(unsigned blocks, unsigned threads, const void* words, unsigned long bytes) { \
        auto call = [](const void* given) { lz::name(*(const lz::name##_arguments*)given); }; \
        return threads == shim::THREADS && bytes == sizeof(lz::name##_arguments) ? shim::run(call, blocks, words) : -1; \
    }
