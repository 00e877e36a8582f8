// Depthwise cross-correlation. A block stages a few zero-padded planes and their kernels in shared
// memory; each thread then sums a 2x4 tile of outputs in registers.
#pragma once

#include <algorithm>
#include <stdexcept>

#include "elements.cuh"
#include "launch.h"

namespace edge_tracker {

constexpr int kTileHeight = 2;
constexpr int kTileWidth = 4;
constexpr int kCorrelationThreads = 128;
// Every GPU's default limit on a block's shared memory.
constexpr int kSharedFloats = 48 * 1024 / sizeof(float);

using Tile = Pack<float, kTileWidth>[kTileHeight];

struct CorrelationPlan {
  CorrelationShape shape;
  int output_height, output_width;
  int tile_count_x, tiles_per_plane;
  int pitch;         // floats in a staged row; a multiple of 4, so that a tile's reads are vectors
  int plane_stride;  // floats in a staged plane
  int planes_per_block;
  bool use_vector_loads, use_vector_stores;
};

// Copy the block's planes into the interior of their zeroed, padded buffers in shared memory.
template <typename T>
__device__ __forceinline__ void stage_planes(const T* __restrict__ search, float* staged,
                                             const CorrelationPlan& plan, std::int64_t first_plane,
                                             int plane_count) {
  constexpr int kLength = kVectorLength<T>;
  const CorrelationShape& shape = plan.shape;
  const int area = shape.height * shape.width;
  const int element_count = plane_count * area;
  const T* source = search + first_plane * area;
  // An odd-sized plane may start inside a vector, so iterate from the start of that vector.
  const int alignment_offset = static_cast<int>(first_plane * area % kLength);
  for (int start = threadIdx.x * kLength - alignment_offset; start < element_count;
       start += blockDim.x * kLength) {
    Pack<float, kLength> values;
    if (plan.use_vector_loads && start >= 0 && start + kLength <= element_count) {
      values = load<kLength>(source + start);
    } else {
#pragma unroll
      for (int i = 0; i < kLength; ++i) {
        const bool is_inside = start + i >= 0 && start + i < element_count;
        values.elements[i] = is_inside ? static_cast<float>(source[start + i]) : 0.0f;
      }
    }
    const int first_index = start < 0 ? 0 : start;
    int plane = first_index / area;
    int row = first_index % area / shape.width;
    int column = first_index % shape.width;
#pragma unroll
    for (int i = 0; i < kLength; ++i) {
      if (start + i < 0 || start + i >= element_count) continue;
      staged[plane * plan.plane_stride + (row + shape.padding) * plan.pitch + shape.padding +
             column] = values.elements[i];
      if (++column == shape.width) column = 0, ++row;
      if (row == shape.height) row = 0, ++plane;
    }
  }
}

// K is known at compile time. Each staged row is read once, and used for both rows of the tile.
template <int K>
__device__ __forceinline__ void accumulate_unrolled(
    const float* window, int pitch, const float* taps, Tile& sums) {
  constexpr int kVectorCount = ceil_div(K + kTileWidth - 1, 4);
#pragma unroll
  for (int row = 0; row < K + kTileHeight - 1; ++row) {
    Pack<float, 4> row_values[kVectorCount];
#pragma unroll
    for (int v = 0; v < kVectorCount; ++v) row_values[v] = load<4>(window + row * pitch + 4 * v);
#pragma unroll
    for (int y = 0; y < kTileHeight; ++y) {
      if (row - y < 0 || row - y >= K) continue;
#pragma unroll
      for (int j = 0; j < K; ++j) {
        const float tap = taps[(row - y) * K + j];
#pragma unroll
        for (int x = 0; x < kTileWidth; ++x) {
          sums[y].elements[x] += tap * row_values[(x + j) / 4].elements[(x + j) % 4];
        }
      }
    }
  }
}

__device__ __forceinline__ void accumulate_generic(
    const float* window, int pitch, const float* taps, const CorrelationShape& shape, Tile& sums) {
  for (int i = 0; i < shape.kernel_height; ++i) {
    for (int j = 0; j < shape.kernel_width; ++j) {
      const float tap = taps[i * shape.kernel_width + j];
#pragma unroll
      for (int y = 0; y < kTileHeight; ++y) {
#pragma unroll
        for (int x = 0; x < kTileWidth; ++x) {
          sums[y].elements[x] += tap * window[(y + i) * pitch + x + j];
        }
      }
    }
  }
}

// K is the size of a square kernel, or 0 for any kernel.
template <typename T, int K>
__global__ void __launch_bounds__(kCorrelationThreads)
    correlation_kernel(const T* __restrict__ search, const T* __restrict__ kernel,
                       T* __restrict__ out, const CorrelationPlan plan) {
  extern __shared__ Pack<float, 4> shared_memory[];
  const std::int64_t first_plane = static_cast<std::int64_t>(blockIdx.x) * plan.planes_per_block;
  const std::int64_t remaining = plan.shape.plane_count - first_plane;
  const int plane_count =
      remaining < plan.planes_per_block ? static_cast<int>(remaining) : plan.planes_per_block;
  const int tap_count = plan.shape.kernel_height * plan.shape.kernel_width;
  float* staged = reinterpret_cast<float*>(shared_memory);
  float* taps = staged + plane_count * plan.plane_stride;

  for (int i = threadIdx.x; i < plane_count * plan.plane_stride / 4; i += blockDim.x) {
    shared_memory[i] = {};
  }
  for (int i = threadIdx.x; i < plane_count * tap_count; i += blockDim.x) {
    taps[i] = static_cast<float>(kernel[first_plane * tap_count + i]);
  }
  __syncthreads();
  stage_planes(search, staged, plan, first_plane, plane_count);
  __syncthreads();

  for (int tile = threadIdx.x; tile < plane_count * plan.tiles_per_plane; tile += blockDim.x) {
    const int plane = tile / plan.tiles_per_plane;
    const int top = tile % plan.tiles_per_plane / plan.tile_count_x * kTileHeight;
    const int column = tile % plan.tile_count_x * kTileWidth;
    const float* window = staged + plane * plan.plane_stride + top * plan.pitch + column;
    Tile sums = {};
    if constexpr (K > 0) {
      accumulate_unrolled<K>(window, plan.pitch, taps + plane * tap_count, sums);
    } else {
      accumulate_generic(window, plan.pitch, taps + plane * tap_count, plan.shape, sums);
    }
#pragma unroll
    for (int y = 0; y < kTileHeight; ++y) {
      if (top + y >= plan.output_height) break;
      const std::int64_t row_index = (first_plane + plane) * plan.output_height + top + y;
      T* row = out + row_index * plan.output_width + column;
      if (plan.use_vector_stores) {
        store(row, sums[y]);
        continue;
      }
#pragma unroll
      for (int x = 0; x < kTileWidth; ++x) {
        if (column + x < plan.output_width) row[x] = static_cast<T>(sums[y].elements[x]);
      }
    }
  }
}

// `launch(kernel, shape, arguments...)` starts a kernel: on a stream, or on CPU threads in tests.
template <typename T, typename Launch>
void correlate(const T* search, const T* kernel, T* out, const CorrelationShape& shape,
               Launch launch) {
  if (shape.plane_count == 0) return;
  CorrelationPlan plan{shape, shape.output_height(), shape.output_width()};
  const int tile_count_y = ceil_div(plan.output_height, kTileHeight);
  plan.tile_count_x = ceil_div(plan.output_width, kTileWidth);
  plan.tiles_per_plane = plan.tile_count_x * tile_count_y;
  plan.pitch = ceil_div(plan.tile_count_x * kTileWidth + shape.kernel_width - 1, 4) * 4;
  plan.plane_stride = plan.pitch * (tile_count_y * kTileHeight + shape.kernel_height - 1);
  const int floats_per_plane = plan.plane_stride + shape.kernel_height * shape.kernel_width;
  if (floats_per_plane > kSharedFloats) {
    throw std::invalid_argument("a padded search plane and its kernel must fit in 48 KB as FP32; "
                                "got " + std::to_string(floats_per_plane * 4) + " bytes");
  }
  plan.planes_per_block =
      std::clamp(kCorrelationThreads / plan.tiles_per_plane, 1, kSharedFloats / floats_per_plane);
  plan.use_vector_loads = is_vector_aligned(search);
  plan.use_vector_stores = is_vector_aligned(out) && plan.output_width % kTileWidth == 0;

  // SiamMask's, SiamFC's and the edge models' kernel sizes.
  const int size = shape.kernel_height == shape.kernel_width ? shape.kernel_height : 0;
  const auto variant = size == 5   ? correlation_kernel<T, 5>
                       : size == 6 ? correlation_kernel<T, 6>
                       : size == 7 ? correlation_kernel<T, 7>
                                   : correlation_kernel<T, 0>;
  const unsigned block_count = ceil_div<std::int64_t>(shape.plane_count, plan.planes_per_block);
  const unsigned shared_bytes = plan.planes_per_block * floats_per_plane * sizeof(float);
  launch(variant, LaunchShape{block_count, kCorrelationThreads, shared_bytes}, search, kernel, out,
         plan);
}

}  // namespace edge_tracker
