// The states of reductions, as reducers.py describes them. `of` makes the state of one value, and `with` merges two.

namespace lz {

struct Slot { int64 words[4]; };  // room for any state

template <class T> struct Sum {
    T part0;
    template <class Value> static OP Sum of(Value x, int64) { return {add(T(), convert(T(), x))}; }
    OP Sum with(Sum other) const { return {add(part0, other.part0)}; }
};

template <class T> struct CompensatedSum {
    T part0, part1;
    static OP CompensatedSum of(T x, int64) { return {add(T(), x), T()}; }
    OP CompensatedSum with(CompensatedSum other) const {
        const T total = add(part0, other.part0), added = subtract(total, part0);
        const T error = add(subtract(part0, subtract(total, added)), subtract(other.part0, added));
        return {total, add(error, add(part1, other.part1))};
    }
};

#define FOLD(Name, merged) \
    template <class T> struct Name { \
        T part0; \
        template <class Value> static OP Name of(Value x, int64) { return {convert(T(), x)}; } \
        OP Name with(Name other) const { const T a = part0, b = other.part0; return {merged}; } \
    };
FOLD(Prod, multiply(a, b))
FOLD(Min, minimum(a, b))
FOLD(Max, maximum(a, b))
FOLD(Nanmin, isnan(a) ? b : isnan(b) ? a : minimum(a, b))
FOLD(Nanmax, isnan(a) ? b : isnan(b) ? a : maximum(a, b))
FOLD(Any, a || b)
FOLD(All, a && b)

template <class T, bool lowest> struct Extreme {
    T part0;
    int64 part1;
    static OP Extreme of(T x, int64 position) { return {x, position}; }
    OP Extreme with(Extreme rival) const {
        const bool tied = equal(rival.part0, part0) || (isnan(rival.part0) && isnan(part0));
        const bool better = isnan(rival.part0) || (lowest ? less(rival.part0, part0) : less(part0, rival.part0));
        return (tied ? rival.part1 < part1 : better) ? rival : *this;
    }
};
template <class T> using Argmin = Extreme<T, true>;
template <class T> using Argmax = Extreme<T, false>;

template <bool skips_nan> struct Moments {
    double part0, part1, part2;
    static OP Moments of(double x, int64) { return skips_nan && x != x ? Moments{0, 0, 0} : Moments{1, x, x - x}; }
    OP Moments with(Moments other) const {
        const double count = part0 + other.part0, gap = other.part1 - part1;
        const double shift = gap * (other.part0 / maximum(count, 1.0));
        return {count, part1 + shift, part2 + other.part2 + gap * (shift * part0)};
    }
};
template <class> using Deviations = Moments<false>;
template <class> using Nandeviations = Moments<true>;

template <class State> OP void put(Slot* slot, State state) { memcpy(slot, &state, sizeof(State)); }

// Merges, in a fixed tree, the states of threads `apart` from each other into that of lane 0. Lanes from `filled` on
// hold none. Every thread of the block must call it.
template <class State> OP State across_lanes(State state, Slot* shared, int lane, int lanes, int apart, int64 filled) {
    for (int half = lanes / 2; half; half /= 2) {
        put(shared + threadIdx.x, state);
        __syncthreads();
        if (lane < half && lane + half < filled) state = state.with(bits<State>(shared[threadIdx.x + half * apart]));
        __syncthreads();
    }
    return state;
}

}  // namespace lz
