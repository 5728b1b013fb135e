// SHIM
export function restForLiveCalls(_latest: () => number): void {}
