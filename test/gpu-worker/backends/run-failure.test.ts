import { expect, test } from '@jest/globals';
import { runFailure } from '../../../gpu-worker/backends/run-failure.ts';

const CUDA_SOURCE = '/onnxruntime_src/onnxruntime/core/providers/cuda/nn/conv.cc:348';

test.each([
  ['Failed to allocate memory for requested buffer of size 8589934592', 'busy'],
  ['OOM when allocating tensor with shape[256,64,512,512]', 'busy'],
  ['Available memory of 1048576 is smaller than requested bytes of 4194304', 'busy'],
  ['CUDA failure 2: out of memory', 'busy'],
  ['CUBLAS failure 3: CUBLAS_STATUS_ALLOC_FAILED', 'busy'],
  ['No algorithm worked!  Error messages: RESOURCE_EXHAUSTED: Allocating 4 bytes exceeds the limit', 'busy'],
  ['CUDA failure 700: an illegal memory access was encountered', 'device'],
  [`${'void f(const char*) '.repeat(60)} CUBLAS failure 1: the library was not initialized`, 'device'],
  ['OP not supported by CUDNN Frontend: CUDNN_FE failure 6: GRAPH_EXECUTION_PLAN_CREATION_FAILED', 'device'],
  ['cuDNN is not available', 'device'],
  ['Invalid TF_Status: 3 Message: No DNN in stream executor.', 'device'],
  ['Invalid TF_Status: 5 Message: No algorithm worked!', 'device'],
  ['Error recording CUDA event: CUDA_ERROR_ILLEGAL_ADDRESS', 'device'],
  ["Kernel 'StringSplit' not registered for backend 'tensorflow'", 'precondition'],
  ['indices element out of data bounds, idx=99', 'invalid'],
  [
    `${CUDA_SOURCE} onnxruntime::cuda::Conv<T>::UpdateState Input channels C is not equal to kernel channels`,
    'invalid',
  ],
])('on a GPU, "%s" is of the kind %s', (message, kind) => {
  expect(runFailure(new Error(message), true).kind).toBe(kind);
});

test("on a CPU no message is the GPU's fault, whatever it quotes of the input", () => {
  expect(runFailure(new Error('unknown word "CUDA error"'), false).kind).toBe('invalid');
});
