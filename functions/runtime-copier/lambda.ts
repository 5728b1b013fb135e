import { Bucket } from '../../contracts/aws/bucket.ts';
import { createS3Client } from '../../contracts/aws/clients.ts';
import {
  RUNTIME_BUCKET_VARIABLE,
  WHEELS_TO_COPY_VARIABLE,
  type Wheel,
} from '../../contracts/runtime-wheels.ts';
import { print } from '../telemetry.ts';
import { copyMissingWheels, PYPI } from './copy-wheels.ts';

const bucket = new Bucket(createS3Client(), process.env[RUNTIME_BUCKET_VARIABLE] ?? '');
const wheels: Wheel[] = JSON.parse(process.env[WHEELS_TO_COPY_VARIABLE] ?? '');

export async function handler(): Promise<void> {
  for (const { name, version } of await copyMissingWheels(wheels, PYPI, bucket))
    print(JSON.stringify({ level: 'info', msg: `Copied ${name} ${version} to the bucket` }));
}
