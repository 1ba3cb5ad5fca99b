// The arguments of the kernels. The Python caller validates every shape and owns every buffer.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define HOST_DEVICE __host__ __device__ inline
#else
#define HOST_DEVICE inline
#endif

namespace platewise {

constexpr int max_size = 32;

enum class Operation { eigh, function, function_gradient, cholesky, stein, affine_distance };
enum class Function { identity, log, exp, sqrt, inverse_sqrt };

// Strides count elements, and may be zero or negative.
struct Batch {
    const void* data;
    int64_t stride, row_stride, column_stride;
};

struct MatrixJob {
    Operation operation;
    Function function;
    double floor;  // if positive, smaller eigenvalues are clamped to it
    bool is_double;
    int n;
    int64_t count;
    Batch a, b;
    void* matrices;   // out: (count, n, n)
    void* values;     // out: (count, n) for eigh, and (count) for a distance
    void* workspace;  // of the size that get_workspace_bytes returns
};

// The regions are labeled objects if `runs` is set, and otherwise a grid of patches on each image.
struct CovarianceJob {
    bool is_double;
    bool derivatives;  // whether to add each channel's gradient magnitude and Laplacian as features
    int n;
    const void* channels[max_size];
    int64_t image_stride, row_stride;
    int height, width;
    int64_t count;
    const int32_t* runs;  // row, first column, column after the last
    const int64_t* run_offsets;
    int patch_size, patch_step;
    double* covariances;  // out: (count, n, n)
};

// The kernels as compiled for one instruction set, or for the GPU emulation.
struct Target {
    int64_t (*get_workspace_bytes)(const MatrixJob&);
    void (*run_matrix_job)(const MatrixJob&);
    void (*run_covariance_job)(const CovarianceJob&);
};

}  // namespace platewise
