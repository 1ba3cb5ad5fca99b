// The covariance of pixel features over a region. In this file the lanes of V are adjacent pixels, as doubles.
#pragma once

#include <string.h>

#include "lanes.h"

namespace platewise {
namespace {

struct Run {
    int row, start, stop;
};

struct Region {
    int64_t image = 0, run_count;
    const int32_t* runs = nullptr;
    Run first_run{};

    HOST_DEVICE Region(const CovarianceJob& job, int64_t index) {
        if (job.runs) {
            runs = job.runs + 3 * job.run_offsets[index];
            run_count = job.run_offsets[index + 1] - job.run_offsets[index];
            return;
        }
        const int size = job.patch_size, step = job.patch_step;
        const int64_t rows = (job.height - size) / step + 1, columns = (job.width - size) / step + 1;
        const int left = int(index % columns) * step;
        image = index / (rows * columns);
        run_count = size;
        first_run = {int(index / columns % rows) * step, left, left + size};
    }

    HOST_DEVICE Run operator[](int64_t r) const {
        return runs ? Run{runs[3 * r], runs[3 * r + 1], runs[3 * r + 2]}
                    : Run{first_run.row + int(r), first_run.start, first_run.stop};
    }
};

HOST_DEVICE int clamp_index(int index, int size) { return index < 0 ? 0 : index < size ? index : size - 1; }

// Loads the pixels that start at column `x`. Columns outside the image repeat the edge pixel.
template <class V, class T>
HOST_DEVICE V load_pixels(const T* row, int x, int width) {
    if (x < 0 || x + Lanes<V>::count > width)
        return from_lanes<V>([&](int l) { return row[clamp_index(x + l, width)]; });
    const T* start = row + x;
    return from_lanes<V>([&](int l) { return start[l]; });
}

// Writes a feature minus `origin` for each pixel of `run`. It may write up to one V past the end of the run.
template <class V, class T>
HOST_DEVICE void write_feature(const CovarianceJob& job, int64_t image, int feature, Run run, double origin,
                               double* output) {
    const int channel = job.derivatives ? feature / 3 : feature, order = job.derivatives ? feature % 3 : 0;
    const int width = job.width;
    const T* plane = static_cast<const T*>(job.channels[channel]) + image * job.image_stride;
    const T* row = plane + run.row * job.row_stride;
    const T* above = plane + clamp_index(run.row - 1, job.height) * job.row_stride;
    const T* below = plane + clamp_index(run.row + 1, job.height) * job.row_stride;
    for (int x = run.start; x < run.stop; x += Lanes<V>::count) {
        V value = load_pixels<V>(row, x, width);
        if (order > 0) {
            const V left = load_pixels<V>(row, x - 1, width), right = load_pixels<V>(row, x + 1, width);
            const V up = load_pixels<V>(above, x, width), down = load_pixels<V>(below, x, width);
            if (order == 1) value = compute_sqrt((right - left) * (right - left) + (down - up) * (down - up)) * 0.5;
            else value = left + right + up + down - value * 4.0;
        }
        value -= origin;
        memcpy(output + (x - run.start), &value, sizeof value);
    }
}

// The sample covariances among up to `capacity` features of one region.
template <class V, class T, int capacity, int depth>
class Moments {
  public:
    HOST_DEVICE Moments(const CovarianceJob& job, int64_t index, const int* features, int count) : count(count) {
        const Region region(job, index);
        // The first pixel is subtracted before summing, so that a large mean causes no cancellation.
        const Run first_pixel{region[0].row, region[0].start, region[0].start + 1};
        double origins[capacity];
        for (int i = 0; i < count; ++i) {
            write_feature<V, T>(job, region.image, features[i], first_pixel, 0, get_buffer(i));
            origins[i] = get_buffer(i)[0];
            sums[i] = V{};
            for (int j = 0; j <= i; ++j) products[get_pair_index(i, j)] = V{};
        }
        for (int64_t r = 0; r < region.run_count; ++r)
            for (Run remaining = region[r]; remaining.start < remaining.stop;) {
                const int free_count = depth * lanes - fill_count;
                const int remaining_count = remaining.stop - remaining.start;
                const int length = remaining_count < free_count ? remaining_count : free_count;
                const Run segment{remaining.row, remaining.start, remaining.start + length};
                for (int i = 0; i < count; ++i)
                    write_feature<V, T>(job, region.image, features[i], segment, origins[i],
                                        get_buffer(i) + fill_count);
                remaining.start += length;
                fill_count += length;
                if (length == free_count) flush_buffers();
            }
        flush_buffers();
    }

    // Requires j <= i. Returns NaN for a region of one pixel.
    HOST_DEVICE double get_covariance(int i, int j) const {
        const double value =
            (sum_lanes(products[get_pair_index(i, j)]) - sum_lanes(sums[i]) * sum_lanes(sums[j]) / area) / (area - 1);
        return value + flag_non_finite(value);
    }

  private:
    static constexpr int lanes = Lanes<V>::count;
    int count, fill_count = 0;
    double area = 0;
    V buffers[capacity][depth + 1], sums[capacity], products[capacity * (capacity + 1) / 2];

    HOST_DEVICE static int get_pair_index(int i, int j) { return i * (i + 1) / 2 + j; }
    HOST_DEVICE double* get_buffer(int i) { return reinterpret_cast<double*>(buffers[i]); }

    HOST_DEVICE static double sum_lanes(const V& v) {
        double sum = 0;
        for (int l = 0; l < lanes; ++l) sum += get_lane(v, l);
        return sum;
    }

    HOST_DEVICE void flush_buffers() {
        const int vector_count = (fill_count + lanes - 1) / lanes;
        for (int i = 0; i < count; ++i) {
            for (int k = fill_count; k < vector_count * lanes; ++k) get_buffer(i)[k] = 0;
            V sum{};
            for (int k = 0; k < vector_count; ++k) sum += buffers[i][k];
            sums[i] += sum;
            for (int j = 0; j <= i; ++j) {
                V product{};
                for (int k = 0; k < vector_count; ++k) product += buffers[i][k] * buffers[j][k];
                products[get_pair_index(i, j)] += product;
            }
        }
        area += fill_count;
        fill_count = 0;
    }
};

}  // namespace
}  // namespace platewise
