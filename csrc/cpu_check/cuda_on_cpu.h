// A minimal CUDA emulation for the kernels, with one CPU thread for each thread of a block.
#pragma once

#include <cuda_fp16.h>
#include <sanitizer/asan_interface.h>

#include <barrier>
#include <cmath>
#include <cstring>
#include <thread>
#include <vector>

#undef __shared__
#define __shared__
#undef __launch_bounds__
#define __launch_bounds__(threads)
#define __expf std::exp
#define __fdividef(a, b) ((a) / (b))
#define __syncthreads() block_barrier->arrive_and_wait()

inline thread_local uint3 threadIdx, blockIdx, blockDim;
inline std::barrier<>* block_barrier;

#include "../elements.cuh"

namespace edge_tracker {

Pack<float, 4> shared_memory[48 * 1024 / sizeof(Pack<float, 4>)];

struct CpuLauncher {
  template <typename Kernel, typename... Arguments>
  void operator()(Kernel kernel, LaunchShape shape, Arguments... arguments) const {
    char* shared = reinterpret_cast<char*>(shared_memory);
    ASAN_POISON_MEMORY_REGION(shared + shape.shared_bytes,
                              sizeof(shared_memory) - shape.shared_bytes);
    std::barrier barrier(shape.thread_count);
    block_barrier = &barrier;
    std::vector<std::jthread> threads;
    for (unsigned thread = 0; thread < shape.thread_count; ++thread) {
      threads.emplace_back([&, thread] {
        threadIdx.x = thread;
        blockDim.x = shape.thread_count;
        for (blockIdx.x = 0; blockIdx.x < shape.block_count; ++blockIdx.x) {
          // Shared memory starts undefined; NaNs expose any uninitialised read.
          if (thread == 0) std::memset(shared, 0xff, shape.shared_bytes);
          __syncthreads();
          kernel(arguments...);
          __syncthreads();
        }
      });
    }
    threads.clear();
    ASAN_UNPOISON_MEMORY_REGION(shared, sizeof(shared_memory));
  }
};

// Runs the threads one after another, for a kernel that has no barrier.
struct SerialLauncher {
  template <typename Kernel, typename... Arguments>
  void operator()(Kernel kernel, LaunchShape shape, Arguments... arguments) const {
    for (blockIdx.x = 0; blockIdx.x < shape.block_count; ++blockIdx.x) {
      for (threadIdx.x = 0; threadIdx.x < shape.thread_count; ++threadIdx.x) kernel(arguments...);
    }
  }
};

}  // namespace edge_tracker
