/** The metrics that only a text generator has. */
import type { GenerationEvent } from '../backends/backend.ts';
import type { Metrics, Recorder } from '../platform/metrics.ts';

const SERIES = ['PromptTokens', 'GeneratedTokens', 'FirstTokenLatency', 'TokenLatency'] as const;

export class TokenMeter {
  private readonly series: Readonly<Record<(typeof SERIES)[number], Recorder>>;

  constructor(metrics: Metrics, model: string) {
    const entries = SERIES.map((metric) => [metric, metrics.series(metric, { model })]);
    this.series = Object.fromEntries(entries);
  }

  /**
   * Passes events on. A piece counts as a token as it comes, so that the rate is even and an answer that is left halfway
   * counts too. The engine's own count makes up the rest at the end. A job's answer comes whole, so it is not timed.
   */
  async *measure(events: AsyncIterable<GenerationEvent>, live: boolean): AsyncGenerator<GenerationEvent> {
    const { PromptTokens, GeneratedTokens, FirstTokenLatency, TokenLatency } = this.series;
    const start = performance.now();
    let firstAt: number | undefined;
    let pieces = 0;
    for await (const event of events) {
      if (firstAt === undefined) {
        firstAt = performance.now();
        if (live) FirstTokenLatency(firstAt - start);
      }
      if (event.type === 'end') {
        const { promptTokens, completionTokens } = event;
        PromptTokens(promptTokens);
        GeneratedTokens(Math.max(0, completionTokens - pieces));
        if (live && completionTokens > 1)
          TokenLatency((performance.now() - firstAt) / (completionTokens - 1));
      } else {
        pieces++;
        GeneratedTokens(1);
      }
      yield event;
    }
  }
}
