#!/usr/bin/env bash
# Installs the committed tree from its git URL, outside the checkout, and runs the demo with no PyTorch.
set -euo pipefail
repository=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

python3 -m venv venv
venv/bin/pip install --quiet "git+file://$repository"
venv/bin/python -c "import importlib.util as u; assert not u.find_spec('torch') and not u.find_spec('tools')"

offline=()
if unshare --map-root-user --net true 2>/dev/null; then offline=(unshare --map-root-user --net); fi
EDGEALIGN_CACHE_DIR="$work/cache" "${offline[@]}" venv/bin/edgealign-cam --source demo --frames 60 --jsonl demo.jsonl
test "$(grep -c '"points"' demo.jsonl)" -ge 58
