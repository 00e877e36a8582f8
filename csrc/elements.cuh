// FP32 and FP16 storage, read and written several elements at a time. Arithmetic is always FP32.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>

namespace edge_tracker {

// The widest load that a thread can issue.
constexpr int kVectorBytes = 16;
template <typename T>
constexpr int kVectorLength = kVectorBytes / sizeof(T);

struct LaunchShape {
  unsigned block_count, thread_count, shared_bytes;
};

// The alignment makes the compiler move a pack with one instruction.
template <typename T, int N>
struct alignas(sizeof(T) * N) Pack {
  T elements[N];
};

inline bool is_vector_aligned(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) % kVectorBytes == 0;
}

template <typename Integer>
__host__ __device__ constexpr Integer ceil_div(Integer value, Integer divisor) {
  return (value + divisor - 1) / divisor;
}

template <int N>
__device__ __forceinline__ Pack<float, N> load(const float* address) {
  return *reinterpret_cast<const Pack<float, N>*>(address);
}

template <int N>
__device__ __forceinline__ Pack<float, N> load(const __half* address) {
  const auto pairs = *reinterpret_cast<const Pack<__half2_raw, N / 2>*>(address);
  Pack<float, N> values;
#pragma unroll
  for (int i = 0; i < N / 2; ++i) {
    const float2 pair = __half22float2(pairs.elements[i]);
    values.elements[2 * i] = pair.x;
    values.elements[2 * i + 1] = pair.y;
  }
  return values;
}

template <int N>
__device__ __forceinline__ void store(float* address, const Pack<float, N>& values) {
  *reinterpret_cast<Pack<float, N>*>(address) = values;
}

template <int N>
__device__ __forceinline__ void store(__half* address, const Pack<float, N>& values) {
  Pack<__half2_raw, N / 2> pairs;
#pragma unroll
  for (int i = 0; i < N / 2; ++i) {
    pairs.elements[i] = __floats2half2_rn(values.elements[2 * i], values.elements[2 * i + 1]);
  }
  *reinterpret_cast<Pack<__half2_raw, N / 2>*>(address) = pairs;
}

}  // namespace edge_tracker
