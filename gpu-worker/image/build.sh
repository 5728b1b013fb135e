#!/usr/bin/env bash
# The steps of the Dockerfile. All but `tools` and `user` write only under $IMAGE_ROOT.
set -euo pipefail
root=${IMAGE_ROOT:-/opt/tensorlane}

# What fetching the runtimes needs. None of it reaches the final image.
tools() {
  apt-get update --quiet
  apt-get install --yes --quiet --no-install-recommends ca-certificates g++ python3 python3-pip
}

# app SOURCE: installs the package from its sources if they are there, or else from its dist/.
app() {
  local source=$1 name
  if [[ -f $source/scripts/build.ts ]]; then
    (cd "$source" && npm ci --ignore-scripts --no-audit --no-fund && npm run build)
  fi
  mkdir -p "$root/app" "$root/bin"
  cp -R "$source/package.json" "$source/dist" "$source/gpu-worker/image/build.sh" "$root/app/"
  mv "$root/app/dist/image-lock.json" "$root/app/package-lock.json"
  (cd "$root/app" && npm ci --omit=dev --omit=peer --ignore-scripts --no-audit --no-fund)
  chmod -R a+rX "$root/app"
  for name in tensorlane tensorlane-entrypoint tensorlane-ready tensorflow_model_server tritonserver; do
    install -m 755 "$source/gpu-worker/image/commands.sh" "$root/bin/$name"
  done
}

# runtimes NAME...: fetches those that are TensorFlow or in $EXTRA_RUNTIMES, for $VARIANT.
runtimes() {
  local cuda name
  case $VARIANT in
    gpu) cuda=--cuda ;;
    cpu) cuda=--no-cuda ;;
    *) echo "VARIANT is \"$VARIANT\", but must be gpu or cpu." >&2 && exit 1 ;;
  esac
  mkdir -p "$root/cache/runtimes"
  for name in "$@"; do
    [[ " tensorflow ${EXTRA_RUNTIMES-} " == *" $name "* ]] || continue
    TENSORLANE_CACHE_DIR=$root/cache "$root/bin/tensorlane" runtimes "$name" "$cuda"
  done
}

# The worker may cache models, whichever user it runs as, and cannot change its code or its runtimes.
user() {
  useradd --uid 10001 --create-home --shell /usr/sbin/nologin tensorlane
  chmod 1777 "$root/cache"
  # Where manifests written for the TensorFlow Serving and Triton images expect their programs.
  mkdir -p /opt/tritonserver/bin
  ln -s "$root/bin/tritonserver" /opt/tritonserver/bin/
  ln -s "$root/bin/tensorflow_model_server" /usr/bin/
}

case ${1-} in
  tools | app | runtimes | user) "$@" ;;
  *) echo 'usage: build.sh tools | app SOURCE | runtimes NAME... | user' >&2 && exit 2 ;;
esac
