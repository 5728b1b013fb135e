#!/usr/bin/env bash
# Downloads all-MiniLM-L6-v2 (90 MB) as version 1 of the model "minilm".
set -euo pipefail
cd "$(dirname "$0")/models/minilm"
mkdir -p 1
for file in tokenizer.json onnx/model.onnx; do
  target="1/$(basename "$file")"
  [ -e "$target" ] && continue
  # Under a hidden name until it is whole, so that a running server never sees half of it.
  curl --fail --location --retry 3 --progress-bar --output 1/.partial \
    "${HF_ENDPOINT:-https://huggingface.co}/Xenova/all-MiniLM-L6-v2/resolve/main/$file"
  mv 1/.partial "$target"
done
