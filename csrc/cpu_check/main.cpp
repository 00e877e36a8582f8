// Runs one kernel on the CPU for tests/csrc. It reads raw arrays from stdin and writes to stdout.
//
//   cpu_check float32|float16 OFFSET correlate PLANES HEIGHT WIDTH KH KW PADDING
//   cpu_check float32|float16 OFFSET gate COUNT IN_PLACE
//
// Each array starts OFFSET elements after an aligned address.
#include "cuda_on_cpu.h"

#include <iostream>
#include <string>

#include "../correlation.cuh"
#include "../gate.cuh"

using namespace edge_tracker;

template <typename T>
void run_kernel(int alignment_offset, const std::string& name, const std::vector<int>& values) {
  std::vector<std::vector<T>> arrays;
  const auto allocate = [&](int count) {
    return arrays.emplace_back(count + alignment_offset, T(NAN)).data() + alignment_offset;
  };
  const auto read = [&](int count) {
    T* array = allocate(count);
    std::cin.read(reinterpret_cast<char*>(array), count * sizeof(T));
    return array;
  };
  T* out;
  int count = values[0];
  if (name == "gate") {
    T *guided = read(count), *logits = read(count), *blend = read(count);
    out = values[1] ? guided : allocate(count);
    gate(guided, logits, blend, out, count, CpuLauncher{});
  } else {
    const CorrelationShape shape{values[0], values[1], values[2], values[3], values[4], values[5]};
    const T* search = read(count * shape.height * shape.width);
    const T* taps = read(count * shape.kernel_height * shape.kernel_width);
    count *= shape.output_height() * shape.output_width();
    out = allocate(count);
    correlate(search, taps, out, shape, CpuLauncher{});
  }
  std::cout.write(reinterpret_cast<const char*>(out), count * sizeof(T));
}

int main(int argc, char** argv) {
  std::vector<int> values;
  for (int i = 4; i < argc; ++i) values.push_back(std::stoi(argv[i]));
  const auto run = std::string(argv[1]) == "float16" ? run_kernel<__half> : run_kernel<float>;
  run(std::stoi(argv[2]), argv[3], values);
}
