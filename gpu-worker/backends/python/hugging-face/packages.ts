/**
 * What a Hugging Face repository gets when it has no requirements.txt. Serving a task, exporting to ONNX and
 * `transformers serve` all use this one list, so that a machine needs one environment of this size and not three.
 */
export const HUGGING_FACE_PACKAGES: readonly string[] = [
  'torch==2.13.*',
  'torchvision',
  'transformers[serving,sentencepiece]==5.27.*',
  'sentence-transformers==6.3.*',
  'timm==1.0.*',
  'pillow',
  // Its wheel holds FFmpeg's libraries, which decode audio.
  'av',
  'onnx',
  'onnxscript',
  'onnxruntime==1.31.*',
  'numpy',
];
