// Blends two templates: out = start + (end - start) * weight.
#pragma once

#include "elements.cuh"

namespace edge_tracker {

constexpr int kBlendThreads = 256;

__global__ void __launch_bounds__(kBlendThreads)
    blend_kernel(const float* start, const float* end, float* out, int element_count,
                 float weight) {
  const int index = blockIdx.x * kBlendThreads + threadIdx.x;
  if (index < element_count) out[index] = start[index] + (end[index] - start[index]) * weight;
}

template <typename Launch>
void blend(const float* start, const float* end, float* out, int element_count, float weight,
           Launch launch) {
  const unsigned block_count = ceil_div(element_count, kBlendThreads);
  launch(blend_kernel, LaunchShape{block_count, kBlendThreads, 0}, start, end, out, element_count,
         weight);
}

}  // namespace edge_tracker
