// `npm test` tries one small model of each kind. `npm run test:full` runs the files that try the rest.
const full = Boolean(process.env.FULL_TESTS);

export default {
  roots: ['<rootDir>/test'],
  testMatch: full ? ['**/*.full.test.ts'] : ['**/*.test.ts', '!**/*.full.test.ts'],
  extensionsToTreatAsEsm: ['.ts'],
  transform: {
    '\\.ts$': ['@swc/jest', { jsc: { target: 'es2023', experimental: { keepImportAttributes: true } } }],
    '\\.proto$': '<rootDir>/test/support/text-transform.cjs',
  },
  setupFiles: ['<rootDir>/test/support/offline-aws.ts'],
  testSequencer: '<rootDir>/test/support/slowest-first.js',
  testTimeout: 120_000,
  // Tests spend much of their time waiting for the servers that they start.
  maxWorkers: 3,
  // A process that has loaded TensorFlow is slow to end on a busy machine. Past the default 500 ms, Jest calls it a leak.
  workerGracefulExitTimeout: 5000,
  workerIdleMemoryLimit: '1500MB',
};
