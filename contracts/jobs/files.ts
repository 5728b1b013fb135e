// SHIM
export type { JobFailure, JobFailureList, JobFile, JobFileLink, JobFileList } from './record.ts';
