// The element-wise last stage of SiamMFF's guidance gate, in one pass over memory:
// out = guided * sigmoid(logits) * blend.
#pragma once

#include <algorithm>
#include <cmath>

#include "elements.cuh"

namespace edge_tracker {

constexpr int kGateThreads = 256;

__device__ __forceinline__ float apply_gate(float guided, float logit, float blend) {
  return guided * blend * __fdividef(1.0f, 1.0f + __expf(-logit));
}

// The first `vector_count` threads process a vector each, and the rest one element each.
// `out` may be an input.
template <typename T>
__global__ void __launch_bounds__(kGateThreads)
    gate_kernel(const T* guided, const T* logits, const T* blend, T* out,
                std::int64_t vector_count, std::int64_t element_count) {
  constexpr int kLength = kVectorLength<T>;
  const std::int64_t thread = static_cast<std::int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (thread < vector_count) {
    const std::int64_t index = thread * kLength;
    auto values = load<kLength>(guided + index);
    const auto gates = load<kLength>(logits + index), blends = load<kLength>(blend + index);
#pragma unroll
    for (int i = 0; i < kLength; ++i) {
      values.elements[i] = apply_gate(values.elements[i], gates.elements[i], blends.elements[i]);
    }
    store(out + index, values);
  } else if (const auto index = thread + vector_count * (kLength - 1); index < element_count) {
    out[index] = static_cast<T>(apply_gate(guided[index], logits[index], blend[index]));
  }
}

template <typename T, typename Launch>
void gate(const T* guided, const T* logits, const T* blend, T* out, std::int64_t element_count,
          Launch launch) {
  if (element_count == 0) return;
  const bool is_aligned = is_vector_aligned(guided) && is_vector_aligned(logits) &&
                          is_vector_aligned(blend) && is_vector_aligned(out);
  const std::int64_t vector_count = is_aligned ? element_count / kVectorLength<T> : 0;
  const std::int64_t thread_count = element_count - vector_count * (kVectorLength<T> - 1);
  const unsigned block_count = ceil_div<std::int64_t>(thread_count, kGateThreads);
  launch(gate_kernel<T>, LaunchShape{block_count, kGateThreads, 0}, guided, logits, blend, out,
         vector_count, element_count);
}

}  // namespace edge_tracker
