// Functions of a symmetric matrix through its eigenvalues, and their derivatives.
#pragma once

#include "lanes.h"

namespace platewise {
namespace {

// Writes the eigenvalues, clamped to their lower bound, to `clamped`. Returns a NaN flag for eigenvalues outside the
// domain of `function`.
template <class V>
HOST_DEVICE V restrict_to_domain(Function function, double floor, Vector<V> values, Vector<V> clamped, int n) {
    V max_abs{}, nan_flag{}, lower_bound = broadcast<V>(floor > 0 ? floor : -INFINITY);
    for (int i = 0; i < n; ++i) max_abs = compute_max(max_abs, compute_abs(values[i]));
    // A zero eigenvalue is computed with an error of up to 10 * rounding. For float, a limit that high would reject too
    // many valid matrices.
    const V rounding = max_abs * get_epsilon<V>();
    const V singular_limit = rounding * Scalar<V>(sizeof(Scalar<V>) == 8 ? 16 : 4);
    const V margin = rounding * Scalar<V>(64);
    // The margin keeps the recomposed matrix positive definite after rounding.
    if (function == Function::identity) lower_bound = compute_max(lower_bound, margin);
    if (function == Function::sqrt) lower_bound = compute_max(lower_bound, V{});
    for (int i = 0; i < n; ++i) {
        clamped[i] = compute_max(values[i], lower_bound);
        if (floor > 0 || function == Function::exp) continue;
        if (function == Function::sqrt) nan_flag += flag_non_positive(values[i] + margin + get_min_normal<V>());
        else nan_flag += flag_non_positive(values[i] - singular_limit);
    }
    return nan_flag;
}

template <class V>
HOST_DEVICE V evaluate_function(Function function, V x) {
    switch (function) {
        case Function::log: return compute_log(x);
        case Function::exp: return from_lanes<V>([&](int l) { return exp(get_lane(x, l)); });
        case Function::sqrt: return compute_sqrt(x);
        case Function::inverse_sqrt: return broadcast<V>(1) / compute_sqrt(x);
        default: return x;
    }
}

// Returns (f(a) - f(b)) / (a - b), in forms that avoid cancellation as a approaches b and give f'(a) if a == b.
template <class V>
HOST_DEVICE V compute_divided_difference(Function function, V a, V b, V fa, V fb) {
    const V one = broadcast<V>(1), gap = compute_abs(a - b);
    switch (function) {
        case Function::log: {
            const V low = a < b ? a : b, ratio = gap / low;
            return ratio > V{} ? from_lanes<V>([&](int l) { return log1p(get_lane(ratio, l)); }) / gap : one / low;
        }
        case Function::exp: {
            const V decay = from_lanes<V>([&](int l) { return -expm1(-get_lane(gap, l)); });
            return compute_max(fa, fb) * (gap > V{} ? decay / gap : one);
        }
        case Function::sqrt: return fa + fb > V{} ? one / (fa + fb) : V{};  // zero within the null space
        case Function::inverse_sqrt: return -fa * fb * (fa * fb / (fa + fb));
        default: return one;
    }
}

// output = a b'. Each entry is the dot product of two rows.
template <class V>
HOST_DEVICE void multiply_transposed(Matrix<V> a, Matrix<V> b, Matrix<V> output) {
    for (int i = 0; i < a.n; ++i)
        for (int j = 0; j < a.n; ++j) output[i][j] = compute_dot(a[i], b[j], 0, a.n);
}

// output = a b', for a product that is known to be symmetric.
template <class V>
HOST_DEVICE void multiply_to_symmetric(Matrix<V> a, Matrix<V> b, Matrix<V> output) {
    for (int i = 0; i < a.n; ++i)
        for (int j = i; j < a.n; ++j) output[i][j] = output[j][i] = compute_dot(a[i], b[j], 0, a.n);
}

// s = z s z'
template <class V>
HOST_DEVICE void change_basis(Matrix<V> s, Matrix<V> z, Matrix<V> temporary) {
    multiply_transposed(z, s, temporary);
    multiply_to_symmetric(temporary, z, s);
}

template <class V>
HOST_DEVICE void transpose_matrix(Matrix<V> a) {
    for (int i = 0; i < a.n; ++i)
        for (int j = 0; j < i; ++j) {
            const V lower = a[i][j];
            a[i][j] = a[j][i];
            a[j][i] = lower;
        }
}

// output = z' diag(values) z
template <class V>
HOST_DEVICE void recompose_matrix(Matrix<V> z, Vector<V> values, Matrix<V> output, Vector<V> temporary) {
    const int n = z.n;
    transpose_matrix(z);
    for (int i = 0; i < n; ++i) {
        for (int k = 0; k < n; ++k) temporary[k] = z[i][k] * values[k];
        for (int j = i; j < n; ++j) output[i][j] = output[j][i] = compute_dot(temporary, z[j], 0, n);
    }
}

// Backpropagates `gradient` through `function`, with the Daleckii-Krein formula.
template <class V>
HOST_DEVICE void backpropagate_gradient(Function function, Matrix<V> gradient, Matrix<V> z, Vector<V> values,
                                        Vector<V> clamped, Vector<V> results, Matrix<V> temporary) {
    change_basis(gradient, z, temporary);
    for (int i = 0; i < z.n; ++i)
        for (int j = i; j < z.n; ++j) {
            const V gap = values[i] - values[j], is_unclamped = clamped[i] == values[i] ? broadcast<V>(1) : V{};
            const V floor_slope = gap != V{} ? (clamped[i] - clamped[j]) / gap : is_unclamped;
            const V slope = compute_divided_difference(function, clamped[i], clamped[j], results[i], results[j]);
            gradient[j][i] = gradient[i][j] *= slope * floor_slope;
        }
    transpose_matrix(z);
    change_basis(gradient, z, temporary);
}

}  // namespace
}  // namespace platewise
