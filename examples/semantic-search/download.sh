#!/usr/bin/env bash
# Downloads all-MiniLM-L6-v2 (90 MB) as version 1 of the model "minilm".
set -euo pipefail
cd "$(dirname "$0")/models/minilm"

# download REPOSITORY FILE [NAME]
download() {
  local target="1/${3:-$2}"
  [ -e "$target" ] && return
  mkdir -p "$(dirname "$target")"
  # Under a hidden name until it is whole, so that a running server never sees half of it.
  curl --fail --location --retry 3 --progress-bar --output 1/.partial \
    "${HF_ENDPOINT:-https://huggingface.co}/$1/resolve/main/$2"
  mv 1/.partial "$target"
}

for file in tokenizer.json sentence_bert_config.json modules.json 1_Pooling/config.json; do
  download sentence-transformers/all-MiniLM-L6-v2 "$file"
done
download Xenova/all-MiniLM-L6-v2 onnx/model.onnx model.onnx
