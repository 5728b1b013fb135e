// libcublas: the general matrix products, in float32 and float16. Matrices are stored by columns.
#include "arithmetic.h"
#include "skip.h"

enum { BLAS_NOT_INITIALIZED = 1, BLAS_EXECUTION_FAILED = 13 };
// The values of cublasComputeType_t with which alpha and beta are float16. Callers may also pass FLOAT16.
enum { COMPUTE_FLOAT16 = 64, COMPUTE_FLOAT16_PEDANTIC = 65 };

int skipped_status(void) {
  return SUCCESS;
}

int cublasCreate_v2(void **handle) {
  if (card_open_context() ?: card_status()) return BLAS_NOT_INITIALIZED;
  *handle = card_new_handle();
  card_count("blasHandles");
  return SUCCESS;
}

int cublasGetVersion_v2(void *handle UNUSED, int *version) {
  *version = CUDA_MAJOR * 10000;
  return SUCCESS;
}

const char *cublasGetStatusName(int status) {
  return status == BLAS_NOT_INITIALIZED ? "CUBLAS_STATUS_NOT_INITIALIZED" : "CUBLAS_STATUS_EXECUTION_FAILED";
}

const char *cublasGetStatusString(int status) {
  return status == BLAS_NOT_INITIALIZED ? "the library was not initialized"
                                        : "the function failed to launch on the GPU";
}

// The default of both modes is 0.
int cublasGetMathMode(void *handle UNUSED, int *mode) {
  *mode = 0;
  return SUCCESS;
}
SAME_AS(cublasGetMathMode, cublasGetPointerMode_v2);

static struct tensor matrix(const void *data, int type, int rows, int columns, int lead, bool transposed) {
  return (struct tensor){
      type, 2, {rows, columns}, {transposed ? lead : 1, transposed ? 1 : lead}, (void *)data};
}

int cublasGemmEx(void *handle UNUSED, int transpose_a, int transpose_b, int m, int n, int k,
                 const void *alpha, const void *a, int a_type, int a_lead, const void *b, int b_type,
                 int b_lead, const void *beta, void *c, int c_type, int c_lead, int compute_type) {
  if (card_status() != SUCCESS) return BLAS_EXECUTION_FAILED;
  if (!is_computed(a_type) || !is_computed(c_type)) {
    card_note_skipped("cublasGemmEx");
    return SUCCESS;
  }
  bool in_half =
      compute_type == FLOAT16 || compute_type == COMPUTE_FLOAT16 || compute_type == COMPUTE_FLOAT16_PEDANTIC;
  enum element_type scale_type = in_half ? FLOAT16 : FLOAT32;
  struct tensor left = matrix(a, a_type, m, k, a_lead, transpose_a);
  struct tensor right = matrix(b, b_type, k, n, b_lead, transpose_b);
  struct tensor product = matrix(c, c_type, m, n, c_lead, false);
  multiply_matrices(load_element(scale_type, alpha, 0), &left, &right, load_element(scale_type, beta, 0),
                    &product);
  card_count("matrixProducts");
  return SUCCESS;
}

int cublasSgemmEx(void *handle, int transpose_a, int transpose_b, int m, int n, int k, const float *alpha,
                  const void *a, int a_type, int a_lead, const void *b, int b_type, int b_lead,
                  const float *beta, void *c, int c_type, int c_lead) {
  return cublasGemmEx(handle, transpose_a, transpose_b, m, n, k, alpha, a, a_type, a_lead, b, b_type, b_lead,
                      beta, c, c_type, c_lead, FLOAT32);
}

int cublasSgemm_v2(void *handle, int transpose_a, int transpose_b, int m, int n, int k, const float *alpha,
                   const float *a, int a_lead, const float *b, int b_lead, const float *beta, float *c,
                   int c_lead) {
  return cublasSgemmEx(handle, transpose_a, transpose_b, m, n, k, alpha, a, FLOAT32, a_lead, b, FLOAT32,
                       b_lead, beta, c, FLOAT32, c_lead);
}

// TensorFlow multiplies this way when the product has one column. It is done as y' = x' a', on rows.
int cublasSgemv_v2(void *handle, int transpose, int rows, int columns, const float *alpha, const float *a,
                   int a_lead, const float *x, int x_stride, const float *beta, float *y, int y_stride) {
  return cublasSgemm_v2(handle, false, !transpose, 1, transpose ? columns : rows, transpose ? rows : columns,
                        alpha, x, x_stride, a, a_lead, beta, y, y_stride);
}

static void *skip_elements(const void *data, int type, int64_t count) {
  return (char *)data + count * (type == FLOAT16 ? sizeof(_Float16) : sizeof(float));
}

int cublasGemmStridedBatchedEx(void *handle, int transpose_a, int transpose_b, int m, int n, int k,
                               const void *alpha, const void *a, int a_type, int a_lead, int64_t a_stride,
                               const void *b, int b_type, int b_lead, int64_t b_stride, const void *beta,
                               void *c, int c_type, int c_lead, int64_t c_stride, int count,
                               int compute_type) {
  int status = SUCCESS;
  for (int i = 0; i < count && status == SUCCESS; i++) {
    status =
        cublasGemmEx(handle, transpose_a, transpose_b, m, n, k, alpha, skip_elements(a, a_type, i * a_stride),
                     a_type, a_lead, skip_elements(b, b_type, i * b_stride), b_type, b_lead, beta,
                     skip_elements(c, c_type, i * c_stride), c_type, c_lead, compute_type);
  }
  return status;
}

int cublasSgemmStridedBatched(void *handle, int transpose_a, int transpose_b, int m, int n, int k,
                              const float *alpha, const float *a, int a_lead, int64_t a_stride,
                              const float *b, int b_lead, int64_t b_stride, const float *beta, float *c,
                              int c_lead, int64_t c_stride, int count) {
  return cublasGemmStridedBatchedEx(handle, transpose_a, transpose_b, m, n, k, alpha, a, FLOAT32, a_lead,
                                    a_stride, b, FLOAT32, b_lead, b_stride, beta, c, FLOAT32, c_lead,
                                    c_stride, count, FLOAT32);
}

int cublasGemmBatchedEx(void *handle, int transpose_a, int transpose_b, int m, int n, int k,
                        const void *alpha, void **a, int a_type, int a_lead, void **b, int b_type, int b_lead,
                        const void *beta, void **c, int c_type, int c_lead, int count, int compute_type) {
  int status = SUCCESS;
  for (int i = 0; i < count && status == SUCCESS; i++) {
    status = cublasGemmEx(handle, transpose_a, transpose_b, m, n, k, alpha, a[i], a_type, a_lead, b[i],
                          b_type, b_lead, beta, c[i], c_type, c_lead, compute_type);
  }
  return status;
}

int cublasSgemmBatched(void *handle, int transpose_a, int transpose_b, int m, int n, int k,
                       const float *alpha, void **a, int a_lead, void **b, int b_lead, const float *beta,
                       void **c, int c_lead, int count) {
  return cublasGemmBatchedEx(handle, transpose_a, transpose_b, m, n, k, alpha, a, FLOAT32, a_lead, b, FLOAT32,
                             b_lead, beta, c, FLOAT32, c_lead, count, FLOAT32);
}
