#!/bin/sh
# Verifies and unpacks the parts beside this file, and runs Tensorlane's GPU check. Arguments go to the check.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
root=$here/unpacked
hashes='@HASHES@'

(
  cd "$here"
  if ! echo "$hashes" | sha256sum --check --quiet >&2; then
    echo "Those parts are missing or damaged. Copy them to $here again." >&2
    exit 1
  fi
  rm -rf "$root"
  mkdir "$root"
  echo "$hashes" | while read -r _ part; do cat "$part"; done | tar -xz --no-same-owner -C "$root"
)

# NVIDIA's libraries come from PyTorch. Their package, `nvidia`, may lie in several places, and holds either
# cu13/lib or a folder for each library. Links to them all go where ONNX Runtime looks.
libraries=$(echo "$root"/cache/runtimes/onnxruntime-cuda-*)/nvidia/cu13/lib
if places=$(python3 -c 'import nvidia; print(*nvidia.__path__, sep="\n")' 2>/dev/null); then
  mkdir -p "$libraries"
  echo "$places" | while read -r place; do
    # Where two have one name, the first stays.
    for library in "$place"/cu13/lib/lib*.so* "$place"/*/lib/lib*.so*; do
      [ ! -e "$library" ] || [ -e "$libraries/${library##*/}" ] || ln -s "$library" "$libraries/"
    done
  done
else
  echo 'python3 has no "nvidia" package, which PyTorch for CUDA 13 brings. Only --cpu can pass.' >&2
fi

export TENSORLANE_CACHE_DIR="$root/cache" TENSORLANE_CUDA=1
# With no network, no Python can be fetched.
export TENSORLANE_PYTHON="${TENSORLANE_PYTHON:-python3}"
# conda's Node looks for this file where it was installed, and does not start if that folder is closed to this user.
export OPENSSL_CONF=/dev/null
exec "$root/node/bin/node" "$root/app/gpu-check/gpu-check.mjs" "$@"
