#!/usr/bin/env bash
# Runs Jest on what is already built. Arguments go to Jest: `bash scripts/test.sh batcher`.
set -euo pipefail
cd "$(dirname "$0")/.."
# Jest gives tests a copy of the environment, which native code does not see.
export TF_CPP_MIN_LOG_LEVEL=3
export TF_ENABLE_ONEDNN_OPTS=0
# Python environments are installed uncompiled, and would compile their imports at every start.
unset PYTHONDONTWRITEBYTECODE
# The tests start the command line some hundreds of times.
export NODE_COMPILE_CACHE=$PWD/node_modules/.cache/node
exec node --experimental-vm-modules --no-warnings node_modules/jest/bin/jest.js "$@"
