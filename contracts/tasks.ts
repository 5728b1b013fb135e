/** What a model is for, in the words of Hugging Face's Hub. */

/** The tasks whose inputs and answers are the same whichever runtime serves them. A repository may have any other. */
export type KnownTask =
  | 'feature-extraction'
  | 'text-ranking'
  | 'text-classification'
  | 'token-classification'
  | 'image-feature-extraction'
  | 'image-classification'
  | 'object-detection'
  | 'automatic-speech-recognition'
  | 'text-generation';

export type Task = KnownTask | (string & {});

/** What tells the task, in a worker's signature or in its documentation. */
interface Described {
  readonly task?: string;
  readonly takes?: string;
  readonly gives?: readonly string[];
  readonly inputs: readonly { readonly name: string }[];
}

/** By what a signature takes, and the answer that it gives. */
const TASKS: Readonly<Record<string, KnownTask>> = {
  'text embedding': 'feature-extraction',
  'text classes': 'text-classification',
  'text entities': 'token-classification',
  'image embedding': 'image-feature-extraction',
  'image classes': 'image-classification',
  'image boxes': 'object-detection',
};

/** The task that a signature states, or else the one that its steps amount to. */
export function taskOf(signature: Described | undefined): Task | undefined {
  if (signature === undefined) return undefined;
  const { task, takes, gives = [], inputs } = signature;
  if (task !== undefined) return task;
  const takesPairs = takes === 'text' && inputs.some(({ name }) => name === 'text_pair');
  if (takesPairs && gives.every((answer) => answer === 'score')) return 'text-ranking';
  return gives.map((answer) => TASKS[`${takes} ${answer}`]).find(Boolean);
}
