// The Cholesky factorization, and the two distance measures that are computed from it.
#pragma once

#include "eigen.h"
#include "spectral.h"

namespace platewise {
namespace {

// Replaces `a` with its lower factor. Returns a NaN flag for a matrix that is not positive definite.
template <class V>
HOST_DEVICE V factorize_cholesky(Matrix<V> a) {
    V nan_flag{};
    for (int j = 0; j < a.n; ++j) {
        const V pivot = a[j][j] - compute_dot(a[j], a[j], 0, j);
        nan_flag += flag_non_positive(pivot - a[j][j] * get_epsilon<V>() * Scalar<V>(2));
        a[j][j] = compute_sqrt(pivot);
        const V inverse = broadcast<V>(1) / a[j][j];
        for (int i = j + 1; i < a.n; ++i) {
            a[i][j] = (a[i][j] - compute_dot(a[i], a[j], 0, j)) * inverse;
            a[j][i] = V{};
        }
    }
    return nan_flag;
}

// log det((a + b) / 2) - (log det a + log det b) / 2
template <class V>
HOST_DEVICE V compute_stein_divergence(Matrix<V> a, Matrix<V> b, Matrix<V> mean) {
    for (int i = 0; i < a.n; ++i)
        for (int j = 0; j <= i; ++j) mean[i][j] = a[i][j] * Scalar<V>(0.5) + b[i][j] * Scalar<V>(0.5);
    V sum = factorize_cholesky(a) + factorize_cholesky(b) + factorize_cholesky(mean);
    for (int i = 0; i < a.n; ++i) sum += compute_log(mean[i][i] / a[i][i] * (mean[i][i] / b[i][i]));
    return compute_max(sum, V{});
}

// Returns the sum of (log x - center)^2 over the eigenvalues x of inverse(A) B with log x > center. `a` and `b` are the
// Cholesky factors of A and B.
template <class V>
HOST_DEVICE V sum_upper_log_squares(V center, Matrix<V> a, Matrix<V> b, Matrix<V> ratio, Matrix<V> gram,
                                    Vector<V> values, Vector<V> temporary) {
    const int n = a.n;
    const V scale = evaluate_function(Function::exp, center * Scalar<V>(-0.5));
    for (int j = 0; j < n; ++j)  // row j solves for column j of b
        for (int i = 0; i < n; ++i)
            ratio[j][i] = i < j ? V{} : (b[i][j] * scale - compute_dot(a[i], ratio[j], j, i)) / a[i][i];
    multiply_to_symmetric(ratio, ratio, gram);
    V sum = decompose_symmetric<false>(gram, values, gram, temporary);
    for (int i = 0; i < n; ++i) {
        const V excess = compute_log(compute_max(values[i], broadcast<V>(1)));
        sum += excess * excess;
    }
    return sum;
}

// Returns the norm of the logarithms of the eigenvalues of inverse(a) b. Their range is the product of the two
// condition numbers, so the small ones are computed as the large eigenvalues of inverse(b) a.
template <class V>
HOST_DEVICE V compute_affine_distance(Matrix<V> a, Matrix<V> b, Matrix<V> ratio, Matrix<V> gram, Vector<V> values,
                                      Vector<V> temporary) {
    V center = factorize_cholesky(a) + factorize_cholesky(b);
    for (int i = 0; i < a.n; ++i) center += compute_log(b[i][i] / a[i][i]) * Scalar<V>(2.0 / a.n);
    const V upper_sum = sum_upper_log_squares(center, a, b, ratio, gram, values, temporary);
    const V lower_sum = sum_upper_log_squares(-center, b, a, ratio, gram, values, temporary);
    return compute_sqrt(upper_sum + lower_sum + center * center * Scalar<V>(a.n));
}

}  // namespace
}  // namespace platewise
