/** ONNX graphs with seeded weights, which need no download and no Python. Each has one output, `y`. */
import {
  encode,
  makeModel,
  makeNode,
  makeValue,
  type Node,
  TYPE_NUMBERS,
} from '../../gpu-worker/backends/onnx/onnx-file.ts';
import { seededRandom } from '../../gpu-worker/tensor/sample.ts';
import {
  bytesOf,
  elementCount,
  fromNumbers,
  type NumericTensor,
  type Shape,
} from '../../gpu-worker/tensor/tensor.ts';

type Attributes = Readonly<Record<string, number | readonly number[]>>;

/** Its methods add a tensor, and give its name. */
class GraphBuilder {
  private readonly nodes: Node[] = [];
  private readonly initializers: Uint8Array[] = [];
  private readonly inputs: Uint8Array[] = [];
  private readonly random: () => number = seededRandom(0);

  /** It takes any number of rows. */
  input(name: string, dtype: 'float32' | 'int64', row: Shape): string {
    this.inputs.push(makeValue(name, dtype, [-1, ...row]));
    return name;
  }

  op(op: string, inputs: readonly string[], attributes?: Attributes): string {
    const name = `${op}_${this.nodes.length}`;
    this.nodes.push(makeNode(op, inputs, name, attributes));
    return name;
  }

  /** Spread evenly, with this standard deviation. */
  weights(shape: Shape, deviation: number, mean = 0): string {
    const data = new Float32Array(elementCount(shape));
    const width = deviation * Math.sqrt(12);
    for (let at = 0; at < data.length; at++) data[at] = mean + (this.random() - 0.5) * width;
    return this.constant({ dtype: 'float32', shape, data });
  }

  scalar(value: number, dtype: 'float32' | 'int64' = 'float32'): string {
    return this.constant(fromNumbers(dtype, [], [value]));
  }

  integers(values: readonly number[]): string {
    return this.constant(fromNumbers('int64', [values.length], values));
  }

  /** The bytes of the file. */
  finish(output: string, row: Shape): Uint8Array {
    const { initializers, inputs } = this;
    const nodes = [...this.nodes, makeNode('Identity', [output], 'y')];
    const outputs = [makeValue('y', 'float32', [-1, ...row])];
    return makeModel({ name: 'gpu-check', nodes, initializers, inputs, outputs });
  }

  private constant(tensor: NumericTensor): string {
    const name = `constant_${this.initializers.length}`;
    const type = TYPE_NUMBERS[tensor.dtype];
    this.initializers.push(encode('Tensor', { name, type, dims: tensor.shape, rawData: bytesOf(tensor) }));
    return name;
  }
}

const BIAS_DEVIATION = 0.02;

/** ResNet-50 as torchvision exports it, with each batch normalization folded into its convolution. */
export function resNet50(side: number): Uint8Array {
  const graph = new GraphBuilder();
  const relu = (x: string): string => graph.op('Relu', [x]);

  /** A gain of √2 makes up for a ReLU, so that activations keep their size, well within float16's range. */
  function convolve(
    x: string,
    from: number,
    to: number,
    size: number,
    stride = 1,
    gain = Math.SQRT2,
  ): string {
    const filter = graph.weights([to, from, size, size], gain / Math.sqrt(from * size * size));
    return graph.op('Conv', [x, filter, graph.weights([to], BIAS_DEVIATION)], {
      kernel_shape: [size, size],
      strides: [stride, stride],
      pads: Array(4).fill(size >> 1),
    });
  }

  let x = relu(convolve(graph.input('images', 'float32', [3, side, side]), 3, 64, 7, 2));
  x = graph.op('MaxPool', [x], { kernel_shape: [3, 3], strides: [2, 2], pads: [1, 1, 1, 1] });
  let channels = 64;
  for (const [stage, blocks] of [3, 4, 6, 3].entries()) {
    const width = 64 << stage;
    for (let block = 0; block < blocks; block++) {
      const stride = stage > 0 && block === 0 ? 2 : 1;
      const narrow = relu(convolve(relu(convolve(x, channels, width, 1)), width, width, 3, stride));
      // Sixteen branches are summed, so each adds only a little.
      const branch = convolve(narrow, width, 4 * width, 1, 1, 0.4);
      x = relu(graph.op('Add', [branch, block === 0 ? convolve(x, channels, 4 * width, 1, stride) : x]));
      channels = 4 * width;
    }
  }
  const features = graph.op('Flatten', [graph.op('GlobalAveragePool', [x])]);
  const head = [graph.weights([1000, channels], channels ** -0.5), graph.weights([1000], BIAS_DEVIATION)];
  return graph.finish(graph.op('Gemm', [features, ...head], { transB: 1 }), [1000]);
}

/** One convolution and one matrix product. */
export function tinyConvolution(side: number): Uint8Array {
  const graph = new GraphBuilder();
  const images = graph.input('images', 'float32', [3, side, side]);
  const features = graph.op('Flatten', [graph.op('Conv', [images, graph.weights([4, 3, 3, 3], 0.2)])]);
  const width = 4 * (side - 2) ** 2;
  return graph.finish(graph.op('MatMul', [features, graph.weights([width, 10], width ** -0.5)]), [10]);
}

export interface BertSize {
  readonly layers: number;
  readonly width: number;
  readonly heads: number;
  readonly vocabulary: number;
  /** In each row. */
  readonly tokens: number;
}

/** BERT as transformers exports it, up to its pooled output. */
export function bert({ layers, width, heads, vocabulary, tokens }: BertSize): Uint8Array {
  const graph = new GraphBuilder();
  const add = (a: string, b: string): string => graph.op('Add', [a, b]);
  const multiply = (a: string, b: string): string => graph.op('Mul', [a, b]);
  const divide = (x: string, by: number): string => graph.op('Div', [x, graph.scalar(by)]);
  const reshape = (x: string, ...shape: number[]): string => graph.op('Reshape', [x, graph.integers(shape)]);
  const lookUp = (rows: number, indices: string, deviation: number): string =>
    graph.op('Gather', [graph.weights([rows, width], deviation), indices]);
  const normalize = (x: string): string =>
    graph.op('LayerNormalization', [
      x,
      graph.weights([width], 0.1, 1),
      graph.weights([width], BIAS_DEVIATION),
    ]);
  const dense = (x: string, from: number, to: number, gain = 1): string =>
    add(
      graph.op('MatMul', [x, graph.weights([from, to], gain / Math.sqrt(from))]),
      graph.weights([to], BIAS_DEVIATION),
    );
  const gelu = (x: string): string =>
    multiply(multiply(x, add(graph.op('Erf', [divide(x, Math.SQRT2)]), graph.scalar(1))), graph.scalar(0.5));

  const words = lookUp(vocabulary, graph.input('input_ids', 'int64', [tokens]), 1);
  const mask = graph.op('Unsqueeze', [
    graph.input('attention_mask', 'int64', [tokens]),
    graph.integers([1, 2]),
  ]);
  const segments = lookUp(2, graph.input('token_type_ids', 'int64', [tokens]), 0.2);
  const positions = lookUp(512, graph.integers([...Array(tokens).keys()]), 0.2);
  const masked = graph.op('Sub', [graph.scalar(1), graph.op('Cast', [mask], { to: TYPE_NUMBERS.float32 })]);
  const penalty = multiply(masked, graph.scalar(-10_000));

  function attend(x: string): string {
    const project = (...perm: number[]): string =>
      graph.op('Transpose', [reshape(dense(x, width, width), 0, 0, heads, width / heads)], { perm });
    const scores = divide(
      graph.op('MatMul', [project(0, 2, 1, 3), project(0, 2, 3, 1)]),
      Math.sqrt(width / heads),
    );
    const shares = graph.op('Softmax', [add(scores, penalty)], { axis: -1 });
    const mixed = graph.op('MatMul', [shares, project(0, 2, 1, 3)]);
    return reshape(graph.op('Transpose', [mixed], { perm: [0, 2, 1, 3] }), 0, 0, width);
  }

  let x = normalize(add(add(words, segments), positions));
  for (let layer = 0; layer < layers; layer++) {
    // With branches at full gain, the layers would bring every text to nearly the same answer.
    x = normalize(add(dense(attend(x), width, width, 0.5), x));
    x = normalize(add(dense(gelu(dense(x, width, 4 * width)), 4 * width, width, 0.5), x));
  }
  const first = graph.op('Gather', [x, graph.scalar(0, 'int64')], { axis: 1 });
  return graph.finish(graph.op('Tanh', [dense(first, width, width, 0.5)]), [width]);
}

/** Looks up the row after each id. The addition hides the table's size from the server. */
export function shiftedLookUp(rows: number): Uint8Array {
  const graph = new GraphBuilder();
  const shifted = graph.op('Add', [graph.input('input_ids', 'int64', [1]), graph.scalar(1, 'int64')]);
  return graph.finish(graph.op('Gather', [graph.weights([rows, 8], 1), shifted]), [1, 8]);
}
