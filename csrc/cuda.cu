// The module _cuda. The CUDA runtime is linked statically and loads the driver on first use, so the module can be
// imported on a machine without a driver.
#include <cuda_runtime.h>
#include <pybind11/numpy.h>

#include "bindings.h"
#include "threads.h"

namespace platewise {

void check_status(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

template <class T, class Job>
__global__ void __launch_bounds__(block_size) run_kernel(const Job job) {
    run_thread<T>(job, int64_t(blockIdx.x) * block_size + threadIdx.x);
}

// Queues jobs asynchronously on the caller's stream.
struct Stream {
    int device;
    uintptr_t handle;

    int64_t get_workspace_bytes(const MatrixJob& job) const { return get_thread_workspace_bytes(job); }
    void run_matrix_job(const MatrixJob& job) const { launch_job(job); }
    void run_covariance_job(const CovarianceJob& job) const { launch_job(job); }
    void synchronize_stream() const { check_status(cudaStreamSynchronize(reinterpret_cast<cudaStream_t>(handle))); }

    template <class Job>
    void launch_job(const Job& job) const {
        const auto block_count = unsigned(get_thread_count(job) / block_size);
        const auto stream = reinterpret_cast<cudaStream_t>(handle);
        if (block_count == 0) return;
        check_status(cudaSetDevice(device));
        if (job.is_double) run_kernel<double><<<block_count, block_size, 0, stream>>>(job);
        else run_kernel<float><<<block_count, block_size, 0, stream>>>(job);
        check_status(cudaGetLastError());
    }
};

// Throws if the driver is absent, or older than the runtime.
int get_device_count() {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaErrorNoDevice) return 0;
    check_status(status);
    return count;
}

// Allocates unified memory, which both NumPy and the GPU can address.
py::array_t<uint8_t> allocate_managed_bytes(py::ssize_t size) {
    void* data = nullptr;
    check_status(cudaMallocManaged(&data, size > 0 ? size : 1));
    const py::capsule owner(data, [](void* memory) { cudaFree(memory); });
    return py::array_t<uint8_t>(size, static_cast<uint8_t*>(data), owner);
}

}  // namespace platewise

PYBIND11_MODULE(_cuda, module) {
    using namespace platewise;
    bind_runner<Stream>(module, "Stream")
        .def(py::init<int, uintptr_t>())
        .def("wait", &Stream::synchronize_stream, py::call_guard<py::gil_scoped_release>());
    module.def("device_count", get_device_count);
    module.def("managed_bytes", allocate_managed_bytes);
}
