#!/bin/sh
# Installs what the live tests drive into .tools/live. A step that has finished is not repeated.
# Needs npm, and micromamba (https://mamba.readthedocs.io) for llama.cpp. About 9 GB.
set -eu
project=$(cd "$(dirname "$0")/../.." && pwd)
live=$project/.tools/live
uv=$project/.tools/uv/bin/uv
mkdir -p "$live/done" "$live/bin"

step() {
    [ -e "$live/done/$1" ] && return
    echo "Installing: $1" >&2
    "$1"
    touch "$live/done/$1"
}

node_agents() {
    npm install --prefix "$live/node" --no-audit --no-fund --loglevel error \
        @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 @google/gemini-cli@0.72.0 opencode-ai@1.19.5
    for name in claude codex gemini opencode; do
        ln -sf "$live/node/node_modules/.bin/$name" "$live/bin/$name"
    done
}

aider() {
    "$uv" venv --quiet --clear --python "${AIDER_PYTHON:-python3}" "$live/aider"
    "$uv" pip install --quiet --python "$live/aider" aider-chat==0.86.2
    ln -sf "$live/aider/bin/aider" "$live/bin/aider"
}

# The locked `local` extra is 3 GB of CUDA wheels. For a CPU build, point pip at one: PIP_FIND_LINKS, or
# PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cpu.
torch_venv() {
    python3 -m venv "$live/torch"
    "$live/torch/bin/pip" install --quiet --no-compile torch==2.13.0
    "$uv" pip install --quiet --python "$live/torch" transformers gguf pytest hypothesis --editable "$project"
}

llama_cpp() {
    micromamba create --quiet --yes --prefix "$live/llama" --channel conda-forge 'llama.cpp=*=cpu*'
}

fetch_model() {
    HF_HOME=$live/huggingface "$live/torch/bin/python" "$project/tests/live/fetch_model.py" "$@"
}

models() {
    fetch_model HuggingFaceTB/SmolLM2-135M-Instruct
    fetch_model HuggingFaceTB/SmolLM2-360M-Instruct "$live/SmolLM2-360M.gguf"
    fetch_model HuggingFaceTB/SmolLM2-1.7B-Instruct
}

for name in node_agents aider torch_venv llama_cpp models; do
    step $name
done
