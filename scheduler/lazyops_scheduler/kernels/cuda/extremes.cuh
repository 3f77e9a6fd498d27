// The few largest or smallest elements of each line. The arguments are packed by extremes.py.

namespace lz {

// A team keeps the best of one split of a line in shared memory, with room behind them for whatever beats the worst of
// those. When any team's room runs short, the block sorts. Ties make the order total, so arrival decides nothing.
//
// An element's tie is its position, or with `reads_ties` is read from there. The best start as some `seeds`, if any.
template <class Value, class Held, bool LARGEST, int ROOM, int KEPT, int REDUCED> struct KeepBest {
    enum { VALUE, TIE };
    static constexpr int LOADS = 2;  // that a thread has in flight
    struct Candidate { Held value; int64 tie; };
    // The same number for each line, in ascending order.
    struct Ranked { Value* values; int64* ties; int64 count; };
    Sharing sharing;
    int64 reads_ties;
    Ranked seeds, best;
    Place<2> origin;
    Loops<KEPT, 2> kept;
    Loops<REDUCED, 2> reduced;

    static OP bool precedes(Candidate a, Candidate b) {
        if (isnan(a.value) != isnan(b.value)) return isnan(b.value);
        return a.value < b.value || (!(b.value < a.value) && a.tie < b.tie);
    }
    static OP bool beats(Candidate a, Candidate b) { return LARGEST ? precedes(b, a) : precedes(a, b); }
    static OP int64 place_of(int64 line, int64 rank, int64 count) { return line * count + (LARGEST ? count - 1 - rank : rank); }

    static OP Candidate worst() {
        const int64 tie = LARGEST ? least<int64> : greatest<int64>;
        if constexpr (floating<Held>) return {Held(LARGEST ? -infinity() : not_a_number()), tie};
        else return {LARGEST ? least<Held> : greatest<Held>, tie};
    }

    OP void run() const {
        __shared__ Candidate candidates[THREADS * ROOM];
        __shared__ uint32 filled[THREADS];
        const Seat seat(sharing);
        const int room = seat.lanes * ROOM, count = best.count;
        Candidate* const own = candidates + seat.team * room;
        for (int rank = seat.lane; rank < room; rank += seat.lanes) {
            const int64 at = place_of(seat.k, rank, seeds.count);
            own[rank] = rank < seeds.count ? Candidate{load(seeds.values + at), seeds.ties[at]} : worst();
        }
        if (!seat.lane) filled[seat.team] = count;
        __syncthreads();

        const auto line = kept.at(seat.k, origin);
        const int64 step = LOADS * seat.lanes;
        Candidate bar = own[count - 1];
        for (int64 base = seat.split * step; base < sharing.reduced; base += sharing.splits * step) {
            Candidate next[LOADS];
#pragma unroll
            for (int n = 0; n < LOADS; n++) {
                const int64 at = base + n * seat.lanes + seat.lane;
                const auto place = reduced.at(at, line);
                next[n] = worst();
                if (at < sharing.reduced && !seat.is_spare)
                    next[n] = {load((const Value*)place.in[VALUE]), reads_ties ? *(const int64*)place.in[TIE] : place.in[TIE]};
            }
            bool sorts = base + sharing.splits * step >= sharing.reduced;
#pragma unroll
            for (int n = 0; n < LOADS; n++)
                if (beats(next[n], bar)) {
                    const int slot = atomicAdd(filled + seat.team, 1U);
                    own[slot] = next[n];
                    sorts |= slot + step >= room;
                }
            if (__syncthreads_or(sorts)) {
                if (!seat.lane) filled[seat.team] = count;
                sort_runs(candidates, THREADS * ROOM, room, [](Candidate a, Candidate b) { return beats(a, b); });
                bar = own[count - 1];
            }
        }
        for (int rank = seat.lane; rank < count && !seat.is_spare; rank += seat.lanes) {
            const int64 at = place_of(seat.k * sharing.splits + seat.split, rank, count);
            store(best.values + at, own[rank].value);
            store(best.ties + at, own[rank].tie);
        }
    }
};

}  // namespace lz
