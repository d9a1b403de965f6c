#!/usr/bin/env bash
# Usage: tests/stored/make_sample.sh PROGRAM VERSION
# Has a released program write a small dataset, lab, journal and checkpoints, and packs them as VERSION.tar.gz.
set -euo pipefail
program=$(realpath "$1")
archive=$(realpath "$(dirname "$0")")/$2.tar.gz
home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
cd "$home"
mkdir bin
cp "$program" bin/autoresearch

autoresearch() {
    env -i PATH="$home/bin:/usr/bin:/bin" HOME="$home" AUTORESEARCH_CACHE="$home/cache" AUTORESEARCH_BACKEND=cpu \
        OMP_NUM_THREADS=1 HF_ENDPOINT=http://127.0.0.1:9 autoresearch "$@"
}

python3 - >text.jsonl <<'PYTHON'
import json, random
draw = random.Random(0)
words = "the sea a ship sails over under naïve café storm harbour and of quiet green 42 你好".split()
for _ in range(1200):
    print(json.dumps({"text": " ".join(draw.choices(words, k=draw.randint(3, 12)))}))
PYTHON
autoresearch prepare old --from text.jsonl --vocab 280 --json | sed 's/"path":"[^"]*",//' >dataset.json
autoresearch init lab
cd lab
sed -i '/_LR /!s/ \[.*\]$//' train/config.h # only rates are searched, so the best model stays small
small=(--dataset old --seq 16 --eval-tokens 512 --steps 6 --set DEPTH=1 --set ASPECT_RATIO=16 --set HEAD_DIM=16)
rich=(--set BIGRAM_ROWS=50 --set HEAD_SHARPNESS=1 --set KEY_OFFSET=1 --set ATTENTION_GATE=1 --set SMEAR=0.2
    --set MLP_ACTIVATION=gelu --set WEIGHT_AVERAGE=0.9 --set BACKOUT=0.2)
autoresearch train "${small[@]}" "${rich[@]}" --set EMBEDDING_LR=0.1 --save whole.safetensors --json >../whole.json
autoresearch train "${small[@]}" "${rich[@]}" --save half.safetensors --stop-after 3
autoresearch run "${small[@]}" --set UNEMBEDDING_LR=0.001 --llm none --max 5 --judge strict --final-seeds 2
autoresearch status --json >../status.json
autoresearch sample whole.safetensors --prompt "the sea" --temperature 0 --max-tokens 12 --json >../sample.json
rm -rf .git/hooks results/old/report*
sed -i 's/"host":"[^"]*"/"host":"localhost"/' results/old/.runner_status.json results/old/tags/old/.runner_status.json
cd ..
tar --owner=0 --group=0 --numeric-owner -czf "$archive" cache/datasets lab ./*.json text.jsonl
