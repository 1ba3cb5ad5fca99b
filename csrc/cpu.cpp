// The module _cpu. This file is compiled for the baseline instruction set, and lists only the targets that the current
// CPU supports.
#include "bindings.h"

namespace platewise {
extern const Target avx512, avx2, baseline, emulated_cuda;
}

PYBIND11_MODULE(_cpu, module) {
    using namespace platewise;
    bind_runner<Target>(module, "Target");
    py::dict targets;  // ordered from fastest to slowest
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq")) targets["avx512"] = Target(avx512);
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) targets["avx2"] = Target(avx2);
#endif
    targets["baseline"] = Target(baseline);
    targets["emulated-cuda"] = Target(emulated_cuda);
    module.attr("targets") = targets;
}
