// Conversion of Python dicts to jobs, for both modules. Arrays are passed as addresses, so NumPy and torch share one
// interface and neither library is linked.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "jobs.h"

namespace platewise {

namespace py = pybind11;

template <class T>
void read_field(const py::dict& fields, const char* name, T& value) {
    if (!fields.contains(name)) return;
    if constexpr (std::is_pointer_v<T>) value = reinterpret_cast<T>(fields[name].cast<uintptr_t>());
    else value = fields[name].cast<T>();
}

inline void read_field(const py::dict& fields, const char* name, Batch& batch) {
    if (!fields.contains(name)) return;
    const auto [address, strides] = fields[name].cast<std::pair<uintptr_t, std::array<int64_t, 3>>>();
    batch = {reinterpret_cast<const void*>(address), strides[0], strides[1], strides[2]};
}

// `names` must be in the order of the enum's values.
template <class Enum>
void read_field(const py::dict& fields, const char* name, Enum& value, const std::vector<std::string>& names) {
    if (!fields.contains(name)) return;
    const auto match = std::find(names.begin(), names.end(), fields[name].cast<std::string>());
    if (match == names.end()) throw py::value_error(std::string("unknown value for ") + name);
    value = Enum(match - names.begin());
}

template <class Job>
Job parse_common_fields(const py::dict& fields) {
    Job job{};
    read_field(fields, "is_double", job.is_double);
    read_field(fields, "n", job.n);
    read_field(fields, "count", job.count);
    if (job.n < 1 || job.n > max_size)
        throw py::value_error("n=" + std::to_string(job.n) + " is outside 1 to max_size");
    return job;
}

inline MatrixJob parse_matrix_job(const py::dict& fields) {
    auto job = parse_common_fields<MatrixJob>(fields);
    read_field(fields, "operation", job.operation,
         {"eigh", "function", "function_gradient", "cholesky", "stein", "affine_distance"});
    read_field(fields, "function", job.function, {"identity", "log", "exp", "sqrt", "inverse_sqrt"});
    read_field(fields, "floor", job.floor);
    read_field(fields, "a", job.a);
    read_field(fields, "b", job.b);
    read_field(fields, "matrices", job.matrices);
    read_field(fields, "values", job.values);
    read_field(fields, "workspace", job.workspace);
    return job;
}

inline CovarianceJob parse_covariance_job(const py::dict& fields) {
    auto job = parse_common_fields<CovarianceJob>(fields);
    const auto channels = fields["channels"].cast<std::vector<uintptr_t>>();
    if (channels.size() > max_size) throw py::value_error("channels has more than max_size entries");
    for (size_t i = 0; i < channels.size(); ++i) job.channels[i] = reinterpret_cast<const void*>(channels[i]);
    read_field(fields, "derivatives", job.derivatives);
    read_field(fields, "image_stride", job.image_stride);
    read_field(fields, "row_stride", job.row_stride);
    read_field(fields, "height", job.height);
    read_field(fields, "width", job.width);
    read_field(fields, "runs", job.runs);
    read_field(fields, "run_offsets", job.run_offsets);
    read_field(fields, "patch_size", job.patch_size);
    read_field(fields, "patch_step", job.patch_step);
    read_field(fields, "covariances", job.covariances);
    return job;
}

// Binds a class that has the three members of Target.
template <class Runner>
py::class_<Runner> bind_runner(py::module_& module, const char* name) {
    return py::class_<Runner>(module, name)
        .def("workspace_bytes", [](const Runner& runner, const py::dict& fields) {
            return runner.get_workspace_bytes(parse_matrix_job(fields));
        })
        .def("matrices", [](const Runner& runner, const py::dict& fields) {
            const MatrixJob job = parse_matrix_job(fields);
            const py::gil_scoped_release gil_release;
            runner.run_matrix_job(job);
        })
        .def("covariances", [](const Runner& runner, const py::dict& fields) {
            const CovarianceJob job = parse_covariance_job(fields);
            const py::gil_scoped_release gil_release;
            runner.run_covariance_job(job);
        });
}

}  // namespace platewise
