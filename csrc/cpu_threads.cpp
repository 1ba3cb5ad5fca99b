// Runs the GPU's thread code sequentially on the CPU, so that it can be tested without a GPU.
#include "threads.h"

namespace platewise {
namespace {

template <class Job>
void run_threads(const Job& job) {
    for (int64_t thread = 0; thread < get_thread_count(job); ++thread)
        job.is_double ? run_thread<double>(job, thread) : run_thread<float>(job, thread);
}

}  // namespace

extern const Target emulated_cuda{get_thread_workspace_bytes, run_threads<MatrixJob>, run_threads<CovarianceJob>};

}  // namespace platewise
