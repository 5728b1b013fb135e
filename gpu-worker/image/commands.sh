#!/usr/bin/env bash
# Every command of the image. It is installed under each of the names below.
set -euo pipefail
bin=$(dirname "$(readlink -f "$0")")

case $(basename "$0") in
  tensorlane)
    exec node "$bin/../app/dist/tensorlane.js" "$@"
    ;;
  tensorlane-lane)
    exec node "$bin/../app/dist/lane.js"
    ;;
  tensorflow_model_server | tritonserver)
    exec "$bin/tensorlane" serve --host 0.0.0.0 "$@"
    ;;
  tensorlane-entrypoint)
    # Flags alone, or nothing, is how the TensorFlow Serving image is run.
    if [[ $# -eq 0 || $1 == -* ]]; then
      export MODEL_BASE_PATH=${MODEL_BASE_PATH:-/models} MODEL_NAME=${MODEL_NAME:-model}
      exec "$bin/tensorflow_model_server" "$@"
    fi
    case $1 in
      serve) exec "$bin/tensorlane" serve --host 0.0.0.0 "${@:2}" ;;
      inspect | predict | convert | bench | doctor | help) exec "$bin/tensorlane" "$@" ;;
      *) exec "$@" ;;
    esac
    ;;
  tensorlane-ready)
    # tensorlane-ready [PORT]: succeeds if the worker is ready. The image has no curl, and Node is slow to start.
    exec 3<>"/dev/tcp/127.0.0.1/${1:-8501}"
    printf 'GET /v2/health/ready HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n' >&3
    read -r -t 5 _ status _ <&3
    [[ $status == 200 ]]
    ;;
esac
