// The ops on complex numbers. Arithmetic follows NumPy's formulas. The other functions are computed in double
// precision by Kahan's formulas ("Branch Cuts for Complex Elementary Functions"), with the standard's special cases.

namespace lz {

template <class T> struct complex { T re, im; };
typedef complex<float> complex64;
typedef complex<double> complex128;
#define COMPLEX template <class T> OP complex<T>
#define TEST template <class T> OP bool

template <class To, class From> OP complex<To> convert(complex<To>, From x) { return {To(x), To(0)}; }
template <class To, class From> OP complex<To> convert(complex<To>, complex<From> z) { return {To(z.re), To(z.im)}; }
template <class To, class From> OP To convert(To to, complex<From> z) {
    if constexpr (same<To, bool>) return z.re != 0 || z.im != 0;
    else return convert(to, z.re);
}

template <class T> OP T real(complex<T> z) { return z.re; }
template <class T> OP T imag(complex<T> z) { return z.im; }
template <class T> OP T abs(complex<T> z) { return hypot(z.re, z.im); }
TEST isnan(complex<T> z) { return isnan(z.re) || isnan(z.im); }
TEST isinf(complex<T> z) { return isinf(z.re) || isinf(z.im); }
TEST isfinite(complex<T> z) { return isfinite(z.re) && isfinite(z.im); }
TEST equal(complex<T> a, complex<T> b) { return a.re == b.re && a.im == b.im; }
TEST less(complex<T> a, complex<T> b) { return a.re == b.re ? a.im < b.im : a.re < b.re && !isnan(a) && !isnan(b); }
TEST less_equal(complex<T> a, complex<T> b) { return less(a, b) || equal(a, b); }
COMPLEX maximum(complex<T> a, complex<T> b) { return isnan(a) || less_equal(b, a) ? a : b; }
COMPLEX minimum(complex<T> a, complex<T> b) { return isnan(a) || less_equal(a, b) ? a : b; }

COMPLEX conj(complex<T> z) { return {z.re, -z.im}; }
COMPLEX negative(complex<T> z) { return {-z.re, -z.im}; }
COMPLEX round(complex<T> z) { return {round(z.re), round(z.im)}; }
COMPLEX add(complex<T> a, complex<T> b) { return {a.re + b.re, a.im + b.im}; }
COMPLEX subtract(complex<T> a, complex<T> b) { return {a.re - b.re, a.im - b.im}; }
COMPLEX multiply(complex<T> a, complex<T> b) { return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; }
COMPLEX square(complex<T> z) { return multiply(z, z); }

COMPLEX divide(complex<T> a, complex<T> b) {
    if (b.re == 0 && b.im == 0) return {a.re / abs(b.re), a.im / abs(b.re)};
    if (abs(b.re) >= abs(b.im)) {
        const T ratio = b.im / b.re, scale = 1 / (b.re + b.im * ratio);
        return {(a.re + a.im * ratio) * scale, (a.im - a.re * ratio) * scale};
    }
    const T ratio = b.re / b.im, scale = 1 / (b.im + b.re * ratio);
    return {(a.re * ratio + a.im) * scale, (a.im * ratio - a.re) * scale};
}

COMPLEX reciprocal(complex<T> z) {
    if (z.re == 0 && z.im == 0) return divide(complex<T>{1, 0}, z);
    if (abs(z.im) <= abs(z.re)) {
        const T ratio = z.im / z.re, size = z.re + z.im * ratio;
        return {1 / size, -ratio / size};
    }
    const T ratio = z.re / z.im, size = z.re * ratio + z.im;
    return {ratio / size, -1 / size};
}

COMPLEX sign(complex<T> z) {
    if (isnan(z) || (isinf(z.re) && isinf(z.im))) return {T(not_a_number()), T(not_a_number())};
    const T size = abs(z);
    if (isinf(size)) return isinf(z.re) ? complex<T>{sign(z.re), 0} : complex<T>{0, sign(z.im)};
    return size == 0 ? complex<T>{0, 0} : complex<T>{z.re / size, z.im / size};
}

typedef complex128 Z;
constexpr double LN2 = 0.693147180559945309417, HALF_PI = 1.57079632679489661923;
constexpr double LARGE = 1e150, LARGEST_EXPONENT = 709;  // beyond which a square, and an exponential, may overflow

OP Z times_i(Z z) { return {-z.im, z.re}; }
OP Z over_i(Z z) { return {z.im, -z.re}; }
OP Z scaled(Z z, double by) { return {z.re * by, z.im * by}; }
OP bool large(Z z) { return abs(z.re) > LARGE || abs(z.im) > LARGE; }
OP bool tiny(Z z) { return abs(z.re) < 1 / LARGE && abs(z.im) < 1 / LARGE; }

OP Z sqrt(Z z) {
    if (isinf(z.im)) return {infinity(), z.im};
    if (isinf(z.re)) return z.re > 0 ? Z{z.re, 0 * z.im} : Z{abs(0 * z.im), copysign(z.re, z.im)};
    if (z.re == 0 && z.im == 0) return {0, z.im};
    const double scale = large(z) ? 2 : tiny(z) ? 0x1p-54 : 1;
    const Z w = scaled(z, 1 / (scale * scale));
    const double root = sqrt((abs(w.re) + abs(w)) / 2) * scale, other = abs(z.im) / (2 * root);
    return z.re >= 0 ? Z{root, copysign(other, z.im)} : Z{other, copysign(root, z.im)};
}

OP Z exp(Z z) {
    if (z.im == 0) return {exp(z.re), z.im};
    if (isinf(z.re) && !isfinite(z.im)) return z.re < 0 ? Z{0, copysign(0.0, z.im)} : Z{z.re, not_a_number()};
    const Z turn{cos(z.im), sin(z.im)};
    return z.re > LARGEST_EXPONENT ? scaled(scaled(turn, exp(z.re / 2)), exp(z.re / 2)) : scaled(turn, exp(z.re));
}

OP Z expm1(Z z) {
    if (z.re == 0 && z.im == 0) return {0, z.im};
    const Z near{expm1(z.re) * cos(z.im) - 2 * square(sin(z.im / 2)), exp(z.re) * sin(z.im)};
    return isfinite(near) && !isinf(z.re) ? near : subtract(exp(z), Z{1, 0});
}

OP Z log(Z z) {
    const double angle = atan2(z.im, z.re), size = abs(z);
    if (large(z)) return {log(abs(scaled(z, 0.5))) + LN2, angle};
    if (tiny(z)) return {log(abs(scaled(z, 0x1p54))) - 54 * LN2, angle};
    if (!(size > 0.71 && size < 1.73)) return {log(size), angle};
    const double longer = maximum(abs(z.re), abs(z.im)), shorter = minimum(abs(z.re), abs(z.im));
    return {log1p((longer - 1) * (longer + 1) + shorter * shorter) / 2, angle};
}
OP Z log2(Z z) { return scaled(log(z), 1.44269504088896340736); }
OP Z log10(Z z) { return scaled(log(z), 0.434294481903251827651); }
OP Z log1p(Z z) {
    const Z w = log(Z{1 + z.re, z.im});
    return abs(z) < 0.5 ? Z{log1p(z.re * (2 + z.re) + z.im * z.im) / 2, w.im} : w;
}

OP Z sinh(Z z) {
    if (z.im == 0) return {sinh(z.re), z.im};
    if (!isfinite(z.im)) return {z.re == 0 || isinf(z.re) ? z.re : not_a_number(), not_a_number()};
    if (!(abs(z.re) > LARGEST_EXPONENT)) return {sinh(z.re) * cos(z.im), cosh(z.re) * sin(z.im)};
    const double root = exp(abs(z.re) / 2);
    return scaled(scaled(Z{sign(z.re) * cos(z.im), sin(z.im)}, root / 2), root);
}

OP Z cosh(Z z) {
    if (z.im == 0) return {cosh(z.re), z.im * copysign(1.0, z.re)};
    if (!isfinite(z.im)) return {isinf(z.re) ? infinity() : not_a_number(), z.re == 0 ? 0 : not_a_number()};
    if (!(abs(z.re) > LARGEST_EXPONENT)) return {cosh(z.re) * cos(z.im), sinh(z.re) * sin(z.im)};
    const double root = exp(abs(z.re) / 2);
    return scaled(scaled(Z{cos(z.im), sign(z.re) * sin(z.im)}, root / 2), root);
}

OP Z tanh(Z z) {
    if (isinf(z.re)) return {sign(z.re), copysign(0.0, z.im)};
    if (z.im == 0) return {tanh(z.re), z.im};
    if (!isfinite(z.im)) return {z.re == 0 ? z.re : not_a_number(), not_a_number()};
    if (abs(z.re) > 22) return {sign(z.re), 4 * sin(z.im) * cos(z.im) * exp(-2 * abs(z.re))};
    const double t = tan(z.im), s = sinh(z.re), beta = 1 + t * t, size = 1 + beta * s * s;
    return {beta * sqrt(1 + s * s) * s / size, t / size};
}

OP Z asinh(Z z) {
    if (large(z)) {
        const Z w = log(Z{abs(z.re), z.im});
        return {copysign(w.re + LN2, z.re), w.im};
    }
    if (z.im == 0) return {asinh(z.re), z.im};
    const Z a = sqrt(Z{1 + z.im, -z.re}), b = sqrt(Z{1 - z.im, z.re});
    return {asinh(a.re * b.im - b.re * a.im), atan2(z.im, a.re * b.re - a.im * b.im)};
}

OP Z acos(Z z) {
    if (large(z)) return {abs(atan2(z.im, z.re)), -copysign(log(z).re + LN2, z.im)};
    if (z.re == 0) return {HALF_PI, -asinh(z.im)};
    const Z a = sqrt(Z{1 - z.re, -z.im}), b = sqrt(Z{1 + z.re, z.im});
    return {2 * atan2(a.re, b.re), asinh(b.re * a.im - b.im * a.re)};
}

OP Z acosh(Z z) {
    const Z w = acos(z);
    return {abs(w.im), isnan(z.im) ? w.re : copysign(w.re, z.im)};
}

OP Z atanh(Z z) {
    const double x = abs(z.re), y = abs(z.im), half = abs(scaled(z, 0.5));
    Z w;
    if (large(z)) w = {isinf(z) ? 0 : x / 4 / half / half, isnan(y) ? y : HALF_PI};
    else if (x == 0) w = {0, atan(y)};
    else if (x == 1 && y < 1 / LARGE) w = {(LN2 - log(y)) / 2, y == 0 ? 0 : HALF_PI / 2};
    else w = {log1p(4 * x / (square(1 - x) + y * y)) / 4, atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2};
    return {copysign(w.re, z.re), copysign(w.im, z.im)};
}

OP Z sin(Z z) { return over_i(sinh(times_i(z))); }
OP Z cos(Z z) { return cosh(times_i(z)); }
OP Z tan(Z z) { return over_i(tanh(times_i(z))); }
OP Z asin(Z z) { return over_i(asinh(times_i(z))); }
OP Z atan(Z z) { return over_i(atanh(times_i(z))); }

#define WIDENED(name) OP complex64 name(complex64 z) { return convert(z, name(convert(Z(), z))); }
WIDENED(acos) WIDENED(acosh) WIDENED(asin) WIDENED(asinh) WIDENED(atan) WIDENED(atanh) WIDENED(cos) WIDENED(cosh)
WIDENED(exp) WIDENED(expm1) WIDENED(log) WIDENED(log1p) WIDENED(log2) WIDENED(log10) WIDENED(sin) WIDENED(sinh)
WIDENED(sqrt) WIDENED(tan) WIDENED(tanh)

COMPLEX pow(complex<T> a, complex<T> b) {
    const complex<T> one{1, 0};
    if (b.re == 0 && b.im == 0) return one;
    if (a.re == 0 && a.im == 0) return b.re > 0 ? complex<T>{0, 0} : complex<T>{T(not_a_number()), T(not_a_number())};
    if (b.im != 0 || !(abs(b.re) < 100) || b.re != trunc(b.re))
        return convert(a, exp(multiply(convert(Z(), b), log(convert(Z(), a)))));
    if (b.re == 1) return a;
    if (b.re == 2) return square(a);
    if (b.re == 3) return multiply(a, square(a));
    complex<T> result = one;
    for (int n = int(abs(b.re)); n; n >>= 1, a = square(a))
        if (n & 1) result = multiply(result, a);
    return b.re < 0 ? divide(one, result) : result;
}

}  // namespace lz
