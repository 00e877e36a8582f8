# The CUDA extension. setup.py runs this file and passes its settings.
cmake_minimum_required(VERSION 3.24)

# Turing, A100, Ampere, Orin, Ada, Hopper, Thor (101 before CUDA 13) and Blackwell, if this nvcc
# supports them. `native` would fail on a machine with no GPU. CUDAARCHS overrides the list.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  find_program(NVCC NAMES ${CMAKE_CUDA_COMPILER} nvcc PATHS /usr/local/cuda/bin REQUIRED)
  execute_process(COMMAND ${NVCC} --list-gpu-arch OUTPUT_VARIABLE archs COMMAND_ERROR_IS_FATAL ANY)
  # Include PTX for the oldest, which the driver compiles for any GPU that is not listed.
  set(CMAKE_CUDA_ARCHITECTURES 75-virtual)
  foreach(architecture 75 80 86 87 89 90 101 110 120)
    if(archs MATCHES "compute_${architecture}(\n|$)")
      list(APPEND CMAKE_CUDA_ARCHITECTURES ${architecture}-real)
    endif()
  endforeach()
endif()

project(edge_tracker LANGUAGES CXX CUDA)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

pybind11_add_module(_kernels NO_EXTRAS csrc/module.cpp csrc/launch.cu)
target_include_directories(_kernels SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_options(_kernels PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra>)
# With the static runtime the module can be imported without a driver.
set_target_properties(_kernels PROPERTIES
  CXX_STANDARD 17 CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static)
