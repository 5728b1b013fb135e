/** Every setting is in one of these stacks. */
import { CHOICES, testStacks } from './choices.ts';

const length = Math.max(...CHOICES.map((options) => options.length));
testStacks(Array.from({ length }, (_, row) => CHOICES.map((options) => row % options.length)));
