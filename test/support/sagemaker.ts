import { execFileSync } from 'node:child_process';

/** Calls `/invocations` on a server, and gives the answer's status, type and bytes. */
export async function invoke({ url }, name, body, contentType, accept?) {
  const headers = { 'content-type': contentType, ...(accept && { accept }) };
  const response = await fetch(`${url}/endpoints/${name}/invocations`, { method: 'POST', body, headers });
  const bytes = Buffer.from(await response.arrayBuffer());
  return {
    status: response.status,
    type: response.headers.get('content-type'),
    bytes,
    text: bytes.toString(),
    get json() {
      return JSON.parse(bytes.toString());
    },
  };
}

/** What NumPy itself reads from a `.npy` file: its type, and its values. */
export function loadNpy(python, bytes) {
  const script =
    'import io,json,sys,numpy; a=numpy.load(io.BytesIO(sys.stdin.buffer.read())); print(json.dumps([a.dtype.name, a.tolist()]))';
  return JSON.parse(execFileSync(python, ['-c', script], { input: bytes }));
}

/** The `.npy` files that NumPy itself writes for these Python expressions. */
export function saveNpy(python, ...expressions) {
  const script = `import io,numpy as np\nfor a in [${expressions}]: f=io.BytesIO(); np.save(f,a); print(f.getvalue().hex())`;
  return execFileSync(python, ['-c', script], { encoding: 'utf8' })
    .trim()
    .split('\n')
    .map((hex) => Buffer.from(hex, 'hex'));
}
