// The code of one GPU thread, in plain C++. cuda.cu launches it, and cpu_threads.cpp runs it for the tests.
#pragma once

#include "covariance.h"
#include "matrices.h"

namespace platewise {
namespace {

constexpr int block_size = 2 * warp_size;

HOST_DEVICE int64_t get_scratch_bytes(const MatrixJob& job) {
    return get_scratch_size(job.n) * (job.is_double ? 8 : 4);
}

HOST_DEVICE int64_t round_up_to_blocks(int64_t requested, int64_t max_count) {
    return ((requested < max_count ? requested : max_count) + block_size - 1) / block_size * block_size;
}

// One thread per matrix, up to 512 MiB of scratch space in total.
HOST_DEVICE int64_t get_thread_count(const MatrixJob& job) {
    return round_up_to_blocks(job.count, (int64_t(512) << 20) / get_scratch_bytes(job));
}

// One thread per matrix entry, because a field has too few objects to occupy a GPU.
HOST_DEVICE int64_t get_thread_count(const CovarianceJob& job) {
    return round_up_to_blocks(job.count * job.n * job.n, 1 << 24);
}

inline int64_t get_thread_workspace_bytes(const MatrixJob& job) {
    return get_thread_count(job) * get_scratch_bytes(job);
}

template <class T>
HOST_DEVICE void run_thread(const MatrixJob& job, int64_t thread) {
    T* warp_scratch = static_cast<T*>(job.workspace) + thread / warp_size * warp_size * get_scratch_size(job.n);
    for (int64_t index = thread; index < job.count; index += get_thread_count(job))
        run_group<T>(job, index, {warp_scratch + thread % warp_size});
}

template <class T>
HOST_DEVICE void run_thread(const CovarianceJob& job, int64_t thread) {
    const int n = job.n;
    for (int64_t entry = thread; entry < job.count * n * n; entry += get_thread_count(job)) {
        const int64_t region = entry / (n * n);
        const int i = int(entry / n % n), j = int(entry % n);
        const int features[2] = {i < j ? i : j, i < j ? j : i};
        job.covariances[entry] = Moments<double, T, 2, 8>(job, region, features, 2).get_covariance(1, 0);
    }
}

}  // namespace
}  // namespace platewise
