# yaml-language-server: $schema=../utils/infersweep/core/schemas/priority.schema.json
# A job's score is the base plus every adjustment that applies. Higher scores are queued first.
version: 1
base-score: 1

adjustments:
  event: {push: 3}  # main is what gets published
  multi-node: 1.5  # the hardest to place, so it asks early
  agentic: 0.5
  eval-only: -0.25
  precision: {fp4: 0.5}
  spec-decoding: {mtp: 0.25}
  framework-prefix: {dynamo: 0.25}
  model-prefix: {qwen3.5: 0.5}

labels:
  skip-queue: {name: skip_queue}
  checklist-complete: {names: [ci-checklist-complete], adjustment: 0.5}
  # A patched engine is not what users can install, so it waits.
  patchwork: {names: [ci-patchwork, engine-patch], score: 0, waived-by: [ci-patchwork-waived]}
