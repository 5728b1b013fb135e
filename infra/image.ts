/** The two images that a deploy builds from this package. Synthesis only stages the files, and Docker runs at deploy time. */
import { IgnoreMode } from 'aws-cdk-lib';
import { type DockerImageAssetOptions, Platform } from 'aws-cdk-lib/aws-ecr-assets';
import { ContainerImage } from 'aws-cdk-lib/aws-ecs';
import { Code } from 'aws-cdk-lib/aws-lambda';
import { packagePath } from '../contracts/installation.ts';
import { EXTRA_RUNTIMES, type ExtraRuntime } from './props.ts';
import type { Settings } from './settings.ts';

/** What an installed package holds for the image. A clone sends no more, so the two build the same way. */
const IMAGE_CONTEXT = [
  '*',
  '!package.json',
  '!dist',
  'dist/cdk-app.js',
  'dist/functions',
  'dist/infra.js',
  'dist/types',
  '!gpu-worker',
  'gpu-worker/*',
  '!gpu-worker/Dockerfile',
  '!gpu-worker/image',
];

/** Each wake pulls this one, so it holds none of the runtimes that `fleetWheels` lists. */
export function workerImage({ cpuOnly, extraRuntimes = EXTRA_RUNTIMES }: Settings): ContainerImage {
  const builtIn = extraRuntimes.filter((name) => name === 'tfjs' || (name === 'onnx' && cpuOnly));
  return ContainerImage.fromAsset(packagePath(), buildOptions('slim', builtIn));
}

/** Lambda fetches only the parts of an image that are read, so this one holds every runtime. */
export function laneImage({ extraRuntimes = EXTRA_RUNTIMES }: Settings): Code {
  const entrypoint = ['/opt/tensorlane/bin/tensorlane-lane'];
  return Code.fromAssetImage(packagePath(), { ...buildOptions('cpu', extraRuntimes), entrypoint });
}

function buildOptions(variant: 'cpu' | 'slim', runtimes: readonly ExtraRuntime[]): DockerImageAssetOptions {
  return {
    file: 'gpu-worker/Dockerfile',
    buildArgs: { VARIANT: variant, EXTRA_RUNTIMES: runtimes.join(' ') },
    platform: Platform.LINUX_AMD64,
    ignoreMode: IgnoreMode.DOCKER,
    exclude: IMAGE_CONTEXT,
  };
}
