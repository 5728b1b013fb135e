import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from '@jest/globals';
import {
  onDevice,
  parseNeeds,
  readRequirementsFile,
} from '../../../../gpu-worker/platform/python/requirements.ts';
import { scratchFolder } from '../../../support/tensorlane.ts';

/** Reads `requirements.txt` among these files, in a new folder. */
async function read(files, needs = {}) {
  const folder = scratchFolder();
  for (const [path, content] of Object.entries(
    typeof files === 'string' ? { 'requirements.txt': files } : files,
  )) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), content);
  }
  const requirements = await readRequirementsFile(join(folder, 'requirements.txt'));
  return { folder, ...(await parseNeeds({ requirements, ...needs }, folder)) };
}

const texts = (list) => list.map(({ text }) => text);
const PLAIN = 'numpy==2.1.0\nscikit-learn>=1.5\n';

test.each([
  ['CRLF', PLAIN.replaceAll('\n', '\r\n')],
  ['a byte-order mark', `\uFEFF${PLAIN}`],
  ["PowerShell's UTF-16", Buffer.from(`\uFEFF${PLAIN.replaceAll('\n', '\r\n')}`, 'utf16le')],
  ['comments and another order', '# ours\n\n  Scikit_Learn>=1.5  # via x\nnumpy==2.1.0'],
  ["Ubuntu's pkg-resources", `${PLAIN}pkg_resources==0.0.0`],
])('a file with %s is the same list as a plain one', async (_, content) => {
  const saved = await read({ 'requirements.txt': content });
  expect(texts(saved.packages).sort()).toEqual(['numpy==2.1.0', 'scikit-learn>=1.5']);
  expect(saved.digest).toBe((await read(PLAIN)).digest);
});

test('another version, index or Python is another list', async () => {
  const lists = [
    await read(PLAIN),
    await read(PLAIN.replace('2.1.0', '2.1.1')),
    await read(`--extra-index-url https://packages.example/simple\n${PLAIN}`),
    await read(PLAIN, { python: '3.11.7' }),
  ];
  expect(new Set(lists.map(({ digest }) => digest)).size).toBe(4);
  expect(lists[3].python).toBe('3.11');
});

test('extras, markers, hashes and the URLs of wheels are kept', async () => {
  const url = 'https://files.example/en_core_web_sm-3.8.0-py3-none-any.whl#sha256=ab';
  const { packages } = await read(
    `uvicorn[standard] >= 0.3 ; sys_platform != "win32"\nsix==1.16.0 \\\n  --hash=sha256:aa \\\n  --hash=sha256:bb\n${url}\nother @ ${url}`,
  );
  expect(texts(packages)).toEqual([
    'uvicorn[standard] >= 0.3 ; sys_platform != "win32"',
    'six==1.16.0',
    `en-core-web-sm @ ${url}`,
    `other @ ${url}`,
  ]);
  expect(packages[1].hashes).toEqual(['sha256:aa', 'sha256:bb']);
});

test("what pip freeze says of one machine's build of PyTorch is left out", async () => {
  const { packages, options } = await read(
    [
      '--extra-index-url https://download.pytorch.org/whl/cu121',
      'nvidia-cublas-cu12==12.1.3.1',
      'nvidia-ml-py==12.560.30',
      'torch==2.5.1+cu121',
      'torchvision==0.20.1+cu121',
      'triton==3.1.0',
    ].join('\n'),
  );
  expect(texts(packages)).toEqual(['nvidia-ml-py==12.560.30', 'torch==2.5.1', 'torchvision==0.20.1']);
  expect(options).toEqual([]);
});

test('a default gives way to the same package, in any spelling or build', async () => {
  const defaults = ['numpy', 'scikit-learn==1.9.1', 'xgboost-cpu'];
  expect(texts((await read('scikit_learn\nXGBoost==2.1.0', { defaults })).defaults)).toEqual(['numpy']);
});

test('-r and -c are followed from the file that has them', async () => {
  const { packages, constraints, options } = await read({
    'requirements.txt': '-r lists/base.txt\n-ihttps://packages.example/simple\npandas',
    'lists/base.txt': 'numpy\n--constraint=limits.txt',
    'lists/limits.txt': 'numpy<2',
  });
  expect([texts(packages), texts(constraints)]).toEqual([['numpy', 'pandas'], ['numpy<2']]);
  expect(options).toEqual(['--index-url https://packages.example/simple']);
});

test("a wheel in the model's folder counts by its content", async () => {
  const withWheel = (content) =>
    read({
      'requirements.txt': './wheels/our_code-1.0-py3-none-any.whl',
      'wheels/our_code-1.0-py3-none-any.whl': content,
    });
  const first = await withWheel('a');
  expect([texts(first.packages), first.wheelFolders]).toEqual([
    ['our-code==1.0'],
    [join(first.folder, 'wheels')],
  ]);
  expect((await withWheel('a')).digest).toBe(first.digest);
  expect((await withWheel('b')).digest).not.toBe(first.digest);
});

test.each([
  ['numpy @ file:///croot/numpy_1708638617955/work', 'pip list --format=freeze'],
  ['git+https://token@git.example/a/b.git', '//***@git.example/a/b.git" is source code'],
  ['b @ git+ssh://git.example/a/b.git', 'pip wheel'],
  ['-e .', 'asks for source code'],
  ['.', 'is not a wheel'],
  ['https://files.example/b-1.0.tar.gz', 'is not a wheel'],
  ['numpy=1.26.4=py312h_0', 'form of conda'],
  ['numpy==>1', 'has no version such as'],
  ['pip install numpy', 'is not a requirement'],
  ['-r ../shared.txt', "outside the model's folder"],
  ['-r missing.txt', "not in the model's folder"],
  ['-r requirements.txt', 'includes itself'],
  ['--user', 'is not an option'],
])('%s is refused, with the reason', async (line, reason) => {
  await expect(read(line)).rejects.toMatchObject({
    kind: 'invalid',
    message: expect.stringContaining(reason),
  });
});

test('a Python that cannot host a model is refused', async () => {
  await expect(read('', { python: '3.7.10' })).rejects.toThrow(
    'Python "3.7.10", and Tensorlane runs 3.9 to 3.14',
  );
});

test("a GPU gets its own defaults in place of the others, and the model's requirements win over both", async () => {
  const needs = {
    requirements: ['numpy==2.1.0'],
    defaults: ['torch', 'numpy'],
    gpuDefaults: ['vllm', 'numpy'],
  };
  const requirements = await parseNeeds(needs, scratchFolder());
  const defaultsOn = (device) => onDevice(requirements, device).defaults.map(({ text }) => text);
  expect([defaultsOn('cpu'), defaultsOn('gpu')]).toEqual([['torch'], ['vllm']]);
});
