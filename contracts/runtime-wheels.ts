/**
 * The large runtimes, as the wheels that their makers publish on PyPI, each pinned by its hash. A deploy copies them to
 * the bucket, and a worker fetches from there those that its models need.
 */

export interface Wheel {
  readonly name: string;
  readonly version: string;
  readonly sha256: string;
}

/** A wheel for each system and processor, such as `linux-x64`. */
type ByPlatform = Readonly<Record<string, Wheel>> & { readonly 'linux-x64': Wheel };

function wheel(name: string, version: string, sha256: string): Wheel {
  return { name, version, sha256 };
}

function table(rows: string): Wheel[] {
  return Array.from(rows.matchAll(/(\S+) (\S+) (\S+)/g), ([, name = '', version = '', sha256 = '']) =>
    wheel(name, version, sha256),
  );
}

export const TENSORFLOW_VERSION = '2.21.0';

export const TENSORFLOW_CPU_WHEELS: ByPlatform = {
  'linux-x64': wheel(
    'tensorflow-cpu',
    TENSORFLOW_VERSION,
    'dcc8afd32930e42d5296b6ee19078b773706830af4ea97fbe503b9f5e0f820cb',
  ),
  'linux-arm64': wheel(
    'tensorflow',
    TENSORFLOW_VERSION,
    'b07d15737406533898e36c7ef7944b1be18e9028dc521b9229952c537bbc5552',
  ),
  'darwin-arm64': wheel(
    'tensorflow',
    TENSORFLOW_VERSION,
    '56ecd7d47429acbe1df2694d50b75bf9fc3995ac92cb367cd9af6c4780ead712',
  ),
};

/** TensorFlow and its `and-cuda` extra, less NCCL, which only training across GPUs uses. */
export const TENSORFLOW_CUDA_WHEELS: readonly Wheel[] = table(`
  tensorflow ${TENSORFLOW_VERSION} b3b95643c4e70eb925839938fb35cbe142f317ec84af6844ee61513713bb13c0
  nvidia-cublas-cu12 12.9.3.13 d7d51055f161b317c7105ddaae90e71eda059026074ffef93cf7cde2886bfe72
  nvidia-cuda-cupti-cu12 12.9.79 096bcf334f13e1984ba36685ad4c1d6347db214de03dbb6eebb237b41d9d934f
  nvidia-cuda-nvcc-cu12 12.9.86 5d6a0d32fdc7ea39917c20065614ae93add6f577d840233237ff08e9a38f58f0
  nvidia-cuda-nvrtc-cu12 12.9.86 210cf05005a447e29214e9ce50851e83fc5f4358df8b453155d5e1918094dcb4
  nvidia-cuda-runtime-cu12 12.9.79 25bba2dfb01d48a9b59ca474a1ac43c6ebf7011f1b0b8cc44f54eb6ac48a96c3
  nvidia-cudnn-cu12 9.29.0.40 d9b9184290e7f9997bcd7ccaef4e992f7f736e0717755bbd6002afac611e97aa
  nvidia-cufft-cu12 11.4.1.4 c67884f2a7d276b4b80eb56a79322a95df592ae5e765cf1243693365ccab4e28
  nvidia-curand-cu12 10.3.10.19 49b274db4780d421bd2ccd362e1415c13887c53c214f0d4b761752b8f9f6aa1e
  nvidia-cusolver-cu12 11.7.5.82 15da72d1340d29b5b3cf3fd100e3cd53421dde36002eda6ed93811af63c40d88
  nvidia-cusparse-cu12 12.5.10.65 73060ce019ac064a057267c585bf1fd5a353734151f87472ff02b2c5c9984e78
  nvidia-nvjitlink-cu12 12.9.86 e3f1171dbdc83c5932a45f0f4c99180a70de9bd2718c1ab77d14104f6d7147f9
`);

/** tensorflow-text is built against one TensorFlow, so the two versions must change together. */
export const TEXT_VERSION = '2.21.1';

export const TEXT_WHEELS: ByPlatform = {
  'linux-x64': wheel(
    'tensorflow-text',
    TEXT_VERSION,
    '1c8f089dfc8b274abb7f2964ae4d5d16d9961be7d254f4c096694724999114b3',
  ),
  'linux-arm64': wheel(
    'tensorflow-text',
    TEXT_VERSION,
    'ddfeb7c308810a5902f9544d2ee5df6ec42658496ee5b88ec1d75241bcc3d686',
  ),
  'darwin-arm64': wheel(
    'tensorflow-text',
    TEXT_VERSION,
    '14c85e100d0758cf7b81c8e3379b6142f2b352cf03f4ebebc7cb79541d779be9',
  ),
};

export const ONNX_VERSION = '1.31.1';

export const ONNX_GPU_WHEEL: Wheel = wheel(
  'onnxruntime-gpu',
  ONNX_VERSION,
  '05d548956197b9d01f59b625de740e0d6be3593f874e241a12dc0362650ecdf7',
);

/**
 * ONNX Runtime's `cuda` and `cudnn` extras, as CUDA Toolkit 13.0.3 has them. ONNX Runtime is built with 13.0, and the
 * fleet's driver is of 13.0 too, so it could not compile the PTX of a later release.
 */
export const ONNX_NVIDIA_WHEELS: readonly Wheel[] = table(`
  nvidia-cublas 13.1.1.3 37936a16db8fe4ac1f065c2139360608a543a09275cb1a1af612e08cfa065436
  nvidia-cuda-nvrtc 13.0.88 ad9b6d2ead2435f11cbb6868809d2adeeee302e9bb94bcf0539c7a40d80e8575
  nvidia-cuda-runtime 13.0.96 7f82250d7782aa23b6cfe765ecc7db554bd3c2870c43f3d1821f1d18aebf0548
  nvidia-cudnn-cu13 9.29.0.40 281e8733cf5fa4b43c062d39b4286a053567ac21f786de87a7c1794bd5e92c82
  nvidia-cufft 12.0.0.61 6c44f692dce8fd5ffd3e3df134b6cdb9c2f72d99cf40b62c32dde45eea9ddad3
  nvidia-curand 10.4.0.35 1aee33a5da6e1db083fe2b90082def8915f30f3248d5896bcec36a579d941bfc
  nvidia-nvjitlink 13.0.88 13a74f429e23b921c1109976abefacc69835f2f433ebd323d3946e11d804e47b
`);

/** All that a fleet's workers may ask the bucket for. ONNX Runtime for a CPU is small, and is in their image. */
export function fleetWheels(device: 'cpu' | 'gpu', extraRuntimes: readonly string[]): Wheel[] {
  const onGpu = device === 'gpu';
  return [
    ...(onGpu ? TENSORFLOW_CUDA_WHEELS : [TENSORFLOW_CPU_WHEELS['linux-x64']]),
    ...(extraRuntimes.includes('tensorflow-text') ? [TEXT_WHEELS['linux-x64']] : []),
    ...(onGpu && extraRuntimes.includes('onnx') ? [ONNX_GPU_WHEEL, ...ONNX_NVIDIA_WHEELS] : []),
  ];
}

/** Names the bucket that a worker takes wheels from, in place of PyPI. */
export const RUNTIME_BUCKET_VARIABLE = 'TENSORLANE_RUNTIME_BUCKET';

/** Only the function that copies wheels writes here. */
export const RUNTIMES_PREFIX = 'runtimes/';

export function wheelKey({ name, version, sha256 }: Wheel): string {
  return `${RUNTIMES_PREFIX}${name}-${version}-${sha256}.whl`;
}

/** Tells that function which wheels to copy, as JSON. */
export const WHEELS_TO_COPY_VARIABLE = 'TENSORLANE_WHEELS_TO_COPY';
