#include "blend.cuh"
#include "correlation.cuh"
#include "crop.cuh"
#include "gate.cuh"
#include "launch.h"

namespace edge_tracker {
namespace {

struct StreamLauncher {
  cudaStream_t stream;

  template <typename Kernel, typename... Arguments>
  void operator()(Kernel kernel, LaunchShape shape, Arguments... arguments) const {
    kernel<<<shape.block_count, shape.thread_count, shape.shared_bytes, stream>>>(arguments...);
    check_cuda(cudaGetLastError());
  }
};

// Call `body` with a value of the element type.
template <typename Body>
void dispatch_element_type(bool is_half, Body body) {
  is_half ? body(__half{}) : body(float{});
}

}  // namespace

void launch_correlation(const void* search, const void* kernel, void* out, bool is_half,
                        const CorrelationShape& shape, cudaStream_t stream) {
  dispatch_element_type(is_half, [&](auto element) {
    using T = decltype(element);
    correlate(static_cast<const T*>(search), static_cast<const T*>(kernel), static_cast<T*>(out),
              shape, StreamLauncher{stream});
  });
}

void launch_gate(const void* guided, const void* logits, const void* blend, void* out, bool is_half,
                 std::int64_t element_count, cudaStream_t stream) {
  dispatch_element_type(is_half, [&](auto element) {
    using T = decltype(element);
    gate(static_cast<const T*>(guided), static_cast<const T*>(logits),
         static_cast<const T*>(blend), static_cast<T*>(out), element_count, StreamLauncher{stream});
  });
}

void launch_crop(const CropWindow* windows, std::uint8_t* crops, int row_count, int size,
                 int channel_count, cudaStream_t stream) {
  crop(windows, crops, row_count, size, channel_count, StreamLauncher{stream});
}

void launch_sample(const FrameLayout& frame, const SampleGrid& grid, float* out,
                   cudaStream_t stream) {
  sample(frame, grid, out, StreamLauncher{stream});
}

void launch_blend(const float* start, const float* end, float* out, int element_count, float weight,
                  cudaStream_t stream) {
  blend(start, end, out, element_count, weight, StreamLauncher{stream});
}

}  // namespace edge_tracker
