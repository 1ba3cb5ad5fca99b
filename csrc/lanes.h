// The algorithms are templates on a type V that holds one number from each of several matrices: a SIMD vector on the
// CPU, and a float or double in a GPU thread. No branch depends on a single lane, so lanes are independent.
#pragma once

#include <float.h>
#include <math.h>

#include <type_traits>

#include "jobs.h"

namespace platewise {
// Internal linkage prevents the linker from merging the copies of a function for different instruction sets.
namespace {

constexpr int warp_size = 32;

template <class V, bool = std::is_floating_point_v<V>>
struct Lanes {
    using Scalar = std::decay_t<decltype(V{}[0])>;
    static constexpr int count = sizeof(V) / sizeof(Scalar);
    static constexpr int stride = 1;
};

// The threads of a warp interleave their scratch space, so that their accesses coalesce.
template <class V>
struct Lanes<V, true> {
    using Scalar = V;
    static constexpr int count = 1;
    static constexpr int stride = warp_size;
};

template <class V>
using Scalar = typename Lanes<V>::Scalar;

template <class V>
HOST_DEVICE Scalar<V> get_lane(const V& v, [[maybe_unused]] int index) {
    if constexpr (Lanes<V>::count == 1) return v;
    else return v[index];
}

template <class V, class F>
HOST_DEVICE V from_lanes(F get_value) {
    V v{};
    if constexpr (Lanes<V>::count == 1) v = Scalar<V>(get_value(0));
    else for (int index = 0; index < Lanes<V>::count; ++index) v[index] = Scalar<V>(get_value(index));
    return v;
}

template <class V> HOST_DEVICE V broadcast(double x) { return Scalar<V>(x) - V{}; }
template <class V>
HOST_DEVICE V get_epsilon() { return broadcast<V>(sizeof(Scalar<V>) == 8 ? DBL_EPSILON : FLT_EPSILON); }
template <class V> HOST_DEVICE V get_min_normal() { return broadcast<V>(sizeof(Scalar<V>) == 8 ? DBL_MIN : FLT_MIN); }
template <class V> HOST_DEVICE V compute_max(V a, V b) { return a < b ? b : a; }  // NaN if a is NaN
template <class V> HOST_DEVICE V compute_abs(V a) { return compute_max(a, -a); }
template <class V>
HOST_DEVICE V compute_sqrt(V a) { return from_lanes<V>([&](int l) { return sqrt(get_lane(a, l)); }); }
template <class V>
HOST_DEVICE V compute_log(V a) { return from_lanes<V>([&](int l) { return log(get_lane(a, l)); }); }

// A NaN flag is 0 in a valid lane and NaN in an invalid one. Adding it to a result sets the invalid lanes to NaN.
template <class V> HOST_DEVICE V flag_non_finite(V a) { return a * Scalar<V>(0); }
template <class V> HOST_DEVICE V flag_non_positive(V a) { return a > V{} ? V{} : broadcast<V>(NAN); }

template <class V>
struct Vector {
    V* data;
    HOST_DEVICE V& operator[](int i) const { return data[i * Lanes<V>::stride]; }
    HOST_DEVICE Vector slice_from(int i) const { return {data + i * Lanes<V>::stride}; }
};

template <class V>
struct Matrix {
    Vector<V> elements;
    int n;
    HOST_DEVICE Vector<V> operator[](int i) const { return elements.slice_from(i * n); }
};

template <class V>
HOST_DEVICE V compute_dot(Vector<V> a, Vector<V> b, int first, int stop) {
    V sum{};
    for (int k = first; k < stop; ++k) sum += a[k] * b[k];
    return sum;
}

}  // namespace
}  // namespace platewise
