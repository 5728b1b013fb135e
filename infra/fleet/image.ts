import { IgnoreMode } from 'aws-cdk-lib';
import { Platform } from 'aws-cdk-lib/aws-ecr-assets';
import { ContainerImage } from 'aws-cdk-lib/aws-ecs';
import { packagePath } from '../../contracts/installation.ts';
import { EXTRA_RUNTIMES } from '../props.ts';
import type { Settings } from '../settings.ts';

/** What an installed package holds for the image. A clone sends no more, so the two build the same way. */
const CONTEXT = [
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

/** Synthesis only stages the files. Docker runs at deploy time. */
export function workerImage({ cpuOnly, extraRuntimes = EXTRA_RUNTIMES }: Settings): ContainerImage {
  return ContainerImage.fromAsset(packagePath(), {
    file: 'gpu-worker/Dockerfile',
    buildArgs: { VARIANT: cpuOnly ? 'cpu' : 'gpu', EXTRA_RUNTIMES: extraRuntimes.join(' ') },
    platform: Platform.LINUX_AMD64,
    ignoreMode: IgnoreMode.DOCKER,
    exclude: CONTEXT,
  });
}
