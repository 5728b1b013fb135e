#!/usr/bin/env bash
# The Dockerfile's steps that fetch runtimes. A change to this file has every builder fetch them again.
set -euo pipefail
installer=$(dirname "$0")/image-installer.mjs
# A layer is a folder that is copied over the image's root.
cache=opt/tensorlane/cache

# What fetching the runtimes needs. None of it reaches the final image.
tools() {
  apt-get update --quiet
  apt-get install --yes --quiet --no-install-recommends ca-certificates g++ python3 python3-pip
}

# tensorflow FOLDER: makes three layers there, of about the same size. Only for a GPU are all three filled.
tensorflow() {
  if [[ $VARIANT == slim ]]; then
    fetch "$1/tensorflow" tokenizers tfjs
    # TF.js fetches TensorFlow, for the headers that its binding is compiled against.
    rm -rf "$1/tensorflow/$cache"/runtimes/tensorflow-*
  else
    fetch "$1/tensorflow" tensorflow tokenizers tensorflow-text tfjs
  fi
  move_libraries "$1/tensorflow" "$1/cudnn" cudnn cufft curand
  move_libraries "$1/tensorflow" "$1/cublas" cublas cusolver cusparse
  clear_times "$1"
}

# onnx FOLDER: makes one layer there.
onnx() {
  fetch "$1/onnx" onnx
  clear_times "$1"
}

# fetch LAYER NAME...: fetches those that are TensorFlow, tokenizers or in $EXTRA_RUNTIMES, for $VARIANT.
fetch() {
  local cuda name
  case $VARIANT in
    gpu) cuda=1 ;;
    cpu | slim) cuda=0 ;;
    *) echo "VARIANT is \"$VARIANT\", but must be gpu, cpu or slim." >&2 && exit 1 ;;
  esac
  mkdir -p "$1/$cache/runtimes"
  for name in "${@:2}"; do
    [[ " tensorflow tokenizers ${EXTRA_RUNTIMES-} " == *" $name "* ]] || continue
    TENSORLANE_CACHE_DIR=$1/$cache TENSORLANE_CUDA=$cuda node "$installer" "$name"
  done
}

# move_libraries FROM TO NAME...: moves those of NVIDIA's libraries to the same place in another layer.
move_libraries() {
  local nvidia name
  mkdir -p "$2/$cache"
  [[ $VARIANT == gpu ]] || return 0
  nvidia=$(cd "$1" && echo "$cache"/runtimes/tensorflow-cuda-*/nvidia)
  mkdir -p "$2/$nvidia"
  for name in "${@:3}"; do mv "$1/$nvidia/$name" "$2/$nvidia/"; done
}

# A layer's digest covers its files' times. Without them, a builder with no cache makes the layers that the
# registry already has.
clear_times() {
  find "$1" -exec touch --no-dereference --date=@1 {} +
}

case ${1-} in
  tools | tensorflow | onnx) "$@" ;;
  *) echo 'usage: runtimes.sh tools | tensorflow FOLDER | onnx FOLDER' >&2 && exit 2 ;;
esac
