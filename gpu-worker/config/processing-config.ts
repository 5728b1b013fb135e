import * as z from 'zod';

export const MAX_TEXT_TOKENS = 131_072;
/** In the order in which sentence-transformers joins them. */
export const POOLINGS = ['cls', 'max', 'mean', 'mean_sqrt_len', 'weighted_mean', 'last'] as const;

/** A section of `model.yaml`, in which every key is optional and no other key is allowed. */
export function section<T extends z.ZodRawShape>(shape: T): z.ZodObject<OptionalKeys<T>, z.core.$strict> {
  return z.strictObject(shape).partial();
}

type OptionalKeys<T extends z.ZodRawShape> = { -readonly [Key in keyof T]: z.ZodOptional<T[Key]> };

/** A path that stays inside the folder it is read from. */
const file = z
  .string()
  .regex(
    /^(?!\/)(?!(.*\/)?\.\.(\/|$))[^\\]+$/,
    "must be a path inside the model's folder, such as labels.txt",
  );
const output = z.string().describe("The model's output to read, if it has several.");
const perChannel = (value: z.ZodNumber): z.ZodArray<z.ZodNumber> => z.array(value).min(1).max(4);

const image = section({
  input: z.string().describe('The input that takes pixels, if the model has several.'),
  size: z
    .tuple([z.int().min(1).max(16_384), z.int().min(1).max(16_384)])
    .describe("[height, width], where the input's shape leaves it open."),
  sides: z
    .tuple([z.int().min(1).max(16_384), z.int().min(1).max(16_384)])
    .describe(
      '[short, longest], in place of size. The short side gets this length, unless the other would pass its limit.',
    ),
  resize: z
    .enum(['stretch', 'crop', 'pad'])
    .describe('How an image of other proportions is fitted. Default: stretch.'),
  crop_fraction: z
    .number()
    .positive()
    .max(1)
    .describe("How much of the short side a crop keeps. ImageNet's 224 of 256 is 0.875. Default: 1."),
  crop_rounding: z
    .enum(['torchvision', 'transformers'])
    .describe(
      'Whose centre crop to copy: they can differ by a pixel. Default: torchvision, which timm uses.',
    ),
  interpolation: z.enum(['nearest', 'bilinear', 'bicubic', 'lanczos']).describe('Default: bilinear.'),
  layout: z.enum(['hwc', 'chw']).describe("Channels last or first. Default: from the input's shape."),
  color: z.enum(['rgb', 'bgr', 'gray']).describe('Default: from the number of channels.'),
  range: z
    .tuple([z.number(), z.number()])
    .describe('What black and white become. Default: [0, 1] for floats, [0, 255] for integers.'),
  mean: perChannel(z.number()).describe('Subtracted from each channel, after range.'),
  std: perChannel(z.number().positive()).describe('Divides each channel, after mean.'),
});

const side = z.enum(['left', 'right']);

const text = section({
  tokenizer: file.describe('A Hugging Face tokenizer file. Default: tokenizer.json.'),
  max_length: z
    .int()
    .min(4)
    .max(MAX_TEXT_TOKENS)
    .describe("Tokens kept of each text, special ones included. Default: the model's own limit, or 512."),
  truncation_side: side.describe(
    "The end of a long text that is dropped. Default: the model's own, or right.",
  ),
  truncation: z
    .enum(['longest_first', 'only_first', 'only_second'])
    .describe("Which text of a long pair is cut. Default: the tokenizer's own, or longest_first."),
  padding_side: side.describe("The end of a text that is padded. Default: the model's own, or right."),
  prompt: z.string().describe("Goes before every text. Default: the model's default prompt, if any."),
  lowercase: z
    .boolean()
    .describe('Lowers texts before the tokenizer reads them. Default: as in sentence_bert_config.json.'),
  prompts: z
    .record(z.string().min(1), z.string())
    .describe('Prompts by name. An instance\'s "prompt_name" chooses one in place of the default.'),
  pair: z
    .union([z.boolean(), z.literal('optional')], { error: 'must be true, false or optional' })
    .describe('Takes two texts, "text" and "text_pair", as a reranker does. With optional, one is enough.'),
  inputs: section({ ids: z.string(), mask: z.string(), types: z.string() }).describe(
    "The model's inputs, if they are not input_ids, attention_mask and token_type_ids.",
  ),
});

const names = z
  .union([file, z.array(z.union([z.string(), z.number(), z.boolean()])).min(1)])
  .describe('Class names in order: a list, a text file with one a line, or a JSON file with id2label.');

const classes = section({
  output,
  names,
  top: z.int().min(1).describe('How many classes to give, best first. Default: 5.'),
  best: z.boolean().describe('Also gives the best class alone, as "label" and "score". Default: false.'),
  activation: z
    .enum(['none', 'softmax', 'sigmoid'])
    .describe('Turns logits into probabilities. Default: none.'),
});

const embedding = section({
  output,
  pooling: z
    .union([z.enum(POOLINGS), z.array(z.enum(POOLINGS)).min(1)])
    .describe("How the tokens' vectors become one. A list joins several. Default: the model's own, or mean."),
  normalize: z.boolean().describe('Scales each embedding to length 1. Default: as in modules.json, or true.'),
  dimensions: z.int().min(1).describe('Keeps only so many values, from the first. Default: all.'),
});

const score = section({
  output,
  activation: z.enum(['none', 'sigmoid']).describe('Turns a logit into a probability. Default: none.'),
});

const entities = section({
  output,
  names: names.describe("The tokens' labels in order, such as O, B-PER and I-PER. Default: config.json."),
  aggregation: z
    .enum(['none', 'simple', 'first', 'average', 'max'])
    .describe("How tokens are joined into entities, as transformers' aggregation_strategy. Default: simple."),
});

const boxes = section({
  names: names.describe('Class names in order. Default: config.json.'),
  threshold: z.number().min(0).max(1).describe('The score above which a box is given. Default: 0.5.'),
});

const mask = section({
  output,
  names,
  layout: z.enum(['hwc', 'chw']).describe('Classes last or first. Default: the shorter end.'),
  threshold: z
    .number()
    .describe('For an output with one score a pixel, the score above which it is class 1. Default: 0.5.'),
});

/** A key with nothing after it, which YAML reads as null, turns the step on with its defaults. */
function step<T extends z.ZodObject>(schema: T, description: string): z.ZodOptional<z.ZodNullable<T>> {
  return schema.nullable().optional().describe(description);
}

/** The keys of `model.yaml` that say what happens before and after the model runs. */
export const processingShape = {
  image: step(image, 'Take an encoded image instead of pixels.'),
  text: step(text, 'Take raw text instead of token ids.'),
  classes: step(classes, 'Answer with the best class names and their scores.'),
  embedding: step(embedding, 'Answer with one pooled vector.'),
  score: step(score, 'Answer with one number, as a reranker does.'),
  entities: step(entities, 'Answer with the entities in a text, and where each starts and ends.'),
  boxes: step(boxes, 'Answer with a box, a label and a score for each object in an image.'),
  mask: step(mask, 'Answer with a PNG whose pixels are class numbers.'),
};

export type ProcessingConfig = z.infer<z.ZodObject<typeof processingShape>>;
export type ImageStep = z.infer<typeof image>;
export type TextStep = z.infer<typeof text>;
export type ClassesStep = z.infer<typeof classes>;
export type EmbeddingStep = z.infer<typeof embedding>;
export type Pooling = (typeof POOLINGS)[number];
export type ScoreStep = z.infer<typeof score>;
export type EntitiesStep = z.infer<typeof entities>;
export type BoxesStep = z.infer<typeof boxes>;
export type MaskStep = z.infer<typeof mask>;

const STEP_NAMES = Object.keys(processingShape) as (keyof ProcessingConfig)[];

/** The steps that `config` sets. Each goes over the one of its name in `below`, key by key. */
export function stepSettings(config: ProcessingConfig, below: ProcessingConfig = {}): ProcessingConfig {
  const set = STEP_NAMES.filter((name) => config[name] !== undefined || below[name] !== undefined);
  return Object.fromEntries(set.map((name) => [name, { ...below[name], ...config[name] }]));
}
