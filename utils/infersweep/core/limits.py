"""Bounds on what we read, each far above real use. `docs/limits.md` lists them for users."""

MIB = 1 << 20

YAML_FILE_BYTES = 32 * MIB
DATA_FILE_BYTES = 1024 * MIB
JSONL_LINE_BYTES = 256 * MIB
GZIP_RATIO = 200  # results and traces unpack to 5 to 30 times their size, and a bomb to 1,000 times
GZIP_BYTES_AT_ANY_RATIO = 64 * MIB
NESTING_DEPTH = 64
YAML_EXPANDED_NODES = 5_000_000
MATRIX_ROWS = 500_000
STREAM_EVENT_BYTES = 16 * MIB
HTTP_BODY_BYTES = 64 * MIB
ZIP_UNPACKED_BYTES = 4096 * MIB
ZIP_INDEX_BYTES = 16 * MIB  # the list of its files: some 150,000 of ours
