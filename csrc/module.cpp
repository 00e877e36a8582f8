// The Python module edge_tracker._kernels. edge_tracker/kernels.py documents it.
#include <algorithm>
#include <array>
#include <cstring>
#include <initializer_list>

#include "device_array.h"

namespace edge_tracker {
namespace {

// Far more than shared memory holds, and small enough that the plan's products fit an int.
constexpr int kMaxDimension = 4096;

cudaStream_t to_stream(std::uintptr_t handle) { return reinterpret_cast<cudaStream_t>(handle); }

void validate_and_wait(std::initializer_list<const DeviceArray*> inputs, const DeviceArray& out,
                       cudaStream_t stream) {
  if (out.is_read_only) out.throw_value_error("is read-only");
  for (const DeviceArray* input : inputs) {
    if (input->is_half != out.is_half) input->throw_value_error("must have the same type as out");
  }
  for (const DeviceArray* input : inputs) input->wait_for_producer(stream);
  out.wait_for_producer(stream);
}

void correlate(py::handle search_object, py::handle kernel_object, py::handle out_object,
               int padding, std::uintptr_t stream) {
  const DeviceArray search(search_object, "search"), kernel(kernel_object, "kernel"),
      out(out_object, "out");
  const std::string limit = std::to_string(kMaxDimension);
  if (padding < 0 || padding > kMaxDimension) {
    throw py::value_error("padding must be 0 to " + limit + "; got " + std::to_string(padding));
  }
  for (const DeviceArray* input : {&search, &kernel}) {
    if (input->shape.size() != 4) input->throw_shape_error("must have four axes");
    const auto [min, max] = std::minmax(input->shape[2], input->shape[3]);
    if (min < 1 || max > kMaxDimension) input->throw_shape_error("H and W must be 1 to " + limit);
    if (input->overlaps(out)) input->throw_value_error("must not share memory with out");
  }
  const std::int64_t batch_size = search.shape[0], channel_count = search.shape[1];
  if (kernel.shape[0] != batch_size || kernel.shape[1] != channel_count) {
    kernel.throw_shape_error("must have the batch and channels of search");
  }
  const CorrelationShape shape{batch_size * channel_count, int(search.shape[2]),
      int(search.shape[3]), int(kernel.shape[2]), int(kernel.shape[3]), padding};
  const Shape expected{batch_size, channel_count, shape.output_height(), shape.output_width()};
  if (expected[2] < 1 || expected[3] < 1) {
    kernel.throw_shape_error("is larger than the padded search");
  }
  if (out.shape != expected) out.throw_shape_error("must have the shape " + format_shape(expected));
  validate_and_wait({&search, &kernel}, out, to_stream(stream));
  launch_correlation(search.data(), kernel.data(), out.data(), out.is_half, shape,
                     to_stream(stream));
}

void gate(py::handle guided_object, py::handle logits_object, py::handle blend_object,
          py::handle out_object, std::uintptr_t stream) {
  const DeviceArray guided(guided_object, "guided"), logits(logits_object, "logits"),
      blend(blend_object, "blend"), out(out_object, "out");
  for (const DeviceArray* input : {&guided, &logits, &blend}) {
    if (input->shape != out.shape) input->throw_shape_error("must have the shape of out");
    if (input->overlaps(out) && input->address != out.address) {
      input->throw_value_error("must be out itself or share no memory with it");
    }
  }
  validate_and_wait({&guided, &logits, &blend}, out, to_stream(stream));
  launch_gate(guided.data(), logits.data(), blend.data(), out.data(), out.is_half,
              out.element_count, to_stream(stream));
}

template <typename T>
T* to_pointer(std::uintptr_t address) {
  return reinterpret_cast<T*>(address);
}

void crop(std::uintptr_t windows, std::uintptr_t out, int row_count, int size, int channel_count,
          std::uintptr_t stream) {
  launch_crop(to_pointer<CropWindow>(windows), to_pointer<std::uint8_t>(out), row_count, size,
              channel_count, to_stream(stream));
}

void sample(const std::string& record, const std::array<int, 6>& grid, std::uintptr_t out,
            std::uintptr_t stream) {
  FrameLayout frame;
  if (record.size() != sizeof(frame)) throw py::value_error("frame must be a frame record");
  std::memcpy(&frame, record.data(), sizeof(frame));
  launch_sample(frame, {grid[0], grid[1], grid[2], grid[3], grid[4], grid[5]},
                to_pointer<float>(out), to_stream(stream));
}

void blend(std::uintptr_t start, std::uintptr_t end, std::uintptr_t out, int element_count,
           float weight, std::uintptr_t stream) {
  launch_blend(to_pointer<float>(start), to_pointer<float>(end), to_pointer<float>(out),
               element_count, weight, to_stream(stream));
}

}  // namespace
}  // namespace edge_tracker

PYBIND11_MODULE(_kernels, module) {
  using namespace edge_tracker;
  module.def("correlate", &correlate);
  module.def("gate", &gate);
  module.def("crop", &crop);
  module.def("sample", &sample);
  module.def("blend", &blend);
}
