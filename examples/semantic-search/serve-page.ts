/** Bundles the React page and serves it on loopback: `npx tsx serve-page.ts [--url API] [--port 5173]`. */
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { context } from 'esbuild';

const { values } = parseArgs({
  options: {
    url: { type: 'string', default: 'http://localhost:8501' },
    port: { type: 'string', default: '5173' },
  },
});

const page = fileURLToPath(new URL('page', import.meta.url));
const bundler = await context({
  entryPoints: [`${page}/main.tsx`],
  outdir: page,
  write: false,
  bundle: true,
  format: 'esm',
  define: { API_URL: JSON.stringify(values.url) },
});
const { port } = await bundler.serve({ servedir: page, host: '127.0.0.1', port: Number(values.port) });
console.log(`Open http://localhost:${port}. It calls ${values.url}.`);
