// The kernels on SIMD vectors. Compiled once for each instruction set, with TARGET and VECTOR_BYTES defined.
#include "covariance.h"
#include "matrices.h"

namespace platewise {
namespace {

typedef double Doubles __attribute__((vector_size(VECTOR_BYTES)));
typedef float Floats __attribute__((vector_size(VECTOR_BYTES)));

int64_t get_workspace_bytes(const MatrixJob& job) { return (get_scratch_size(job.n) + 1) * VECTOR_BYTES; }

template <class V>
void run_groups(const MatrixJob& job) {
    const uintptr_t aligned = (reinterpret_cast<uintptr_t>(job.workspace) / VECTOR_BYTES + 1) * VECTOR_BYTES;
    for (int64_t first = 0; first < job.count; first += Lanes<V>::count)
        run_group<V>(job, first, {reinterpret_cast<V*>(aligned)});
}

template <class T>
void run_regions(const CovarianceJob& job) {
    const int n = job.n;
    int features[max_size];
    for (int i = 0; i < n; ++i) features[i] = i;
    for (int64_t region = 0; region < job.count; ++region) {
        const Moments<Doubles, T, max_size, 16> moments(job, region, features, n);
        double* output = job.covariances + region * n * n;
        for (int i = 0; i < n; ++i)
            for (int j = 0; j <= i; ++j) output[i * n + j] = output[j * n + i] = moments.get_covariance(i, j);
    }
}

void run_matrix_job(const MatrixJob& job) { job.is_double ? run_groups<Doubles>(job) : run_groups<Floats>(job); }
void run_covariance_job(const CovarianceJob& job) {
    job.is_double ? run_regions<double>(job) : run_regions<float>(job);
}

}  // namespace

extern const Target TARGET{get_workspace_bytes, run_matrix_job, run_covariance_job};

}  // namespace platewise
