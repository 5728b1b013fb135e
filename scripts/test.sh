#!/usr/bin/env bash
# Runs Jest on what is already built. Arguments go to Jest: `bash scripts/test.sh batcher`.
set -euo pipefail
cd "$(dirname "$0")/.."
exec node --experimental-vm-modules --no-warnings node_modules/jest/bin/jest.js "$@"
