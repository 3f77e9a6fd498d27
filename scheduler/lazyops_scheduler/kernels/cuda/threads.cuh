// How the threads of a launch find their elements, and what those of one block do together. Every thread of the block
// must call a function that has a barrier. states.py writes each state's struct, whose `with` merges two.

namespace lz {

constexpr int THREADS = 256;

// A place in each of several arrays: an address, or a count of elements.
template <int STREAMS> struct Place { int64 in[STREAMS]; };

template <int RANK, int STREAMS> struct Loops {
    struct { int64 length, strides[STREAMS]; } axes[RANK];

    OP Place<STREAMS> at(int64 position, Place<STREAMS> place) const {
#pragma unroll
        for (int axis = RANK - 1; axis >= 0; axis--) {
            const int64 outer = axis ? position / axes[axis].length : 0, index = position - outer * axes[axis].length;
#pragma unroll
            for (int stream = 0; stream < STREAMS; stream++) place.in[stream] += index * axes[axis].strides[stream];
            position = outer;
        }
        return place;
    }
};

OP int64 thread_in_grid() { return int64(blockIdx.x) * THREADS + threadIdx.x; }
OP int64 threads_in_grid() { return int64(gridDim.x) * THREADS; }

// As in launch.py.
struct Sharing { int64 kept, reduced, lanes, apart, splits; };

// A thread is one of the `lanes` of a team, which takes one split of the kept position `k`. A team beyond the last
// position is given that one again, so that it can go through the barriers, and must write nothing.
struct Seat {
    int lane, lanes, apart, team;
    int64 split, k;
    bool is_spare;

    OP Seat(Sharing sharing) : lanes(sharing.lanes), apart(sharing.apart), split(blockIdx.x % sharing.splits) {
        lane = threadIdx.x / apart % lanes;
        team = apart == 1 ? threadIdx.x / lanes : threadIdx.x % apart;
        k = blockIdx.x / sharing.splits * (THREADS / lanes) + team;
        is_spare = k >= sharing.kept;
        if (is_spare) k = sharing.kept - 1;
    }

    OP int thread_of(int other_lane) const { return int(threadIdx.x) + (other_lane - lane) * apart; }
};

struct Slot { int64 words[4]; };  // room for any state

// Merges a team's states, in a fixed tree, into that of lane 0. Lanes from `filled` on hold none.
template <class State> OP State across_lanes(State state, Slot* shared, const Seat& seat, int64 filled) {
    static_assert(sizeof(State) <= sizeof(Slot));
    for (int half = seat.lanes / 2; half; half /= 2) {
        memcpy(shared + threadIdx.x, &state, sizeof(State));
        __syncthreads();
        if (seat.lane < half && seat.lane + half < filled)
            state = state.with(bits<State>(shared[seat.thread_of(seat.lane + half)]));
        __syncthreads();
    }
    return state;
}

// Merges into each lane's state those of the lanes before it, or for a `STEP` of -1 after it, as far as they `join` it.
// The results are left in `shared` too.
template <int STEP, class State, class Join> OP State scan_lanes(State state, State* shared, const Seat& seat, Join join) {
    for (int reach = 1;; reach *= 2) {
        __syncthreads();
        shared[threadIdx.x] = state;
        __syncthreads();
        if (reach >= seat.lanes) return state;
        const int other = seat.lane - STEP * reach;
        if (other >= 0 && other < seat.lanes && join(other)) {
            const State theirs = shared[seat.thread_of(other)];
            state = STEP > 0 ? theirs.with(state) : state.with(theirs);
        }
    }
}

// Sorts each run of `length` among `count` items in shared memory, by a bitonic network. Both are powers of two.
template <class Item, class Before> OP void sort_runs(Item* items, int count, int length, Before before) {
    for (int merged = 2; merged <= length; merged *= 2)
        for (int gap = merged / 2; gap; gap /= 2) {
            for (int pair = threadIdx.x; pair < count / 2; pair += THREADS) {
                const int low = 2 * pair - (pair & (gap - 1)), high = low ^ (2 * gap == merged ? merged - 1 : gap);
                const Item first = items[low], second = items[high];
                if (before(second, first)) items[low] = second, items[high] = first;
            }
            __syncthreads();
        }
}

}  // namespace lz
