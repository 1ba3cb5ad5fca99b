// Symmetric eigendecomposition: Householder reduction to a tridiagonal matrix, then QL steps with Wilkinson's
// shift (Golub and Van Loan, Matrix Computations, section 8.3).
#pragma once

#include "lanes.h"

namespace platewise {
namespace {

// Divides the upper triangle by a power of two near its largest entry, so that no square overflows.
template <class V>
HOST_DEVICE V normalize_scale(Matrix<V> a) {
    V max_abs = get_min_normal<V>();
    for (int i = 0; i < a.n; ++i)
        for (int j = i; j < a.n; ++j) max_abs = compute_max(max_abs, compute_abs(a[i][j]));
    const V scale = from_lanes<V>([&](int l) { return ldexp(Scalar<V>(1), ilogb(get_lane(max_abs, l))); });
    const V inverse = broadcast<V>(1) / scale;
    for (int i = 0; i < a.n; ++i)
        for (int j = i; j < a.n; ++j) a[i][j] *= inverse;
    return scale;
}

// Computes the diagonal `d` and the off-diagonal `e`. Afterward, row k of `a` holds reflector k, with its weight on the
// diagonal.
template <class V>
HOST_DEVICE void tridiagonalize_matrix(Matrix<V> a, Vector<V> d, Vector<V> e) {
    const int n = a.n;
    const V negligible = get_epsilon<V>() * get_epsilon<V>();
    for (int k = 0; k < n; ++k) {
        const Vector<V> v = a[k], w = d;  // d[k + 1] and later entries serve as scratch space
        d[k] = v[k];
        e[k] = k + 1 < n ? v[k + 1] : V{};
        if (k + 2 >= n) continue;

        const V head = v[k + 1], tail = compute_dot(v, v, k + 2, n), length = compute_sqrt(head * head + tail);
        const auto needs_reflection = tail > negligible * negligible;
        const V reflected = head > V{} ? -length : length;
        const V weight = needs_reflection ? broadcast<V>(1) / (reflected * (reflected - head)) : V{};
        e[k] = needs_reflection ? reflected : head;
        v[k] = weight;
        v[k + 1] = head - reflected;

        for (int i = k + 1; i < n; ++i) w[i] = V{};
        for (int i = k + 1; i < n; ++i) {
            const V vi = v[i];
            V sum = w[i] + a[i][i] * vi;
            for (int j = i + 1; j < n; ++j) {
                const V entry = a[i][j];
                sum += entry * v[j];
                w[j] += entry * vi;
            }
            w[i] = sum * weight;
        }
        const V projection = compute_dot(v, w, k + 1, n) * weight * Scalar<V>(0.5);
        for (int i = k + 1; i < n; ++i) w[i] -= projection * v[i];
        for (int i = k + 1; i < n; ++i) {
            const V vi = v[i], wi = w[i];
            for (int j = i; j < n; ++j) a[i][j] = a[i][j] - vi * w[j] - wi * v[j];
        }
    }
}

template <class V>
HOST_DEVICE void multiply_reflectors(Matrix<V> reflectors, Matrix<V> z) {
    const int n = z.n;
    for (int i = 0; i < n; ++i) {
        for (int j = 0; j < n; ++j) z[i][j] = V{};
        z[i][i] = broadcast<V>(1);
    }
    for (int k = n - 3; k >= 0; --k) {
        const Vector<V> v = reflectors[k];
        for (int i = k + 1; i < n; ++i) {
            const V projection = compute_dot(z[i], v, k + 1, n) * v[k];
            for (int j = k + 1; j < n; ++j) z[i][j] -= projection * v[j];
        }
    }
}

// Zeroes the converged entries of `e`, and computes each lane's shift from its first unconverged block. Returns the
// first row that is unconverged in any lane, or n - 1.
template <class V>
HOST_DEVICE int deflate_tridiagonal(Vector<V> d, Vector<V> e, int n, V tolerance, V& shift) {
    V leading{}, next{}, coupling = broadcast<V>(1), first = broadcast<V>(n - 1);
    for (int i = n - 2; i >= 0; --i) {
        const auto is_coupled = compute_abs(e[i]) > tolerance;
        e[i] = is_coupled ? e[i] : V{};
        leading = is_coupled ? d[i] : leading;
        next = is_coupled ? d[i + 1] : next;
        coupling = is_coupled ? e[i] : coupling;
        first = is_coupled ? broadcast<V>(i) : first;
    }
    const V gap = (next - leading) * Scalar<V>(0.5), radius = compute_sqrt(gap * gap + coupling * coupling);
    shift = leading - coupling * coupling / (gap < V{} ? gap - radius : gap + radius);
    Scalar<V> first_row = get_lane(first, 0);
    for (int l = 1; l < Lanes<V>::count; ++l)
        first_row = get_lane(first, l) < first_row ? get_lane(first, l) : first_row;
    return int(first_row);
}

// Applies one QL step to all blocks. The shift is explicit, because an implicit step stops at a zero in `e` and lanes
// have their zeros at different indices. Converged rows remain bitwise unchanged.
template <bool with_vectors, class V>
HOST_DEVICE void apply_ql_step(Vector<V> d, Vector<V> e, Matrix<V> z, int first_row, V shift) {
    const int n = z.n;
    V pivot = d[n - 1] - shift, c = broadcast<V>(1), s{};
    for (int i = n - 2; i >= first_row; --i) {
        const V coupling = e[i], diagonal = d[i] - shift, g = c * coupling, c_below = c, s_below = s;
        const auto is_coupled = coupling != V{};
        const V radius = compute_sqrt(pivot * pivot + coupling * coupling), inverse = broadcast<V>(1) / radius;
        c = is_coupled ? pivot * inverse : broadcast<V>(1);
        s = is_coupled ? coupling * inverse : V{};
        e[i + 1] = s_below * (is_coupled ? radius : pivot);
        const V block_end = s_below != V{} ? c_below * pivot + shift : d[i + 1];
        d[i + 1] = is_coupled ? c_below * pivot + shift + s * (c * g + s * diagonal) : block_end;
        pivot = c * diagonal - s * g;
        if constexpr (with_vectors)
            for (int k = 0; k < n; ++k) {
                const V upper = z[i][k], lower = z[i + 1][k];
                z[i][k] = c * upper - s * lower;
                z[i + 1][k] = s * upper + c * lower;
            }
    }
    e[first_row] = s * pivot;
    d[first_row] = s != V{} ? c * pivot + shift : d[first_row];
}

// Overwrites the upper triangle of `a`. The eigenvalues are unordered, and the eigenvectors are the rows of `z`.
// Returns a NaN flag for a matrix that does not converge.
template <bool with_vectors, class V>
HOST_DEVICE V decompose_symmetric(Matrix<V> a, Vector<V> values, Matrix<V> z, Vector<V> e) {
    const int n = a.n;
    const V scale = normalize_scale(a);
    tridiagonalize_matrix(a, values, e);
    if constexpr (with_vectors) multiply_reflectors(a, z);

    V norm{}, shift{}, nan_flag{};
    for (int i = 0; i < n; ++i) norm = compute_max(norm, compute_abs(values[i]) + compute_abs(e[i]));
    for (int step = 0; step < 30 * n; ++step) {  // about 2n steps are needed
        const int first_row = deflate_tridiagonal(values, e, n, norm * get_epsilon<V>(), shift);
        if (first_row == n - 1) break;
        apply_ql_step<with_vectors>(values, e, z, first_row, shift);
    }
    for (int i = 0; i < n; ++i) {
        values[i] *= scale;
        nan_flag += e[i] == V{} ? flag_non_finite(values[i]) : broadcast<V>(NAN);
    }
    return nan_flag;
}

}  // namespace
}  // namespace platewise
