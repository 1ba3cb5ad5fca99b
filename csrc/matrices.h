// Runs a matrix job on one matrix per lane of V: loads the matrices, computes, and stores the results.
#pragma once

#include "cholesky.h"
#include "eigen.h"
#include "spectral.h"

namespace platewise {
namespace {

// Returns the scratch space of one lane, in elements.
HOST_DEVICE int get_scratch_size(int n) { return 4 * n * n + 3 * n; }

// The matrices that start at index `first`. Lanes past the end of the batch repeat the last matrix and store nothing.
template <class V>
struct Group {
    using T = Scalar<V>;
    int64_t first;
    int size;

    // Loads the symmetric part. Returns a NaN flag for a matrix that is not finite.
    HOST_DEVICE V load_matrices(const Batch& batch, Matrix<V> a) const {
        const T* starts[Lanes<V>::count];
        for (int l = 0; l < Lanes<V>::count; ++l)
            starts[l] = static_cast<const T*>(batch.data) + (first + (l < size ? l : size - 1)) * batch.stride;
        for (int i = 0; i < a.n; ++i)
            for (int j = 0; j < a.n; ++j) {
                const int64_t offset = i * batch.row_stride + j * batch.column_stride;
                a[i][j] = from_lanes<V>([&](int l) { return starts[l][offset]; });
            }
        V nan_flag{};
        for (int i = 0; i < a.n; ++i)
            for (int j = i; j < a.n; ++j) {
                a[i][j] = a[j][i] = a[i][j] * T(0.5) + a[j][i] * T(0.5);
                nan_flag += flag_non_finite(a[i][j]);
            }
        return nan_flag;
    }

    HOST_DEVICE void store_results(Vector<V> results, int length, V nan_flag, void* output) const {
        for (int k = 0; k < length; ++k) results[k] += nan_flag;
        for (int l = 0; l < size; ++l)
            for (int k = 0; k < length; ++k)
                static_cast<T*>(output)[(first + l) * length + k] = get_lane(results[k], l);
    }

    // Stores the eigenvalues in ascending order, and the eigenvectors as columns.
    HOST_DEVICE void store_eigenpairs(Vector<V> values, Matrix<V> z, V nan_flag, const MatrixJob& job) const {
        const int n = z.n;
        for (int i = 0; i < n; ++i) values[i] += nan_flag;
        for (int i = 0; i < n; ++i) {
            V rank = broadcast<V>(i);
            for (int j = 0; j < i; ++j) rank -= values[j] > values[i] ? broadcast<V>(1) : V{};
            for (int j = i + 1; j < n; ++j) rank += values[j] < values[i] ? broadcast<V>(1) : V{};
            for (int l = 0; l < size; ++l) {
                const int column = int(get_lane(rank, l));
                static_cast<T*>(job.values)[(first + l) * n + column] = get_lane(values[i], l);
                T* vectors = static_cast<T*>(job.matrices) + (first + l) * n * n;
                for (int k = 0; k < n; ++k) vectors[k * n + column] = get_lane(z[i][k], l) + get_lane(nan_flag, l);
            }
        }
    }
};

template <class V>
HOST_DEVICE void run_group(const MatrixJob& job, int64_t first, Vector<V> scratch) {
    const int n = job.n, element_count = n * n;
    const Group<V> group{first, int(job.count - first < Lanes<V>::count ? job.count - first : Lanes<V>::count)};
    const Vector<V> values = scratch, clamped = scratch.slice_from(n), results = scratch.slice_from(2 * n);
    const Vector<V> storage = scratch.slice_from(3 * n);
    const Matrix<V> a{storage, n}, z{storage.slice_from(element_count), n};
    const Matrix<V> b{storage.slice_from(2 * element_count), n}, temporary{storage.slice_from(3 * element_count), n};

    V nan_flag = group.load_matrices(job.a, a);
    if (job.b.data) nan_flag += group.load_matrices(job.b, b);

    if (job.operation == Operation::cholesky) {
        nan_flag += factorize_cholesky(a);
        return group.store_results(a.elements, element_count, nan_flag, job.matrices);
    }
    if (job.operation == Operation::stein || job.operation == Operation::affine_distance) {
        results[0] = job.operation == Operation::stein ? compute_stein_divergence(a, b, z)
                                                       : compute_affine_distance(a, b, z, temporary, values, clamped);
        return group.store_results(results, 1, nan_flag, job.values);
    }

    nan_flag += decompose_symmetric<true>(a, values, z, clamped);
    if (job.operation == Operation::eigh) return group.store_eigenpairs(values, z, nan_flag, job);

    nan_flag += restrict_to_domain(job.function, job.floor, values, clamped, n);
    for (int i = 0; i < n; ++i) {
        results[i] = evaluate_function(job.function, clamped[i]);
        nan_flag += flag_non_finite(results[i]);
    }
    if (job.operation == Operation::function) recompose_matrix(z, results, a, clamped);
    else backpropagate_gradient(job.function, b, z, values, clamped, results, a);
    group.store_results((job.operation == Operation::function ? a : b).elements, element_count, nan_flag, job.matrices);
}

}  // namespace
}  // namespace platewise
