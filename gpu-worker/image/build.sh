#!/usr/bin/env bash
# The Dockerfile's steps that install the worker. All but `user` write only under SOURCE and $IMAGE_ROOT.
set -euo pipefail
root=${IMAGE_ROOT:-/opt/tensorlane}

# bundle SOURCE: builds dist/ in a clone. An installed package has no sources, and comes with it.
bundle() {
  [[ -f $1/scripts/build.ts ]] || return 0
  cd "$1"
  npm ci --ignore-scripts --no-audit --no-fund
  npm run build
}

# app SOURCE: installs the package from its dist/.
app() {
  local source=$1 name
  mkdir -p "$root/app" "$root/bin"
  cp -R "$source/package.json" "$source/dist" "$source/gpu-worker/image/build.sh" "$root/app/"
  mv "$root/app/dist/image-lock.json" "$root/app/package-lock.json"
  (cd "$root/app" && npm ci --omit=dev --omit=peer --ignore-scripts --no-audit --no-fund)
  chmod -R a+rX "$root/app"
  for name in tensorlane tensorlane-entrypoint tensorlane-lane tensorlane-ready tensorflow_model_server tritonserver; do
    install -m 755 "$source/gpu-worker/image/commands.sh" "$root/bin/$name"
  done
}

# The worker may cache models and add runtimes, whichever user it runs as, and cannot change what the image holds.
user() {
  useradd --uid 10001 --create-home --shell /usr/sbin/nologin tensorlane
  chmod 1777 "$root/cache" "$root/cache/runtimes"
  # Where manifests written for the TensorFlow Serving and Triton images expect their programs.
  mkdir -p /opt/tritonserver/bin
  ln -s "$root/bin/tritonserver" /opt/tritonserver/bin/
  ln -s "$root/bin/tensorflow_model_server" /usr/bin/
}

# Fails unless each CUDA build finds all of NVIDIA's libraries, which takes no driver.
check() {
  local names=(tensorflow) name
  [[ $VARIANT == gpu ]] || return 0
  for name in onnx tfjs; do
    [[ " ${EXTRA_RUNTIMES-} " != *" $name "* ]] || names+=("$name")
  done
  TENSORLANE_CACHE_DIR=$root/cache "$root/bin/tensorlane" doctor --libraries "${names[@]}"
}

case ${1-} in
  bundle | app | user | check) "$@" ;;
  *) echo 'usage: build.sh bundle SOURCE | app SOURCE | user | check' >&2 && exit 2 ;;
esac
