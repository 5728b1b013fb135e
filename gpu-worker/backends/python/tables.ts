import type { Backend } from '../backend.ts';

export const TABLE_BACKENDS: readonly Backend[] = [];
