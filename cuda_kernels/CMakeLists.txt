cmake_minimum_required(VERSION 3.18)
project(gpusr LANGUAGES CXX)

option(GPUSR_WERROR "Treat compiler warnings as errors" OFF)
if(MSVC)
  message(FATAL_ERROR "gpusr needs GCC or Clang. On Windows, use WSL.")
endif()
find_package(Python REQUIRED COMPONENTS Interpreter)

add_custom_command(
  OUTPUT generated.h
  COMMAND Python::Interpreter -B ${PROJECT_SOURCE_DIR}/write_header.py generated.h
  DEPENDS ../gpusr/backends/header.py ../gpusr/backends/signatures.py
          ../gpusr/expression/operators.py)
add_custom_target(header DEPENDS generated.h)

# One library for each instruction set and dtype: linked together, an inline function compiled
# for AVX-512 could be the copy that the baseline calls.
function(add_kernels simd precisions)
  foreach(bits ${precisions})
    set(name ${simd}_float${bits})
    add_library(${name} MODULE cpu/kernels.cpp)
    add_dependencies(${name} header)
    set_target_properties(${name} PROPERTIES PREFIX "" SUFFIX ".so" CXX_VISIBILITY_PRESET hidden)
    target_compile_features(${name} PRIVATE cxx_std_17)
    target_compile_definitions(${name} PRIVATE GPUSR_BITS=${bits})
    target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
    # Aligned loops keep the interpreter's dispatch within one cache line, which saves up to 10%.
    target_compile_options(${name} PRIVATE $<IF:$<CONFIG:Debug>,-DGPUSR_FN=inline,-O2>
      -falign-loops=64 -ffp-contract=off -fno-math-errno -fno-strict-aliasing -Wall -Wextra -Wno-psabi
      $<$<BOOL:${GPUSR_WERROR}>:-Werror> ${ARGN})
    install(TARGETS ${name} DESTINATION gpusr_kernels)
  endforeach()
endfunction()

add_kernels(baseline "32;64")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_kernels(avx2 "32;64" -mavx2 -mfma)
  add_kernels(avx512 "32;64" -mavx512f -mavx512dq -mfma)
  # Tiles of 64 rows, for fitting constants on so few.
  add_kernels(avx512_narrow 32 -mavx512f -mavx512dq -mfma -DGPUSR_TILE_REGISTERS=4)
endif()

install(DIRECTORY core gpu DESTINATION gpusr_kernels)
install(FILES __init__.py evolve.cu extend.cu fit.cu integrate.cu intervals.cu islands.cu
  predict.cu score.cu select.cu DESTINATION gpusr_kernels)
