// libcuda.so.1, through which TensorFlow does nearly everything. Work is done at once, whatever its stream.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device.h"
#include "kernels.h"
#include "skip.h"

// The only context that a process has. Its address is its handle.
static char primary_context;
static _Thread_local void *current_context;

int skipped_status(void) {
  return card_status();
}

// The device

int cuInit(void) {
  return card_presence();
}

int cuDriverGetVersion(int *version) {
  *version = card_cuda_version();
  return SUCCESS;
}

int cuGetErrorName(cuda_status status, const char **name) {
  *name = error_words(status)->driver_name;
  return *name ? SUCCESS : INVALID_VALUE;
}

int cuGetErrorString(cuda_status status, const char **text) {
  *text = error_words(status)->text;
  return SUCCESS;
}

int cuDeviceGetCount(int *count) {
  *count = card_presence() == SUCCESS;
  return card_presence();
}

int cuDeviceGet(int *device) {
  *device = 0;
  return card_presence();
}

int cuDeviceGetName(char *name, int size) {
  snprintf(name, size, CARD_NAME);
  return card_presence();
}

int cuDeviceGetPCIBusId(char *id, int size) {
  snprintf(id, size, CARD_BUS_ID);
  return card_presence();
}

int cuDeviceGetAttribute(int *value, unsigned attribute) {
  *value = device_attribute(attribute);
  return card_presence();
}

int cuDeviceTotalMem_v2(size_t *bytes) {
  *bytes = card_total_bytes();
  return card_presence();
}

// NVIDIA's own libraries reach the driver through undocumented tables, which the stand-in does not have.
int cuGetExportTable(const void **table) {
  *table = NULL;
  return NOT_SUPPORTED;
}

// Contexts

int cuDevicePrimaryCtxGetState(int device UNUSED, unsigned *flags, int *active) {
  *flags = *active = 0;
  return card_presence();
}

int cuDevicePrimaryCtxRetain(void **context) {
  *context = &primary_context;
  return card_open_context();
}

int cuCtxSetCurrent(void *context) {
  current_context = context;
  return card_presence();
}

int cuCtxGetCurrent(void **context) {
  *context = current_context;
  return card_presence();
}

int cuCtxGetDevice(int *device) {
  return cuDeviceGet(device);
}

// Memory

int cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) {
  *free_bytes = card_free_bytes();
  *total_bytes = card_total_bytes();
  return card_status();
}

int cuMemAlloc_v2(void **memory, size_t bytes) {
  return card_allocate(memory, bytes);
}

int cuMemFree_v2(void *memory) {
  return card_free(memory);
}

int cuMemGetAddressRange_v2(void **start, size_t *bytes, const void *address) {
  return card_status() ?: card_find_allocation(address, start, bytes) ? SUCCESS : NOT_FOUND;
}

int cuPointerGetAttribute(void *value, int attribute, const void *address) {
  enum { CONTEXT = 1, MEMORY_TYPE = 2, IS_MANAGED = 8 };
  enum { DEVICE_MEMORY = 2 };
  void *start;
  size_t bytes;
  if (!card_find_allocation(address, &start, &bytes)) return INVALID_VALUE;
  if (attribute == CONTEXT) *(void **)value = &primary_context;
  else if (attribute == MEMORY_TYPE) *(unsigned *)value = DEVICE_MEMORY;
  else if (attribute == IS_MANAGED) *(unsigned *)value = false;
  else return NOT_SUPPORTED;
  return card_status();
}

int cuMemHostAlloc(void **memory, size_t bytes) {
  return card_status() ?: posix_memalign(memory, 4096, bytes) == 0 ? SUCCESS : OUT_OF_MEMORY;
}

int cuMemFreeHost(void *memory) {
  free(memory);
  return card_status();
}

// On a full card TensorFlow's autotuner writes to an allocation that failed, and counts on an error.
static cuda_status check_write(const void *target, size_t count) {
  return card_status() ?: target || count == 0 ? SUCCESS : INVALID_VALUE;
}

static int copy(void *target, const void *source, size_t bytes) {
  cuda_status status = check_write(target, bytes);
  if (status == SUCCESS) memmove(target, source, bytes);
  return status;
}

static int fill_bytes(void *target, unsigned char value, size_t count) {
  cuda_status status = check_write(target, count);
  if (status == SUCCESS) memset(target, value, count);
  return status;
}

static int fill_words(uint32_t *target, uint32_t value, size_t count) {
  cuda_status status = check_write(target, count);
  while (status == SUCCESS && count > 0) target[--count] = value;
  return status;
}

SAME_AS(copy, cuMemcpyHtoD_v2, cuMemcpyDtoH_v2, cuMemcpyDtoD_v2);
SAME_AS(copy, cuMemcpyHtoDAsync_v2, cuMemcpyDtoHAsync_v2, cuMemcpyDtoDAsync_v2, cuMemcpyAsync);
SAME_AS(fill_bytes, cuMemsetD8_v2, cuMemsetD8Async);
SAME_AS(fill_words, cuMemsetD32_v2, cuMemsetD32Async);

// Streams and events

int cuStreamCreate(void **stream) {
  *stream = card_new_handle();
  card_count("streams");
  return card_status();
}
SAME_AS(cuStreamCreate, cuStreamCreateWithPriority);

int cuCtxGetStreamPriorityRange(int *least, int *greatest) {
  *least = *greatest = 0;
  return card_status();
}

int cuStreamIsCapturing(void *stream UNUSED, int *capturing) {
  *capturing = false;
  return card_status();
}

int cuLaunchHostFunc(void *stream UNUSED, void (*function)(void *), void *argument) {
  cuda_status status = card_status();
  if (status == SUCCESS) function(argument);
  return status;
}

int cuEventCreate(void **event) {
  *event = card_new_handle();
  return card_status();
}

int cuEventElapsedTime(float *ms) {
  *ms = ELAPSED_MS;
  return card_status();
}
SAME_AS(cuEventElapsedTime, cuEventElapsedTime_v2);

// Kernels

int cuModuleLoadData(void **module) {
  *module = card_new_handle();
  card_count("modules");
  return card_status();
}
SAME_AS(cuModuleLoadData, cuModuleLoadDataEx, cuModuleLoadFatBinary);

int cuModuleGetFunction(struct kernel **kernel, void *module UNUSED, const char *name) {
  *kernel = kernel_new(name);
  return card_status();
}

// XLA copies a module's constants into its globals. Only the module knows their sizes, so each gets ample
// room.
int cuModuleGetGlobal_v2(void **memory, size_t *bytes) {
  *bytes = 256 * MIB;
  return cuMemHostAlloc(memory, *bytes);
}

int cuFuncGetAttribute(int *value) {
  *value = 0;
  return card_status();
}

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks) {
  *blocks = 1;
  return card_status();
}
SAME_AS(cuOccupancyMaxActiveBlocksPerMultiprocessor, cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags);

int cuLaunchKernel(struct kernel *kernel, unsigned grid_x UNUSED, unsigned grid_y UNUSED,
                   unsigned grid_z UNUSED, unsigned block_x UNUSED, unsigned block_y UNUSED,
                   unsigned block_z UNUSED, unsigned shared_bytes UNUSED, void *stream UNUSED,
                   void **arguments) {
  return kernel_launch(kernel, arguments);
}
