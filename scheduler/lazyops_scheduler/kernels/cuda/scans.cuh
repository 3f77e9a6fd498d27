// Running folds along one axis. The arguments are packed by scans.py.

namespace lz {

// A team goes along one split of a line, a piece for each lane at a time. It stores every element's state or, if
// `only_totals`, the last. The first split starts from `CARRY`, and each other from its predecessor's cell of `TOTALS`,
// where those are given. A state is one value, of the type `Carried`.
template <class State, class In, class Carried, class Out, int PIECE, int RANK> struct Scan {
    enum { INPUT, OUTPUT, CARRY, TOTALS };
    Sharing sharing;
    int64 only_totals, split_length, input_stride, output_stride, totals_stride;
    Place<4> origin;
    Loops<RANK, 4> lines;

    OP void run() const {
        __shared__ State shared[THREADS];
        const Seat seat(sharing);
        const auto line = lines.at(seat.k, origin);
        const int64 start = seat.split * split_length, stop = minimum(start + split_length, sharing.reduced);
        State earlier = State::empty();
        if (seat.split ? origin.in[TOTALS] : origin.in[CARRY]) {
            const int64 address = seat.split ? line.in[TOTALS] + (seat.split - 1) * totals_stride : line.in[CARRY];
            earlier = {load((const Carried*)address)};
        }
        for (int64 base = start; base < stop; base += seat.lanes * PIECE) {
            const int64 from = base + seat.lane * PIECE;
            State own[PIECE], total = State::empty();
#pragma unroll
            for (int n = 0; n < PIECE; n++) {
                if (from + n < stop)
                    total = total.with(State::of(load((const In*)(line.in[INPUT] + (from + n) * input_stride)), 0));
                own[n] = total;
            }
            scan_lanes<1>(total, shared, seat, [](int) { return true; });
            const State before = seat.lane ? earlier.with(shared[seat.thread_of(seat.lane - 1)]) : earlier;
            earlier = earlier.with(shared[seat.thread_of(seat.lanes - 1)]);
#pragma unroll
            for (int n = 0; n < PIECE; n++)
                if (from + n < stop && !only_totals && !seat.is_spare)
                    store((Out*)(line.in[OUTPUT] + (from + n) * output_stride), before.with(own[n]).part0);
        }
        if (only_totals && !seat.is_spare && !seat.lane)
            store((Out*)(line.in[OUTPUT] + seat.split * output_stride), earlier.part0);
    }
};

}  // namespace lz
