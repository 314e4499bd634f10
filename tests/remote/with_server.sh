#!/usr/bin/env bash
# Run a command against a fresh NDIF server's sandbox, with this package installed from its wheel.
set -euo pipefail
HERE=$(cd "$(dirname "$0")" && pwd)
SCRATCH=$(mktemp -d)
trap 'rm -r "$SCRATCH"' EXIT

python -m build --wheel --outdir "$SCRATCH" "$HERE/../.." >/dev/null
python -m pip install -q --no-deps --target "$SCRATCH/site" "$SCRATCH"/*.whl
# The server reads the model from the cache that this fills.
hf download HuggingFaceTB/SmolLM2-135M-Instruct --include '*.json' --include '*.txt' --include model.safetensors >/dev/null

bash "$HERE/server.sh" install
trap 'bash "$HERE/server.sh" stop; rm -r "$SCRATCH"' EXIT
bash "$HERE/server.sh" start
PYTHONSAFEPATH=1 PYTHONPATH=$SCRATCH/site NDIF_HOST=http://127.0.0.1:8001 NDIF_API_KEY=an-ordinary-key "$@"
