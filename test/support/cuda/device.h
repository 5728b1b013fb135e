// What the driver and the runtime both tell of the device and of their errors.
#pragma once
#include "card.h"

// The numbers of CUdevice_attribute, which cudaDeviceAttr shares.
enum device_attribute {
  MAX_THREADS_PER_BLOCK = 1,
  MAX_BLOCK_X = 2,
  MAX_BLOCK_Y = 3,
  MAX_BLOCK_Z = 4,
  MAX_GRID_X = 5,
  MAX_GRID_Y = 6,
  MAX_GRID_Z = 7,
  SHARED_BYTES_PER_BLOCK = 8,
  CONSTANT_BYTES = 9,
  WARP_SIZE = 10,
  REGISTERS_PER_BLOCK = 12,
  CLOCK_KHZ = 13,
  MULTIPROCESSORS = 16,
  MEMORY_CLOCK_KHZ = 36,
  MEMORY_BUS_BITS = 37,
  L2_BYTES = 38,
  THREADS_PER_MULTIPROCESSOR = 39,
  UNIFIED_ADDRESSING = 41,
  CAPABILITY_MAJOR = 75,
  CAPABILITY_MINOR = 76,
  SHARED_BYTES_PER_MULTIPROCESSOR = 81,
  REGISTERS_PER_MULTIPROCESSOR = 82,
  SHARED_BYTES_PER_BLOCK_OPT_IN = 97,
  BLOCKS_PER_MULTIPROCESSOR = 106,
};

// A T4's figures. Any other attribute is 0, which for a feature means that the card lacks it.
static const int DEVICE[] = {
    [MAX_THREADS_PER_BLOCK] = 1024,
    [MAX_BLOCK_X] = 1024,
    [MAX_BLOCK_Y] = 1024,
    [MAX_BLOCK_Z] = 64,
    [MAX_GRID_X] = 2147483647,
    [MAX_GRID_Y] = 65535,
    [MAX_GRID_Z] = 65535,
    [SHARED_BYTES_PER_BLOCK] = 49152,
    [CONSTANT_BYTES] = 65536,
    [WARP_SIZE] = 32,
    [REGISTERS_PER_BLOCK] = 65536,
    [CLOCK_KHZ] = 1590000,
    [MULTIPROCESSORS] = 40,
    [MEMORY_CLOCK_KHZ] = 5001000,
    [MEMORY_BUS_BITS] = 256,
    [L2_BYTES] = 4194304,
    [THREADS_PER_MULTIPROCESSOR] = 1024,
    [UNIFIED_ADDRESSING] = 1,
    [CAPABILITY_MAJOR] = CARD_MAJOR,
    [CAPABILITY_MINOR] = CARD_MINOR,
    [SHARED_BYTES_PER_MULTIPROCESSOR] = 65536,
    [REGISTERS_PER_MULTIPROCESSOR] = 65536,
    [SHARED_BYTES_PER_BLOCK_OPT_IN] = 65536,
    [BLOCKS_PER_MULTIPROCESSOR] = 16,
};

static inline int device_attribute(unsigned attribute) {
  return attribute < COUNT(DEVICE) ? DEVICE[attribute] : 0;
}

// Autotuners divide by the time between two events, so it is not 0.
#define ELAPSED_MS 0.01f

struct error_words {
  cuda_status status;
  const char *driver_name, *runtime_name, *text;
};

// NVIDIA's own words, since the server tells faults apart by them.
static inline const struct error_words *error_words(cuda_status status) {
  static const struct error_words WORDS[] = {
      {SUCCESS, "CUDA_SUCCESS", "cudaSuccess", "no error"},
      {INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE", "cudaErrorInvalidValue", "invalid argument"},
      {OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY", "cudaErrorMemoryAllocation", "out of memory"},
      {INSUFFICIENT_DRIVER, NULL, "cudaErrorInsufficientDriver",
       "CUDA driver version is insufficient for CUDA runtime version"},
      {NO_DEVICE, "CUDA_ERROR_NO_DEVICE", "cudaErrorNoDevice", "no CUDA-capable device is detected"},
      {NOT_FOUND, "CUDA_ERROR_NOT_FOUND", "cudaErrorSymbolNotFound", "named symbol not found"},
      {ILLEGAL_ADDRESS, "CUDA_ERROR_ILLEGAL_ADDRESS", "cudaErrorIllegalAddress",
       "an illegal memory access was encountered"},
      {NOT_SUPPORTED, "CUDA_ERROR_NOT_SUPPORTED", "cudaErrorNotSupported", "operation not supported"},
      {UNKNOWN, "CUDA_ERROR_UNKNOWN", "cudaErrorUnknown", "unknown error"},
  };
  const struct error_words *words = WORDS;
  while (words->status != status && words->status != UNKNOWN) words++;
  return words;
}
