/**
 * Eight streams of SmolLM2-135M through the worker, against each engine called directly. The engine's own program is
 * given the worker's capacity, and is tried in each of its plausible layouts. Usage: streams.ts [ENGINE]
 */
import { startPrivateWorker } from '../../cli/bench/private-worker.ts';
import { ENGINE_ENVIRONMENT } from '../../gpu-worker/backends/generation/language-model.ts';
import { computesBfloat16 } from '../../gpu-worker/backends/generation/transformers-serve.ts';
import { languageModel } from '../../test/support/language-model.ts';
import { freePorts } from '../free-ports.ts';
import { keepForChart } from './bar-chart.ts';
import { type ChatRound, chatRequest, chatSideBySide, promptAt } from './chats.ts';
import type { GreedyAnswers } from './hosted-models.ts';
import { ROUNDS } from './measure.ts';
import { cpuSeconds, peakBytesDuring } from './processes.ts';
import { median, printTable, printTargets, progress } from './report.ts';
import { type Server, startProgram } from './servers/server.ts';
import { takeTurns } from './take-turns.ts';

const STREAMS = 8;
const CHATS_PER_ROUND = 2 * STREAMS;
/** What the worker gives each sequence of this model by default. */
const CONTEXT_TOKENS = 8192;
/** Answers end at different steps, so that new prompts join sequences in mid-answer, as they do in real traffic. */
const MAX_TOKENS = [16, 24, 32] as const;

type ChatServer = Omit<Server, 'grpcPort'>;

interface Contender {
  readonly name: string;
  /** What requests call the model. */
  readonly model: string;
  start(): Promise<ChatServer>;
}

interface Figures {
  readonly perSecond: number;
  /** For each token that was written, with its share of the prompts. */
  readonly cpuMs: number;
  readonly texts: readonly string[];
}

interface Footprint {
  readonly startSeconds: number;
  readonly peakBytes: number;
  /** The median of eight chats that come together. */
  readonly firstTokenMs: number;
}

const { gguf, repository, answers, llamaServer, python } = await languageModel();

const LLAMA_SERVER = [
  ...[llamaServer, '--model', gguf, '--jinja', '--no-webui', '--offline', '--fit', 'off'],
  ...['--parallel', String(STREAMS), '--ctx-size', String(STREAMS * CONTEXT_TOKENS), '--cache-ram', '0'],
];
const TRANSFORMERS_SERVE = [
  ...[python, '-m', 'transformers.cli.transformers', 'serve', repository, '--continuous-batching'],
  ...['--cb-num-blocks', String((STREAMS * CONTEXT_TOKENS) / 256), '--log-level', 'warning'],
  // Its default is the stored bfloat16, which is slow on a CPU that has no instructions for it.
  ...(computesBfloat16() ? [] : ['--dtype', 'float32']),
];

/** The worker comes first. */
const ENGINES: Readonly<Record<string, readonly Contender[]>> = {
  'llama-server': [
    worker(gguf),
    direct('llama-server', LLAMA_SERVER),
    direct('llama-server --kv-unified', [...LLAMA_SERVER, '--kv-unified']),
  ],
  'transformers serve': [worker(repository), direct('transformers serve', TRANSFORMERS_SERVE)],
};

const [chosen = ''] = process.argv.slice(2);
for (const [engine, contenders] of Object.entries(ENGINES))
  if (engine.startsWith(chosen)) await race(engine, contenders);

function worker(path: string): Contender {
  const start = () => startPrivateWorker(['--model_name=smol', `--model_base_path=${path}`]);
  return { name: 'Tensorlane', model: 'smol', start };
}

function direct(name: string, [program, ...args]: readonly string[]): Contender {
  async function start(): Promise<ChatServer> {
    const [httpPort] = (await freePorts(1)) as [number];
    const command = [program as string, ...args, '--host', '127.0.0.1', '--port', String(httpPort)] as const;
    const env = { ...process.env, ...ENGINE_ENVIRONMENT, HF_HUB_DISABLE_UPDATE_CHECK: '1' };
    return { ...(await startProgram(command, { env }, `http://127.0.0.1:${httpPort}/health`)), httpPort };
  }
  // llama-server takes any name.
  return { name, model: repository, start };
}

async function race(engine: string, contenders: readonly Contender[]): Promise<void> {
  const alone: Footprint[] = [];
  for (const contender of contenders) alone.push(await tryAlone(contender));

  progress(`${engine}: measuring`);
  const servers = await Promise.all(contenders.map((contender) => contender.start()));
  let figures: Figures[];
  try {
    // This warms them up, too.
    for (const [at, { httpPort }] of servers.entries())
      await checkAnswers(contenders[at] as Contender, httpPort);
    figures = await measureRounds(contenders, servers);
  } finally {
    await Promise.all(servers.map((server) => server.stop()));
  }

  const results = contenders.map(({ name }, at) => ({
    name,
    isPeer: at > 0,
    ...(figures[at] as Figures),
    ...(alone[at] as Footprint),
  }));
  type Result = (typeof results)[number];
  const [ours, ...others] = results as [Result, ...Result[]];
  const best = others.reduce((a, b) => (b.perSecond > a.perSecond ? b : a));
  const alike = ({ texts }: Result): string =>
    `${texts.filter((text, at) => text === ours.texts[at]).length} of ${texts.length}`;
  const title = `Eight streams, ${engine}`;
  printTable(
    title,
    ['', 'Tokens/s', 'First token ms', 'CPU ms a token', "Same text as Tensorlane's", 'Start s', 'Peak MB'],
    results.map((each) => [
      ...[each.name, each.perSecond, each.firstTokenMs, each.cpuMs, each.isPeer ? alike(each) : ''],
      ...[each.startSeconds, each.peakBytes / 1e6],
    ]),
  );
  printTargets(`To ${best.name}`, [
    [`${title}: tokens a second`, ours.perSecond / best.perSecond, 'at least', 0.95],
    [`${title}: start`, ours.startSeconds / best.startSeconds, 'at most', 1],
    [`${title}: peak memory`, ours.peakBytes / best.peakBytes, 'at most', 1],
  ]);
  keepForChart(title, 'tokens', [ours, best]);
}

/** In each round the servers take turns at the same chats. The figures are those of all the rounds together. */
async function measureRounds(
  contenders: readonly Contender[],
  servers: readonly ChatServer[],
): Promise<Figures[]> {
  const tallies = servers.map(({ pid, httpPort }, at) => ({
    pid,
    httpPort,
    model: (contenders[at] as Contender).model,
    cpuBefore: cpuSeconds(pid),
    seconds: 0,
    rounds: [] as ChatRound[],
  }));
  for (let round = 0; round < ROUNDS; round++) {
    await takeTurns(tallies, async ({ httpPort, model, rounds }) => {
      const bodies = Array.from({ length: CHATS_PER_ROUND }, (_, at) =>
        chatRequest(
          model,
          promptAt(round * CHATS_PER_ROUND + at),
          MAX_TOKENS[at % MAX_TOKENS.length] as number,
        ),
      );
      rounds.push(await chatSideBySide(httpPort, bodies, STREAMS));
    });
  }
  return tallies.map(({ pid, cpuBefore, seconds, rounds }) => {
    const tokens = rounds.reduce((sum, each) => sum + each.tokens, 0);
    return {
      perSecond: tokens / seconds,
      cpuMs: ((cpuSeconds(pid) - cpuBefore) * 1000) / tokens,
      texts: rounds.flatMap(({ replies }) => replies.map(({ body }) => body.toString())),
    };
  });
}

/** The time to a first token, and the memory under eight streams, with no other server to share pages with. */
async function tryAlone(contender: Contender): Promise<Footprint> {
  progress(`Starting ${contender.name}`);
  const before = performance.now();
  const { pid, httpPort, stop } = await contender.start();
  try {
    await chatSideBySide(httpPort, [chatRequest(contender.model, 'Hello', 1)], 1);
    const startSeconds = (performance.now() - before) / 1000;
    const checking = checkAnswers(contender, httpPort);
    const peakBytes = await peakBytesDuring(pid, checking);
    const { replies } = await checking;
    return { startSeconds, peakBytes, firstTokenMs: median(replies.map(({ firstTokenMs }) => firstTokenMs)) };
  } finally {
    await stop();
  }
}

/**
 * Eight streams at once must give what transformers itself writes. These answers have no near tie. In the open-ended
 * ones of the rounds, rounding depends on which sequences share a step, so two runs of one engine may part ways.
 */
async function checkAnswers({ name, model }: Contender, port: number): Promise<ChatRound> {
  const { chats, max_tokens: maxTokens } = answers as GreedyAnswers;
  const bodies = chats.map(({ prompt }) => chatRequest(model, prompt, maxTokens));
  const round = await chatSideBySide(port, bodies, STREAMS);
  const wrong = round.replies.find(({ body }, at) => body.toString() !== chats[at]?.text);
  if (wrong !== undefined) throw new Error(`A wrong answer from ${name}: ${wrong.body}`);
  return round;
}
