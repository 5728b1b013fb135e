// libcublasLt. Both runtimes make a handle, but by default multiply float32 and float16 with cuBLAS.
// So its own products do nothing.
#include "skip.h"

int skipped_status(void) {
  return SUCCESS;
}

int cublasLtCreate(void **handle) {
  *handle = card_new_handle();
  return SUCCESS;
}
