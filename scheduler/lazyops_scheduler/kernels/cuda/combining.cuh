// Merging and finishing states. The arguments are packed by combining.py.

namespace lz {

// Merges a stack of states, which may be empty, after an earlier one, if any. It stores their state or its result.
template <class State, class Result> struct Combine {
    Sharing sharing;
    int64 earlier[State::PARTS], stack[State::PARTS], merged[State::PARTS];
    Result* results;
    double correction;

    OP void run() const {
        __shared__ Slot shared[THREADS];
        const Seat seat(sharing);
        State state = earlier[0] && !seat.lane ? State::read(earlier, seat.k) : State::empty();
        for (int64 layer = seat.lane; layer < sharing.reduced; layer += seat.lanes)
            state = state.with(State::read(stack, layer * sharing.kept + seat.k));
        state = across_lanes(state, shared, seat, seat.lanes);
        if (seat.is_spare || seat.lane) return;
        if (results) store(results + seat.k, state.result(correction, 0));
        else state.write(merged, seat.k);
    }
};

}  // namespace lz
