#!/usr/bin/env bash
# Installs the packages, builds, and fetches TensorFlow (unless --no-runtimes). Quick when nothing has changed.
set -euo pipefail
cd "$(dirname "$0")/.."

if ! cmp --silent package-lock.json node_modules/.installed-lock.json; then
  echo 'Installing packages' >&2
  npm ci --ignore-scripts --no-audit --no-fund --loglevel error >&2
  cp package-lock.json node_modules/.installed-lock.json
fi
npm run --silent build
[[ ${1-} == --no-runtimes ]] || node dist/tensorlane.js runtimes tensorflow >/dev/null
