// Moving reductions along one axis, by the method of array_api/sliding.py. The arguments are packed by sliding.py.

namespace lz {

// A team makes the windows that start in one segment of one line. Each lane has a piece of that segment, whose backward
// scan stays in registers, and the same piece of the next. What lies between the two comes from scans across the lanes.
// A longer segment takes several rounds, after a backward pass has left in `carries` what follows each of them.
//
// `In` and `Out` are the elements' type, or `State` between the axes of a window that has several.
template <class State, class In, class Out, int PIECE, int RANK> struct Slide {
    enum { INPUT, OUTPUT, POSITION };
    Sharing sharing;
    int64 length, first, windows, width, piece, rounds, input_stride, output_stride, min_count;
    double correction;
    State* carries;
    Place<3> origin;
    Loops<RANK, 3> segments;

    OP State element(Place<3> segment, int64 at) const {
        if (uint64(segment.in[POSITION] + at) >= uint64(length)) return State::empty();
        const auto value = load((const In*)(segment.in[INPUT] + at * input_stride));
        if constexpr (same<In, State>) return value;
        else return State::of(value, 0);
    }

    OP void emit(Place<3> segment, int64 at, State state) const {
        if (uint64(segment.in[POSITION] + at - first) >= uint64(windows)) return;
        Out* const address = (Out*)(segment.in[OUTPUT] + at * output_stride);
        if constexpr (same<Out, State>) store(address, state);
        else store(address, state.result(correction, min_count));
    }

    OP State total(Place<3> segment, int64 from, int64 count) const {
        State state = State::empty();
#pragma unroll
        for (int n = 0; n < PIECE; n++)
            if (n < count) state = state.with(element(segment, from + n));
        return state;
    }

    OP void run() const {
        __shared__ State shared[THREADS];
        const Seat seat(sharing);
        const auto segment = segments.at(seat.k, origin);
        const auto all = [](int) { return true; };
        const auto scanned = [&](int lane) {
            return lane >= 0 && lane < seat.lanes ? shared[seat.thread_of(lane)] : State::empty();
        };
        State later = State::empty(), earlier = State::empty();
        for (int64 round = rounds - 1; round; round--) {
            const int64 from = (round * seat.lanes + seat.lane) * piece;
            later = scan_lanes<-1>(total(segment, from, minimum(piece, width - from)), shared, seat, all).with(later);
            if (!seat.is_spare && !seat.lane) store(carries + (round - 1) * sharing.kept + seat.k, later);
        }
        for (int64 round = 0; round < rounds; round++) {
            const int64 from = (round * seat.lanes + seat.lane) * piece, count = minimum(piece, width - from);
            State ends[PIECE], end = State::empty();
#pragma unroll
            for (int n = PIECE - 1; n >= 0; n--) {
                if (n < count) end = element(segment, from + n).with(end);
                ends[n] = end;
            }
            scan_lanes<-1>(end, shared, seat, all);
            State rest = scanned(seat.lane + 1);
            if (round + 1 < rounds) rest = rest.with(carries[round * sharing.kept + seat.k]);
            scan_lanes<1>(total(segment, width + from, count), shared, seat, all);
            rest = rest.with(earlier).with(scanned(seat.lane - 1));
            earlier = earlier.with(scanned(seat.lanes - 1));
#pragma unroll
            for (int n = 0; n < PIECE; n++)
                if (n < count && !seat.is_spare) {
                    emit(segment, from + n, ends[n].with(rest));
                    rest = rest.with(element(segment, width + from + n));
                }
        }
    }
};

}  // namespace lz
