// Convolutions and matrix products by their definitions. Sums are kept in float32, as on a card.
#pragma once
#include <stdbool.h>
#include <stdint.h>

// Images, channels and up to three spatial axes.
#define MAX_SPATIAL 3
#define MAX_RANK 8

// cuBLAS and cuDNN number these alike.
enum element_type { FLOAT32 = 0, FLOAT16 = 2 };

// Strides count elements, and so give any layout.
struct tensor {
  enum element_type type;
  int rank;
  int64_t sizes[MAX_RANK], strides[MAX_RANK];
  void *data;
};

struct convolution {
  int64_t padding[MAX_SPATIAL], strides[MAX_SPATIAL], dilations[MAX_SPATIAL];
  // A true convolution mirrors its filter. Neural networks use cross-correlation, which does not.
  bool mirrored;
};

bool is_computed(enum element_type type);
float load_element(enum element_type type, const void *data, int64_t offset);
void store_element(enum element_type type, void *data, int64_t offset, float value);
int64_t element_count(const struct tensor *tensor);

// c = alpha * a b + beta * c
void multiply_matrices(float alpha, const struct tensor *a, const struct tensor *b, float beta,
                       const struct tensor *c);

// y = alpha * (x convolved with w) + beta * y. Axes are in the order NCHW, and OIHW for w, whatever the
// layout.
void convolve(const struct convolution *convolution, float alpha, const struct tensor *x,
              const struct tensor *w, float beta, const struct tensor *y);

// y = operation(alpha * a, beta * b), where a and b repeat along their axes of size 1.
void combine(float (*operation)(float, float), float alpha, const struct tensor *a, float beta,
             const struct tensor *b, const struct tensor *y);
