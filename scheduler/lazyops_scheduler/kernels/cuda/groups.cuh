// Bins, counts and reductions by label. A kernel is a struct of its arguments, which groups.py packs in this order.

namespace lz {

// Guesses each bin as if the edges were evenly spaced, and bisects only if the edges say that the guess is wrong.
template <class Value, class Edge, class Common, class Guess, class Bin, int RANK> struct FindBins {
    enum { VALUE, BIN };
    int64 elements, bins, edges, edge_stride;
    Place<2> origin;
    Loops<RANK, 2> loops;

    OP Common edge(int64 at) const { return Common(load((const Edge*)(edges + at * edge_stride))); }

    OP void run() const {
        const Common low = edge(0), high = edge(bins);
        const Guess scale = Guess(bins) / (Guess(high) - Guess(low));
        for (int64 element = thread_in_grid(); element < elements; element += threads_in_grid()) {
            const auto place = loops.at(element, origin);
            const Common x = Common(load((const Value*)place.in[VALUE]));
            int64 bin = -1;
            if (low <= x && x <= high) {
                bin = minimum(maximum(convert(int64(), (Guess(x) - Guess(low)) * scale), int64(0)), bins - 1);
                if (x < edge(bin) || (bin + 1 < bins && edge(bin + 1) <= x)) {
                    bin = 0;
                    for (int64 beyond = bins; beyond - bin > 1;) {
                        const int64 middle = (bin + beyond) / 2;
                        if (edge(middle) <= x) bin = middle; else beyond = middle;
                    }
                }
            }
            store((Bin*)place.in[BIN], Bin(bin));
        }
    }
};

// The groups that a state holds, out of `size`. `stride` is the cells from one to the next.
template <class Label> struct Groups {
    int64 first, count, stride, size;
    uint64* largest;  // of the labels beyond `size`, or null if there can be none

    // Returns `count` for a label that is not among them.
    OP int64 of(int64 address) const {
        const Label label = load((const Label*)address);
        if (largest && label > 0 && uint64(label) >= uint64(size)) atomicMax(largest, uint64(label));
        return minimum(uint64(label) - uint64(first), uint64(count));
    }
};

// Counts labels by atomic additions, whose order cannot change an integer. A block keeps few cells in shared memory.
template <class Label, int SHARED_CELLS, int RANK> struct Tally {
    enum { LABEL, CELL };
    int64 elements, cells;
    uint64* counts;
    Groups<Label> groups;
    Place<2> origin;
    Loops<RANK, 2> loops;

    OP void run() const {
        __shared__ uint32 own[SHARED_CELLS];
        const int shared_cells = cells <= SHARED_CELLS ? cells : 0;
        for (int cell = threadIdx.x; cell < shared_cells; cell += THREADS) own[cell] = 0;
        __syncthreads();
        // Repeats are added at once, so that threads do not queue for a cell that most elements have.
        int64 latest = 0;
        uint32 repeats = 0;
        const auto add_repeats = [&] {
            if (repeats && shared_cells) atomicAdd(own + latest, repeats);
            else if (repeats) atomicAdd(counts + latest, uint64(repeats));
        };
        for (int64 element = thread_in_grid(); element < elements; element += threads_in_grid()) {
            const auto place = loops.at(element, origin);
            const int64 group = groups.of(place.in[LABEL]), cell = place.in[CELL] + group * groups.stride;
            if (group == groups.count) continue;
            if (cell != latest) add_repeats(), latest = cell, repeats = 0;
            repeats++;
        }
        add_repeats();
        __syncthreads();
        for (int cell = threadIdx.x; cell < shared_cells; cell += THREADS)
            if (own[cell]) atomicAdd(counts + cell, uint64(own[cell]));
    }
};

// Merges elements into the cells of their groups. No two threads write one cell between barriers, so the order is fixed.
//
// A team takes one split of the rows of one kept position, and merges into a table that is the split's own. Its block
// sorts a tile of rows by group, each lane folds a piece of those, and the runs that cross lanes are joined by a scan.
// With a `TILE` of zero, a team is one thread, which takes its rows as they come.
//
// If all the rows are given in `order` of their labels, the splits share one table. Only a split's first group can be
// another's too, so that one goes to `carries`, which a second launch takes in.
template <class State, class Label, class Value, class Key, int TILE, int KEPT, int REDUCED> struct Scatter {
    enum { LABEL, VALUE, CELL, POSITION };
    static constexpr int LOADS = 4;  // that a thread has in flight
    struct Row { int64 group, at; };
    struct Run { int64 group; State state; };
    Sharing sharing;
    int64 takes_carries, split_rows, table_stride, clears, tables[State::PARTS];
    const int64* order;
    State* carries;
    Groups<Label> groups;
    Place<4> origin;
    Loops<KEPT, 4> kept;
    Loops<REDUCED, 4> reduced;

    OP Place<4> place_of(int64 row, Place<4> column) const { return reduced.at(order ? order[row] : row, column); }
    OP int64 group_of(int64 row, Place<4> column) const { return groups.of(place_of(row, column).in[LABEL]); }
    OP void merge_into(int64 cell, State state) const { State::read(tables, cell).with(state).write(tables, cell); }

    // Returns the last run of equal groups among some rows, having handed the others to `flush`.
    template <class Rows, class Flush> OP Run fold(int64 from, int64 to, Place<4> column, Rows row_at, Flush flush) const {
        Run run{groups.count, State::empty()};
        for (; from < to; from += LOADS) {
            Run next[LOADS];
#pragma unroll
            for (int n = 0; n < LOADS; n++) {
                const Row row = row_at(minimum(from + n, to - 1));
                const auto place = place_of(row.at, column);
                next[n] = {row.group, State::of(load((const Value*)place.in[VALUE]), place.in[POSITION])};
            }
#pragma unroll
            for (int n = 0; n < LOADS; n++) {
                if (from + n >= to) break;
                if (next[n].group == run.group) run.state = run.state.with(next[n].state);
                else flush(run), run = next[n];
            }
        }
        return run;
    }

    OP void take_carries() const {
        const int64 first = thread_in_grid() / sharing.kept, k = thread_in_grid() % sharing.kept;
        if (first >= sharing.splits) return;
        const auto column = kept.at(k, origin);
        const int64 group = group_of(first * split_rows, column);
        if (group == groups.count || (first && group_of((first - 1) * split_rows, column) == group)) return;
        State state = State::empty();
        for (int64 split = first; split < sharing.splits && group_of(split * split_rows, column) == group; split++)
            state = state.with(carries[split * sharing.kept + k]);
        merge_into(column.in[CELL] + group * groups.stride, state);
    }

    OP void run() const {
        if (takes_carries) return take_carries();
        const Seat seat(sharing);
        const auto column = kept.at(seat.k, origin);
        const int64 start = seat.split * split_rows, stop = minimum(start + split_rows, sharing.reduced);
        const int64 table = seat.split * table_stride + column.in[CELL], carry = seat.split * sharing.kept + seat.k;
        const int64 carried = order ? group_of(start, column) : -1;
        const auto flush = [&](Run run) {
            if (seat.is_spare || run.group == groups.count) return;
            if (run.group == carried) store(carries + carry, carries[carry].with(run.state));
            else merge_into(table + run.group * groups.stride, run.state);
        };
        if (order && !seat.is_spare && !seat.lane) store(carries + carry, State::empty());
        if (clears && !seat.is_spare)
            for (int64 group = seat.lane; group < groups.count; group += seat.lanes)
                State::empty().write(tables, table + group * groups.stride);

        if constexpr (TILE == 0) {
            flush(fold(start, stop, column, [&](int64 at) { return Row{group_of(at, column), at}; }, flush));
        } else for (int64 base = start; base < stop; base += TILE) {
            __shared__ Key keys[TILE];
            __shared__ State shared[THREADS];
            const int rows = minimum(stop - base, int64(TILE)), piece = (rows + seat.lanes - 1) / seat.lanes;
            int padded = 1;
            while (padded < rows) padded *= 2;
            for (int row = threadIdx.x; row < padded; row += THREADS)
                keys[row] = Key(row < rows ? group_of(base + row, column) : groups.count) * TILE + row;
            __syncthreads();
            bool falls = false;
            for (int row = threadIdx.x + 1; row < rows; row += THREADS) falls |= keys[row] < keys[row - 1];
            if (__syncthreads_or(falls)) sort_runs(keys, padded, padded, [](Key a, Key b) { return a < b; });

            const auto sorted = [&](int64 at) { return Row{int64(keys[at] / TILE), base + int64(keys[at] % TILE)}; };
            const auto end_of = [&](int lane) { return minimum((lane + 1) * piece, rows); };
            Run last = fold(seat.lane * piece, end_of(seat.lane), column, sorted, flush);
            const auto joins = [&](int lane) { return lane * piece < rows && sorted(end_of(lane) - 1).group == last.group; };
            last.state = scan_lanes<1>(last.state, shared, seat, joins);
            if (!joins(seat.lane + 1)) flush(last);
            __syncthreads();
        }
    }
};

}  // namespace lz
