// Crops, resamples, converts and scales a batch of network inputs from frames in device memory,
// as edge_tracker/core/network_crops.py does on the host. The windows are read from a buffer, so a
// captured CUDA graph can replay the launch on other frames and positions.
#pragma once

#include "elements.cuh"
#include "pixels.cuh"

namespace edge_tracker {

constexpr int kCropThreads = 128;
constexpr float kPaddingValue = 114;
// Added to a position before its chroma is selected, so that rounding errors decide no tie.
constexpr float kChromaBias = 0.013f;

// Far enough outside any frame, and small enough for an int.
__device__ __forceinline__ float clamp_coordinate(float value) {
  return fminf(fmaxf(value, -2.0f), 1e6f);
}

// Add `weight` times the bilinear sample at (x, y), where pixel i is centred on i.
template <typename T>
__device__ __forceinline__ void accumulate_sample(const FrameLayout& frame, bool is_grey, float x,
                                                  float y, float padding, float weight,
                                                  Colour& sum) {
  x = clamp_coordinate(x), y = clamp_coordinate(y);
  const float left = floorf(x), top = floorf(y);
#pragma unroll
  for (int tap = 0; tap < 4; ++tap) {
    const int column = static_cast<int>(left) + tap % 2, row = static_cast<int>(top) + tap / 2;
    Colour pixel{padding, padding, padding};
    if (column >= 0 && column < frame.width && row >= 0 && row < frame.height) {
      pixel = read_pixel<T>(frame, is_grey, column, row);
    }
    const float tap_weight =
        weight * (tap % 2 ? x - left : 1 - (x - left)) * (tap / 2 ? y - top : 1 - (y - top));
    sum.blue += tap_weight * pixel.blue;
    sum.green += tap_weight * pixel.green;
    sum.red += tap_weight * pixel.red;
  }
}

// (u, v) is a crop pixel's centre, relative to the crop's.
template <typename T>
__device__ __forceinline__ Colour resample_pixel(const CameraWindow& window, float u, float v) {
  const bool is_grey = window.frame.layout == Layout::kGrey || window.has_nearest_chroma;
  const float padding = window.black_level + window.extent * (kPaddingValue / 255);
  const float step = window.supersampling == 2 ? 0.5f : 1.0f, limit = window.max_offset;
  Colour sum{};
#pragma unroll 1
  for (int i = 0; i < window.supersampling * window.supersampling; ++i) {
    const float du = fminf(fmaxf(u + (i % 2 + 0.5f) * step - 0.5f, -limit), limit);
    const float dv = fminf(fmaxf(v + (i / 2 + 0.5f) * step - 0.5f, -limit), limit);
    const float x = window.x - 0.5f + (window.xx * du + window.yx * dv);
    const float y = window.y - 0.5f + (window.xy * du + window.yy * dv);
    accumulate_sample<T>(window.frame, is_grey, x, y, padding, step * step, sum);
  }
  if (!window.has_nearest_chroma) return sum;
  const float x = clamp_coordinate(window.x + window.xx * u + kChromaBias);
  const float y = clamp_coordinate(window.y + window.yy * v + kChromaBias);
  return add_chroma<T>(window.frame, sum.blue, static_cast<int>(floorf(x)),
                       static_cast<int>(floorf(y)));
}

__device__ __forceinline__ float apply_gain(const CameraWindow& window, float value) {
  const float scaled = (value - window.black_level) * __fdividef(255.0f, window.extent);
  return scaled != scaled ? kPaddingValue : round_and_clamp(scaled, 255);
}

__device__ __forceinline__ Colour render_pixel(const CameraWindow& window, float u, float v) {
  if (window.frame.layout == Layout::kConstant) {
    return {window.black_level, window.black_level, window.black_level};
  }
  const Colour colour = dispatch_frame_type(window.frame, [&](auto element) {
    return resample_pixel<decltype(element)>(window, u, v);
  });
  return {apply_gain(window, colour.blue), apply_gain(window, colour.green),
          apply_gain(window, colour.red)};
}

// One thread for each pixel. `crops` is (rows, size, size, channel_count): BGR, then thermal.
__global__ void __launch_bounds__(kCropThreads)
    crop_kernel(const CropWindow* __restrict__ windows, std::uint8_t* crops, int size,
                int channel_count) {
  const int area = size * size, blocks_per_crop = ceil_div(area, kCropThreads);
  const int row = blockIdx.x / blocks_per_crop;
  const int index = blockIdx.x % blocks_per_crop * kCropThreads + threadIdx.x;
  if (index >= area) return;
  const CropWindow& crop = windows[row];
  std::uint8_t* pixel = crops + (static_cast<std::int64_t>(row) * area + index) * channel_count;
  const float u = index % size + 0.5f - size / 2.0f, v = index / size + 0.5f - size / 2.0f;
#pragma unroll 1
  for (int camera = 0; camera < channel_count - 2; ++camera) {
    const CameraWindow window = camera ? crop.thermal : crop.colour;
    if (window.frame.layout == Layout::kUnchanged) continue;
    const auto [blue, green, red] = render_pixel(window, u, v);
    if (camera) {
      pixel[3] = static_cast<std::uint8_t>(rintf(0.114f * blue + 0.587f * green + 0.299f * red));
    } else {
      pixel[0] = static_cast<std::uint8_t>(blue);
      pixel[1] = static_cast<std::uint8_t>(green);
      pixel[2] = static_cast<std::uint8_t>(red);
    }
  }
  if (auto* copy = reinterpret_cast<std::uint8_t*>(crop.copy_address)) {
    for (int i = 0; i < channel_count; ++i) copy[index * channel_count + i] = pixel[i];
  }
}

// `out` is (grid.height, grid.width), with one channel for a grey frame and three for the others.
__global__ void __launch_bounds__(kCropThreads)
    sample_kernel(const FrameLayout frame, const SampleGrid grid, float* out) {
  const std::int64_t index = blockIdx.x * kCropThreads + threadIdx.x;
  if (index >= grid.width * grid.height) return;
  const int x = grid.left + static_cast<int>(index) % grid.width * grid.step_x;
  const int y = grid.top + static_cast<int>(index) / grid.width * grid.step_y;
  const bool is_grey = frame.layout == Layout::kGrey;
  const Colour colour = dispatch_frame_type(
      frame, [&](auto element) { return read_pixel<decltype(element)>(frame, is_grey, x, y); });
  if (is_grey) {
    out[index] = colour.blue;
  } else {
    out[3 * index] = colour.blue, out[3 * index + 1] = colour.green;
    out[3 * index + 2] = colour.red;
  }
}

template <typename Launch>
void crop(const CropWindow* windows, std::uint8_t* crops, int row_count, int size,
          int channel_count, Launch launch) {
  const unsigned block_count = row_count * ceil_div(size * size, kCropThreads);
  launch(crop_kernel, LaunchShape{block_count, kCropThreads, 0}, windows, crops, size,
         channel_count);
}

template <typename Launch>
void sample(const FrameLayout& frame, const SampleGrid& grid, float* out, Launch launch) {
  const unsigned block_count = ceil_div(grid.width * grid.height, kCropThreads);
  launch(sample_kernel, LaunchShape{block_count, kCropThreads, 0}, frame, grid, out);
}

}  // namespace edge_tracker
