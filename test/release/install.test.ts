/** Everything here happens outside the checkout, on a repository made from its working tree. */
import { cpSync, existsSync, readdirSync, readFileSync, renameSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createContext, runInContext } from 'node:vm';
import { afterAll, beforeAll, describe, expect, jest, test } from '@jest/globals';
import { build } from 'esbuild';
import { packagePath } from '../../contracts/installation.ts';
import { scratchFolder } from '../support/tensorlane.ts';
import { INSTALL_TIMEOUT_MS, shellIn } from './support/shell.ts';

jest.setTimeout(INSTALL_TIMEOUT_MS);

const { devDependencies, version } = JSON.parse(readFileSync(packagePath('package.json'), 'utf8'));
const repository = scratchFolder();
const clone = scratchFolder();

function codeBlocks(page, language) {
  const blocks = readFileSync(packagePath(page), 'utf8').matchAll(/^```(\w+)\n(.*?)^```/gms);
  return [...blocks].filter((block) => block[1] === language).map((block) => block[2]);
}

beforeAll(async () => {
  const { stdout } = await shellIn(packagePath()).run('git ls-files -z --cached --others --exclude-standard');
  for (const file of stdout.split('\0').filter((file) => file && existsSync(packagePath(file)))) {
    cpSync(packagePath(file), join(repository, file));
  }
  const git = 'git -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false';
  await shellIn(repository).run(`git init && git add --all && ${git} commit -m test && git clone . ${clone}`);
});

describe("in a fresh clone, the README's", () => {
  const shell = shellIn(clone);
  const [start, ...commands] = codeBlocks('README.md', 'sh')
    .flatMap((block) => block.trim().split('\n'))
    .filter((line) => line !== 'npm test');
  let dev;
  beforeAll(async () => {
    dev = await shell.startDev(start);
  });
  afterAll(() => dev?.stop());

  test('first command serves the example, and prints a curl that works', async () => {
    expect(JSON.parse((await shell.run(dev.curl)).stdout).predictions).toHaveLength(1);
  });

  test('other commands work as written', async () => {
    const printed = [];
    for (const command of commands) printed.push((await shell.run(command)).stdout);
    const outputOf = (word) => printed[commands.findIndex((command) => command.includes(word))];
    expect(JSON.parse(outputOf('sneaker.png')).predictions[0].classes[0]).toMatch(/sneaker/i);
    expect(outputOf('tensorlane inspect')).toContain('Signature serving_default');
    const { jobs } = await (await fetch(`${dev.url}/v1/jobs`)).json();
    expect(jobs).toMatchObject([{ state: 'succeeded', counts: { succeeded: 10, failed: 0 } }]);
  });
});

async function pack() {
  await shellIn(clone).run('bash scripts/setup.sh --no-runtimes && npm pack');
  return join(clone, `tensorlane-${version}.tgz`);
}

const CDK = ['aws-cdk-lib', 'constructs'];
let cdkProject;

/** Unpacking the CDK is slow, so only the first project installs it, and hands it on. */
async function addCdk(project, shell) {
  if (cdkProject === undefined) {
    await shell.run(`npm install ${CDK.map((name) => `${name}@${devDependencies[name]}`).join(' ')}`);
  } else {
    const from = join(cdkProject, 'node_modules');
    const missing = readdirSync(from).filter((name) => !existsSync(join(project, 'node_modules', name)));
    for (const name of missing) renameSync(join(from, name), join(project, 'node_modules', name));
  }
  cdkProject = project;
}

describe.each([
  ['npm pack, on the oldest Node', pack, process.env.OLDEST_NODE_BIN],
  ['a git URL', () => `git+file://${repository}`, undefined],
])('installed from %s', (_, source, nodeBin) => {
  const project = scratchFolder();
  const shell = shellIn(project, nodeBin);
  const installed = (...path) => join(project, 'node_modules/tensorlane', ...path);
  let install;
  let dev;
  beforeAll(async () => {
    writeFileSync(join(project, 'package.json'), '{"type": "module"}');
    install = await shell.run(`npm install ${await source()}`);
    dev = await shell.startDev('npx tensorlane dev --port 0 --s3-port 0');
  });
  afterAll(() => dev?.stop());

  function typeCheck(file, source, flags) {
    writeFileSync(join(project, file), source);
    return shell.run(`${packagePath('node_modules/.bin/tsc')} --noEmit --strict ${flags} ${file}`);
  }

  test('it brings few packages and megabytes, and none that is deprecated or needs a newer Node', () => {
    expect(install.stderr).not.toMatch(/deprecated|EBADENGINE/);
    expect(Number(/added (\d+) packages/.exec(install.stdout)[1])).toBeLessThan(20);
    const sizes = readdirSync(installed(), { recursive: true }).map((file) => statSync(installed(file)).size);
    expect(sizes.reduce((sum, size) => sum + size)).toBeLessThan(20e6);
  });

  test('of the GPU check it holds only the page of the manual', () => {
    const files = readdirSync(installed(), { recursive: true });
    expect(files.filter((file) => /gpu-check|bare-loop|hold-memory/.test(file))).toEqual([
      'docs/gpu-check.md',
    ]);
  });

  test('it holds the manual that errors point to, and the licences of what it bundles', () => {
    const pages = (folder) => readdirSync(folder).filter((name) => name.endsWith('.md'));
    expect(pages(installed('docs'))).toEqual(pages(packagePath('docs')));
    expect(readFileSync(installed('dist/THIRD-PARTY-LICENSES.txt'), 'utf8')).toMatch(/^commander \d/m);
  });

  test('npx tensorlane dev serves the example, to the curl that it prints and to a picture', async () => {
    expect(JSON.parse((await shell.run(dev.curl)).stdout).predictions).toHaveLength(1);
    const picture = installed('examples/fashion-mnist/images/trouser.png');
    const { stdout } = await shell.run(
      `curl ${dev.url}/v1/models/fashion-mnist:predict --data-binary @${picture}`,
    );
    expect(JSON.parse(stdout).predictions[0].classes[0]).toMatch(/trouser/i);
    expect(dev.output.stderr).not.toMatch(/^(?!npm ).*warn/im);
  });

  test("the client type-checks without Node's types, and its browser bundle calls a model", async () => {
    const page = `
      import { TensorlaneClient } from 'tensorlane/client';
      export const metadata = new TensorlaneClient({ url: '${dev.url}' }).metadata('fashion-mnist');
      // @ts-expect-error: a URL is required
      export const wrong = () => new TensorlaneClient({});`;
    await typeCheck('page.ts', page, '--module preserve --lib es2022,dom --skipLibCheck false');
    // For a browser, esbuild refuses any import of Node's own modules.
    const { outputFiles } = await build({
      entryPoints: [join(project, 'page.ts')],
      platform: 'browser',
      bundle: true,
      globalName: 'page',
      write: false,
    });
    const web = { fetch, Headers, Request, Response, URL, TextEncoder, TextDecoder, crypto, performance };
    const browser = createContext({ ...web, AbortController, AbortSignal, setTimeout, clearTimeout });
    runInContext(outputFiles[0].text, browser);
    expect((await browser.page.metadata).name).toBe('fashion-mnist');
  });

  test('the CDK app of the manual type-checks, and synthesizes with no Docker', async () => {
    await addCdk(project, shell);
    const app = codeBlocks('docs/deploy.md', 'ts').find((block) => block.includes('new App()'));
    const mistake =
      "// @ts-expect-error: a count is a number\nnew Tensorlane(stack, 'Wrong', { maxWorkers: '4' });";
    await typeCheck('app.ts', app + mistake, '--module nodenext --skipLibCheck');

    writeFileSync(join(project, 'app.js'), app);
    await shell.run('CDK_OUTDIR=cdk.out CDK_VALIDATION=false node app.js');
    const read = (name) => JSON.parse(readFileSync(join(project, 'cdk.out', name), 'utf8'));
    const types = Object.values(read('Serving.template.json').Resources).map(({ Type }) => Type);
    expect(types).toEqual(expect.arrayContaining(['AWS::ECS::Service', 'AWS::ApiGateway::RestApi']));
    const [{ source: image }] = Object.values(read('Serving.assets.json').dockerImages);
    const staged = readdirSync(join(project, 'cdk.out', image.directory), { recursive: true });
    expect(staged).toEqual(
      expect.arrayContaining([
        image.dockerFile,
        'gpu-worker/image/build.sh',
        'dist/image-lock.json',
        'dist/image-installer.mjs',
      ]),
    );
  });

  test('its types import no package but the CDK', () => {
    const packages = new Set();
    const seen = new Set(['infra', 'client'].map((part) => installed('dist/types', part, 'index.d.ts')));
    for (const file of seen) {
      for (const [, name] of readFileSync(file, 'utf8').matchAll(/(?:from |import\()['"]([^'"]+)['"]/g)) {
        if (name.startsWith('.')) seen.add(join(file, '..', name.replace(/\.ts$/, '.d.ts')));
        else packages.add(name.split('/')[0]);
      }
    }
    expect([...packages].sort()).toEqual(CDK);
  });
});
