import type { Backend } from '../backend.ts';

export const TORCH_BACKENDS: readonly Backend[] = [];
