import { type Child, h } from './dom.ts';

export type Stage = readonly [title: string, detail: string];

export const STARTING: Stage = [
  'Starting a worker',
  'Workers sleep while nobody needs them. Starting one can take a few minutes, and this page carries on by itself.',
];

export interface Progress {
  readonly element: HTMLElement;
  say(stage: Stage): void;
  stop(): void;
}

/** A spinner, what is going on, and for how long. */
export function progress(...tools: Child[]): Progress {
  const [title, detail] = [h('strong', ''), h('span', '')];
  // A screen reader would otherwise read out every second.
  const clock = h('span', { className: 'figure', ariaLive: 'off' }, '0 s');
  const started = performance.now();
  const ticking = setInterval(() => {
    clock.textContent = `${Math.round((performance.now() - started) / 1000)} s`;
  }, 1000);
  return {
    element: h('div', { className: 'blank', role: 'status' }, h('i', 'spinner'), title, detail, clock, tools),
    say(stage: Stage): void {
      if (title.textContent !== stage[0]) title.textContent = stage[0];
      if (detail.textContent !== stage[1]) detail.textContent = stage[1];
    },
    stop: () => clearInterval(ticking),
  };
}
