import { offlineEnvironment } from '../../scripts/offline-environment.ts';

for (const name of ['AWS_PROFILE', 'AWS_SESSION_TOKEN']) delete process.env[name];
Object.assign(process.env, offlineEnvironment);
