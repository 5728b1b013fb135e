/** Whether runtimes use their CUDA builds, and the wheels of NVIDIA's libraries that those need. */
import { quote, TensorlaneError } from '../../../contracts/errors.ts';
import { hasNvidiaDriver } from '../gpu/driver.ts';
import { isInstalled, PLATFORM } from './install.ts';
import type { Wheel } from './packages.ts';

/**
 * Whether to use a runtime's CUDA build, whose folder is called `cudaBuild`. `TENSORLANE_CUDA` decides.
 * Unset, it is used where there is an NVIDIA driver, or where it is already there, since it runs on a CPU too.
 */
export function usesCuda(cudaBuild: string): boolean {
  const setting = process.env.TENSORLANE_CUDA ?? '';
  if (setting === '') return (PLATFORM === 'linux-x64' && hasNvidiaDriver()) || isInstalled(cudaBuild);
  if (setting !== '0' && setting !== '1') {
    throw new TensorlaneError('invalid', `TENSORLANE_CUDA is ${quote(setting)}, but must be 1, 0 or unset.`);
  }
  if (setting === '1' && PLATFORM !== 'linux-x64') {
    throw new TensorlaneError('unsupported', `The CUDA builds are for linux-x64, and this is ${PLATFORM}.`);
  }
  return setting === '1';
}

function wheels(table: string): Wheel[] {
  return Array.from(table.matchAll(/(\S+) (\S+) (\S+)/g), (row) => row.slice(1) as [string, string, string]);
}

/** TensorFlow's `and-cuda` extra, less NCCL, which only training across GPUs uses. */
export const CUDA_12_WHEELS: readonly Wheel[] = wheels(`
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

/**
 * ONNX Runtime's `cuda` and `cudnn` extras, as CUDA Toolkit 13.0.3 has them. ONNX Runtime is built with 13.0, and the
 * fleet's driver is of 13.0 too, so it could not compile the PTX of a later release.
 */
export const CUDA_13_WHEELS: readonly Wheel[] = wheels(`
  nvidia-cublas 13.1.1.3 37936a16db8fe4ac1f065c2139360608a543a09275cb1a1af612e08cfa065436
  nvidia-cuda-nvrtc 13.0.88 ad9b6d2ead2435f11cbb6868809d2adeeee302e9bb94bcf0539c7a40d80e8575
  nvidia-cuda-runtime 13.0.96 7f82250d7782aa23b6cfe765ecc7db554bd3c2870c43f3d1821f1d18aebf0548
  nvidia-cudnn-cu13 9.29.0.40 281e8733cf5fa4b43c062d39b4286a053567ac21f786de87a7c1794bd5e92c82
  nvidia-cufft 12.0.0.61 6c44f692dce8fd5ffd3e3df134b6cdb9c2f72d99cf40b62c32dde45eea9ddad3
  nvidia-curand 10.4.0.35 1aee33a5da6e1db083fe2b90082def8915f30f3248d5896bcec36a579d941bfc
  nvidia-nvjitlink 13.0.88 13a74f429e23b921c1109976abefacc69835f2f433ebd323d3946e11d804e47b
`);

/** What those wheels hold that is used at run time: shared libraries, XLA's compiler, and licences. */
export const CUDA_FILES: RegExp =
  /^nvidia\/(?!.*(\.alt\.|Mg\.so)).*(\.so[.\d]*|\/ptxas|\/libdevice\.10\.bc)$|^nvidia.*\.dist-info\/.*License\.txt$/;
