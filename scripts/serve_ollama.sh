#!/usr/bin/env bash
# Serve SmolLM2 with Ollama on loopback, for the live tests and the live benchmark.
#
#   scripts/serve_ollama.sh [SIZE...]     sizes: 135M, 360M (the default), 1.7B
#
# The models are named smollm2-360m and so on. 1.7B also gives smollm2-1.7b-tools, which calls tools.
# Ctrl-C stops the server.
# Needs uv, and either ollama or micromamba. The weights come from Hugging Face,
# so this also works where Ollama's own library cannot be reached.
set -euo pipefail

store=${SHIELD_OLLAMA_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/output-shield}
export OLLAMA_HOST=127.0.0.1:${SHIELD_OLLAMA_PORT:-11434} OLLAMA_MODELS=$store/models OLLAMA_NO_CLOUD=1
export PATH=$PATH:$store/ollama/bin
mkdir -p "$OLLAMA_MODELS"

command -v ollama >/dev/null || micromamba create -y -q -p "$store/ollama" -c conda-forge 'ollama=*=cpu*'

ollama serve >"$store/server.log" 2>&1 &
server=$!
trap 'kill "$server" 2>/dev/null' EXIT
for _ in $(seq 60); do
  sleep 1
  kill -0 "$server" 2>/dev/null || { cat "$store/server.log" >&2; exit 1; }
  ollama list >/dev/null 2>&1 && break
done

for size in "${@:-360M}"; do
  name=smollm2-$(tr '[:upper:]' '[:lower:]' <<<"$size")
  ollama show "$name" >/dev/null 2>&1 && continue
  # --local-dir gives real files; Ollama does not follow the cache's symbolic links.
  uv tool run --from huggingface_hub hf download "HuggingFaceTB/SmolLM2-$size-Instruct" \
    --include '*.json' --include '*.safetensors' --include '*.txt' --local-dir "$store/$name"
  echo "FROM $store/$name" >"$store/Modelfile"
  ollama create "$name" -q q8_0 -f "$store/Modelfile"
done
ollama show smollm2-1.7b >/dev/null 2>&1 && ollama create smollm2-1.7b-tools -f "$(dirname "$0")/tools.Modelfile"

echo "Serving on http://$OLLAMA_HOST"
wait "$server"
