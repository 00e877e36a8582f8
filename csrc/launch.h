// Host functions that launch the kernels, so that only launch.cu needs nvcc.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <stdexcept>
#include <string>

#include "windows.h"

namespace edge_tracker {

struct CorrelationShape {
  std::int64_t plane_count;  // batch * channels
  int height, width;
  int kernel_height, kernel_width;
  int padding;

  int output_height() const { return height + 2 * padding - kernel_height + 1; }
  int output_width() const { return width + 2 * padding - kernel_width + 1; }
};

inline void check_cuda(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Clear the error, or the next launch would report it again.
  throw std::runtime_error(std::string(cudaGetErrorName(status)) + ": " +
                           cudaGetErrorString(status));
}

void launch_correlation(const void* search, const void* kernel, void* out, bool is_half,
                        const CorrelationShape& shape, cudaStream_t stream);

void launch_gate(const void* guided, const void* logits, const void* blend, void* out, bool is_half,
                 std::int64_t element_count, cudaStream_t stream);

void launch_crop(const CropWindow* windows, std::uint8_t* crops, int row_count, int size,
                 int channel_count, cudaStream_t stream);

void launch_sample(const FrameLayout& frame, const SampleGrid& grid, float* out,
                   cudaStream_t stream);

void launch_blend(const float* start, const float* end, float* out, int element_count, float weight,
                  cudaStream_t stream);

}  // namespace edge_tracker
