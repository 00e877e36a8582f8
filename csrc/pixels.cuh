// Reads one pixel of a frame of any layout and element type, as BGR.
#pragma once

#include <cuda_fp16.h>

#include <cmath>

#include "windows.h"

namespace edge_tracker {

struct Colour {
  float blue, green, red;
};

// BT.601 with limited range, as in edge_tracker/core/yuv.py.
constexpr float kLumaGain = 1.164f, kBlackLuma = 16, kNeutralChroma = 128;

__device__ __forceinline__ float round_and_clamp(float value, float max_value) {
  return rintf(fminf(fmaxf(value, 0.0f), max_value));
}

template <typename T>
__device__ __forceinline__ float read_element(const FrameLayout& frame, std::uint64_t channel,
                                              int x, int y) {
  const std::int64_t offset = static_cast<std::int64_t>(y) * frame.row_stride +
                              static_cast<std::int64_t>(x) * frame.column_stride;
  return static_cast<float>(*reinterpret_cast<const T*>(channel + offset));
}

// Combine `luma` with the chroma of pixel (x, y), or with none if that is outside the frame.
template <typename T>
__device__ __forceinline__ Colour add_chroma(const FrameLayout& frame, float luma, int x, int y) {
  constexpr float kUnit = sizeof(T) == 1 ? 1 : 256, kMax = 256 * kUnit - 1;
  float u = 0, v = 0;
  if (x >= 0 && x < frame.width && y >= 0 && y < frame.height) {
    const int row = frame.layout == Layout::kNv12 ? y / 2 : y;
    u = read_element<T>(frame, frame.channels[1], x & ~1, row) - kNeutralChroma * kUnit;
    v = read_element<T>(frame, frame.channels[2], x & ~1, row) - kNeutralChroma * kUnit;
  }
  const float grey = kLumaGain * fmaxf(luma - kBlackLuma * kUnit, 0.0f);
  return {round_and_clamp(grey + 2.018f * u, kMax),
          round_and_clamp(grey - 0.391f * u - 0.813f * v, kMax),
          round_and_clamp(grey + 1.596f * v, kMax)};
}

// (x, y) is inside the frame. With `is_grey`, only the first channel is read.
template <typename T>
__device__ __forceinline__ Colour read_pixel(const FrameLayout& frame, bool is_grey, int x, int y) {
  const float first = read_element<T>(frame, frame.channels[0], x, y);
  if (is_grey) return {first, first, first};
  if (frame.layout != Layout::kBgr) return add_chroma<T>(frame, first, x, y);
  return {first, read_element<T>(frame, frame.channels[1], x, y),
          read_element<T>(frame, frame.channels[2], x, y)};
}

// Call `body` with a value of the frame's element type.
template <typename Body>
__device__ __forceinline__ Colour dispatch_frame_type(const FrameLayout& frame, Body body) {
  switch (frame.element_type) {
    case ElementType::kUint8: return body(std::uint8_t{});
    case ElementType::kUint16: return body(std::uint16_t{});
    case ElementType::kInt16: return body(std::int16_t{});
    case ElementType::kFloat16: return body(__half{});
    case ElementType::kFloat32: return body(float{});
    default: return body(double{});
  }
}

}  // namespace edge_tracker
