// The ops on booleans, integers and real floats, named as in the op table. No header is included: NVRTC has none.

#define OP __device__ inline

namespace lz {

typedef signed char int8;
typedef short int16;
typedef int int32;
typedef long long int64;
typedef unsigned char uint8;
typedef unsigned short uint16;
typedef unsigned int uint32;
typedef unsigned long long uint64;
typedef float float32;
typedef double float64;

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <class T> constexpr bool floating = same<T, float> || same<T, double>;
template <class T> constexpr bool has_sign = T(-1) < T(0);
template <class T> constexpr int width = 8 * sizeof(T);
template <class T> constexpr T greatest = T(~0ULL >> (64 - width<T> + has_sign<T>));
template <class T> constexpr T least = has_sign<T> ? T(-greatest<T> - 1) : T(0);

template <class To, class From> OP To bits(const From& from) {
    To to;
    memcpy(&to, &from, sizeof(To));
    return to;
}
OP double infinity() { return bits<double>(0x7ffULL << 52); }
OP double not_a_number() { return bits<double>(0xfffULL << 51); }

// Half precision is a format of memory. Values are held as floats and rounded after each op, as NumPy does.
struct float16 { uint16 code; };
#ifdef __CUDA_ARCH__
OP uint16 encode_half(float x) { uint16 h; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(x)); return h; }
OP uint16 encode_half(double x) { uint16 h; asm("cvt.rn.f16.f64 %0, %1;" : "=h"(h) : "d"(x)); return h; }
OP float decode_half(uint16 h) { float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h)); return x; }
#endif
template <class T> OP float to_half(T x) { return decode_half(encode_half(x)); }

template <class T> OP T load(const T* at) { return *at; }
OP bool load(const bool* at) { return *(const uint8*)at != 0; }
OP float load(const float16* at) { return decode_half(at->code); }
template <class T, class Value> OP void store(T* at, Value value) { *at = value; }
template <class Value> OP void store(float16* at, Value value) { at->code = encode_half(value); }

// The address of an element among arrays laid end to end. The table holds their count + 1 edges, then their addresses.
template <class T> OP T* batched(const int64* table, int64 count, int64 position) {
    int64 low = 0, high = count;
    while (high - low > 1) {
        const int64 middle = (low + high) >> 1;
        if (table[middle] <= position) low = middle; else high = middle;
    }
    return (T*)table[count + 1 + low] + (position - table[low]);
}

// A float that no integer holds gives the nearest bound, and NaN gives zero.
template <class To, class From> OP To convert(To, From x) {
    if constexpr (floating<From> && !floating<To> && !same<To, bool>) {
        if (x != x) return 0;
        if (x <= From(least<To>)) return least<To>;
        if (x >= From(greatest<To>)) return greatest<To>;
    }
    return To(x);
}

// Integers are computed unsigned, where overflow wraps instead of being undefined.
template <class T> OP auto wrapping(T x) {
    if constexpr (floating<T>) return x;
    else if constexpr (sizeof(T) == 8) return uint64(x);
    else return uint32(x);
}
template <class T> OP T add(T x, T y) { return T(wrapping(x) + wrapping(y)); }
template <class T> OP T subtract(T x, T y) { return T(wrapping(x) - wrapping(y)); }
template <class T> OP T multiply(T x, T y) { return T(wrapping(x) * wrapping(y)); }
template <class T> OP T negative(T x) { return T(-wrapping(x)); }
template <class T> OP T divide(T x, T y) { return x / y; }
template <class T> OP T square(T x) { return multiply(x, x); }
template <class T> OP T positive(T x) { return x; }
template <class T> OP T conj(T x) { return x; }
template <class T> OP T real(T x) { return x; }
template <class T> OP T imag(T) { return T(0); }
template <class T> OP T where(bool condition, T x, T y) { return condition ? x : y; }

#define UNARY(name, call) OP float name(float x) { return ::call##f(x); } OP double name(double x) { return ::call(x); }
#define BINARY(name) \
    OP float name(float x, float y) { return ::name##f(x, y); } \
    OP double name(double x, double y) { return ::name(x, y); }
#define LIBRARY(name) UNARY(name, name)
#define ROUNDING(name, call) UNARY(name, call) template <class T> OP T name(T x) { return x; }
LIBRARY(acos) LIBRARY(acosh) LIBRARY(asin) LIBRARY(asinh) LIBRARY(atan) LIBRARY(atanh) LIBRARY(cos) LIBRARY(cosh)
LIBRARY(erf) LIBRARY(erfc) LIBRARY(exp) LIBRARY(expm1) LIBRARY(log) LIBRARY(log1p) LIBRARY(log2) LIBRARY(log10)
LIBRARY(sin) LIBRARY(sinh) LIBRARY(sqrt) LIBRARY(tan) LIBRARY(tanh) UNARY(abs, fabs)
BINARY(atan2) BINARY(copysign) BINARY(fmod) BINARY(hypot) BINARY(nextafter)
ROUNDING(ceil, ceil) ROUNDING(floor, floor) ROUNDING(round, rint) ROUNDING(trunc, trunc)

template <class T> OP T abs(T x) { return has_sign<T> && x < T(0) ? negative(x) : x; }
template <class T> OP T sign(T x) { return x != x ? x : T((x > T(0)) - (x < T(0))); }
template <class T> OP bool isnan(T x) { return x != x; }
template <class T> OP bool isinf(T x) {
    if constexpr (floating<T>) return abs(x) == T(infinity());
    else return false;
}
template <class T> OP bool isfinite(T x) { return !isnan(x) && !isinf(x); }
template <class T> OP bool signbit(T x) { return copysign(T(1), x) < 0; }

OP float nextafter_half(float x, float y) {
    if (x != x || y != y) return x + y;
    if (x == y) return y;
    if (x == 0) return copysign(decode_half(1), y);
    return decode_half(uint16(encode_half(x) + ((x < y) == (x > 0) ? 1 : -1)));
}

template <class T> OP bool equal(T x, T y) { return x == y; }
template <class T> OP bool less(T x, T y) { return x < y; }
template <class T> OP bool less_equal(T x, T y) { return x <= y; }
OP bool equal(int64 x, uint64 y) { return x >= 0 && uint64(x) == y; }
OP bool equal(uint64 x, int64 y) { return equal(y, x); }
OP bool less(int64 x, uint64 y) { return x < 0 || uint64(x) < y; }
OP bool less(uint64 x, int64 y) { return y >= 0 && x < uint64(y); }
OP bool less_equal(int64 x, uint64 y) { return !less(y, x); }
OP bool less_equal(uint64 x, int64 y) { return !less(y, x); }
template <class A, class B> OP bool not_equal(A x, B y) { return !equal(x, y); }
template <class A, class B> OP bool greater(A x, B y) { return less(y, x); }
template <class A, class B> OP bool greater_equal(A x, B y) { return less_equal(y, x); }
template <class T> OP T maximum(T x, T y) { return x != x || x > y ? x : y; }
template <class T> OP T minimum(T x, T y) { return x != x || x < y ? x : y; }
// Between equal halves, NumPy takes the first.
OP float maximum_half(float x, float y) { return maximum(y, x); }
OP float minimum_half(float x, float y) { return minimum(y, x); }

OP bool logical_and(bool x, bool y) { return x && y; }
OP bool logical_or(bool x, bool y) { return x || y; }
OP bool logical_xor(bool x, bool y) { return x != y; }
OP bool logical_not(bool x) { return !x; }
template <class T> OP T bitwise_and(T x, T y) { return T(x & y); }
template <class T> OP T bitwise_or(T x, T y) { return T(x | y); }
template <class T> OP T bitwise_xor(T x, T y) { return T(x ^ y); }
template <class T> OP T bitwise_invert(T x) { return T(~x); }
OP bool bitwise_invert(bool x) { return !x; }
template <class T> OP T bitwise_left_shift(T x, T y) { return uint64(y) < width<T> ? T(wrapping(x) << y) : T(0); }
template <class T> OP T bitwise_right_shift(T x, T y) {
    return uint64(y) < width<T> ? T(x >> y) : T(has_sign<T> && x < T(0) ? -1 : 0);
}

template <class T> OP T reciprocal(T x) {
    if constexpr (floating<T>) return 1 / x;
    else return x == T(1) || (has_sign<T> && x == T(-1)) ? x : T(0);
}

template <class T> OP T remainder(T x, T y) {
    if constexpr (floating<T>) {
        const T rest = fmod(x, y);
        return rest == 0 ? copysign(T(0), y) : (y < 0) != (rest < 0) ? rest + y : rest;
    } else {
        if (y == T(0) || (has_sign<T> && y == T(-1))) return 0;
        const T rest = T(x % y);
        return has_sign<T> && rest != T(0) && (y < T(0)) != (rest < T(0)) ? T(rest + y) : rest;
    }
}

template <class T> OP T floor_divide(T x, T y) {
    if constexpr (floating<T>) {
        if (y == 0 || isinf(x) || isinf(y)) return x / y;
        const T rest = fmod(x, y);
        const T near = (x - rest) / y - T(rest != 0 && (y < 0) != (rest < 0));
        if (near == 0) return copysign(T(0), x / y);
        return floor(near) + T(near - floor(near) > T(0.5));
    } else {
        if (y == T(0)) return 0;
        if (has_sign<T> && y == T(-1)) return negative(x);
        return T(x / y - (has_sign<T> && x % y != 0 && (x < T(0)) != (y < T(0))));
    }
}

template <class T> OP T pow(T x, T y) {
    if constexpr (floating<T>) {
        if (y == 2) return x * x;
        if (y == 1) return x;
        if (y == -1) return 1 / x;
        if (y == T(0.5)) return x == -T(infinity()) ? -x : sqrt(x) + T(0);
        if constexpr (same<T, float>) return ::powf(x, y);
        else return ::pow(x, y);
    } else {
        T result = 1;
        for (; y > T(0); y = T(y >> 1), x = square(x))
            if (y & 1) result = multiply(result, x);
        return result;
    }
}

template <class T> OP T logaddexp(T x, T y) {
    if (x == y) return x + T(0.693147180559945309417);
    const T gap = x - y;
    return gap > 0 ? x + log1p(exp(-gap)) : gap <= 0 ? y + log1p(exp(gap)) : gap;
}

}  // namespace lz
