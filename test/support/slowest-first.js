/** On a fresh clone Jest has no timings, and a long file that starts late runs on alone at the end. */
import Sequencer from '@jest/test-sequencer';

const SLOWEST =
  /(release\/install|image\/build|export-version|transformers-serve|dev-lane|lane\/runtimes|gpu-check)(\.full)?\.test\.ts$/;

export default class SlowestFirst extends Sequencer {
  async sort(tests) {
    const sorted = await super.sort(tests);
    return sorted.sort((a, b) => SLOWEST.test(b.path) - SLOWEST.test(a.path));
  }
}
