// Runs a kernel that has no shared memory on the CPU, for tests/csrc.
//
//   frames crop ROWS SIZE CHANNELS    stdin: the windows, then the frames' memory
//   frames sample LEFT TOP STEP_X STEP_Y WIDTH HEIGHT    stdin: the frame record, then its memory
//   frames blend COUNT PERCENT    stdin: the two arrays
//
// The addresses in a record are offsets into that memory. The kernel's output goes to stdout.
#include "cuda_on_cpu.h"

#include <iostream>
#include <string>

#include "../blend.cuh"
#include "../crop.cuh"

using namespace edge_tracker;

// Each array is its own allocation, so that the sanitizer detects an access past either end.
template <typename T>
std::vector<T> read_array(std::size_t count) {
  std::vector<T> array(count);
  std::cin.read(reinterpret_cast<char*>(array.data()), count * sizeof(T));
  return array;
}

template <typename T>
void write_array(const std::vector<T>& array) {
  std::cout.write(reinterpret_cast<const char*>(array.data()), array.size() * sizeof(T));
}

// The memory follows its size.
std::vector<char> read_memory() { return read_array<char>(read_array<std::uint64_t>(1)[0]); }

void relocate(FrameLayout& frame, const std::vector<char>& memory) {
  for (auto& address : frame.channels) address += reinterpret_cast<std::uint64_t>(memory.data());
}

int main(int argc, char** argv) {
  const std::string name = argv[1];
  std::vector<int> values;
  for (int i = 2; i < argc; ++i) values.push_back(std::stoi(argv[i]));
  if (name == "crop") {
    auto windows = read_array<CropWindow>(values[0]);
    const auto memory = read_memory();
    const int crop_size = values[1] * values[1] * values[2];
    std::vector<std::uint8_t> crops(values[0] * crop_size), copies(crops.size());
    for (int row = 0; row < values[0]; ++row) {
      relocate(windows[row].colour.frame, memory), relocate(windows[row].thermal.frame, memory);
      windows[row].copy_address = reinterpret_cast<std::uint64_t>(&copies[row * crop_size]);
    }
    crop(windows.data(), crops.data(), values[0], values[1], values[2], SerialLauncher{});
    write_array(crops), write_array(copies);
  } else if (name == "sample") {
    auto frame = read_array<FrameLayout>(1)[0];
    const auto memory = read_memory();
    relocate(frame, memory);
    const SampleGrid grid{values[0], values[1], values[2], values[3], values[4], values[5]};
    std::vector<float> out(grid.width * grid.height * (frame.layout == Layout::kGrey ? 1 : 3));
    sample(frame, grid, out.data(), SerialLauncher{});
    write_array(out);
  } else {
    const auto start = read_array<float>(values[0]), end = read_array<float>(values[0]);
    std::vector<float> out(values[0]);
    blend(start.data(), end.data(), out.data(), values[0], values[1] / 100.0f, SerialLauncher{});
    write_array(out);
  }
}
