// Reads and validates an object's __cuda_array_interface__.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>
#include <string>
#include <vector>

#include "launch.h"

namespace edge_tracker {

namespace py = pybind11;

using Shape = std::vector<std::int64_t>;

inline std::string format_shape(const Shape& shape) { return py::str(py::tuple(py::cast(shape))); }

struct DeviceArray {
  std::string name;
  Shape shape;
  std::int64_t element_count = 1;
  bool is_half, is_read_only;
  std::uintptr_t address;
  cudaStream_t producer = nullptr;  // a stream that may still be writing the array

  DeviceArray(const py::handle& object, const char* parameter_name) : name(parameter_name) {
    const py::object attribute = py::getattr(object, "__cuda_array_interface__", py::none());
    if (attribute.is_none()) throw_value_error("has no __cuda_array_interface__");
    const auto interface = attribute.cast<py::dict>();
    const auto get_optional = [&](const char* key) { return interface.attr("get")(key); };

    const auto type = interface["typestr"].cast<std::string>();
    is_half = type == "<f2";
    if (type != "<f4" && !is_half) throw_value_error("must be float32 or float16; got " + type);
    shape = interface["shape"].cast<Shape>();
    std::tie(address, is_read_only) = interface["data"].cast<std::pair<std::uintptr_t, bool>>();
    if (!get_optional("mask").is_none()) throw_value_error("must not be masked");
    if (const py::object stream = get_optional("stream"); !stream.is_none()) {
      producer = reinterpret_cast<cudaStream_t>(stream.cast<std::uintptr_t>());
    }

    const auto strides = get_optional("strides").cast<std::optional<Shape>>().value_or(Shape{});
    for (auto axis = shape.size(); axis-- > 0; element_count *= shape[axis]) {
      if (!strides.empty() && shape[axis] > 1 && strides.at(axis) != byte_count()) {
        throw_value_error("must be C-contiguous");
      }
    }
  }

  std::int64_t byte_count() const { return element_count * (is_half ? 2 : 4); }
  void* data() const { return reinterpret_cast<void*>(address); }

  bool overlaps(const DeviceArray& other) const {
    return address < other.address + other.byte_count() && other.address < address + byte_count();
  }

  // Make `stream` wait for the producer's stream, as the interface requires of a consumer.
  void wait_for_producer(cudaStream_t stream) const {
    if (!producer || producer == (stream ? stream : cudaStreamLegacy)) return;
    cudaEvent_t event;
    check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    cudaError_t status = cudaEventRecord(event, producer);
    if (status == cudaSuccess) status = cudaStreamWaitEvent(stream, event, 0);
    cudaEventDestroy(event);
    check_cuda(status);
  }

  [[noreturn]] void throw_value_error(const std::string& reason) const {
    throw py::value_error(name + " " + reason);
  }

  [[noreturn]] void throw_shape_error(const std::string& reason) const {
    throw_value_error(reason + "; got shape " + format_shape(shape));
  }
};

}  // namespace edge_tracker
