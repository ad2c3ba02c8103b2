# yaml-language-server: $schema=utils/infersweep/core/schemas/changelog.schema.json
# Appending an entry asks for a sweep; earlier entries never change. See docs/changelog.md, or run:
#   infersweep changelog add --config-keys 'dsr1-fp8-h200-*' --description 'Why the numbers may move'
