import { readFile } from 'node:fs/promises';
import type { GraphPlan, PlanRequest } from './plan.ts';
import { planGraphDef } from './plan-graph-def.ts';
import { planSavedModel } from './plan-saved-model.ts';

/** Blocks its thread while it decodes. */
export async function planFile({ format, file, tags, declared }: PlanRequest): Promise<GraphPlan> {
  const bytes = await readFile(file);
  return format === 'savedmodel' ? planSavedModel(bytes, tags) : planGraphDef(bytes, declared);
}
