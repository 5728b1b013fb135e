declare module 'prom-client/lib/registry.js' {
  export { Registry as default } from 'prom-client';
}

declare module 'prom-client/lib/bucketGenerators.js' {
  export { exponentialBuckets } from 'prom-client';
}
