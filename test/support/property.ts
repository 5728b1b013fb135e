/**
 * Options for `fc.assert`: seeded, and quick. `PROPERTY_SCALE=200` multiplies the runs and `PROPERTY_SEED`
 * picks other cases.
 */
export function propertyRuns(runs: number) {
  return {
    seed: Number(process.env.PROPERTY_SEED ?? 1),
    numRuns: runs * Number(process.env.PROPERTY_SCALE ?? 1),
  };
}
