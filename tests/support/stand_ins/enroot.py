"""`enroot import`, after its manual. The first argument is a file that lists each import's URI."""

import argparse
import re
import struct
import sys
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("imports", type=Path)
parser.add_argument("command", choices=["import"])
parser.add_argument("-o", "--output", type=Path, required=True)
parser.add_argument("uri")
options = parser.parse_args()

found = re.fullmatch(r"docker://(?:([\w.:-]+)#)?([\w./-]+)(?::[\w.:-]+)?", options.uri)
if options.output.exists():
    sys.exit(f"[ERROR] File already exists: {options.output}")
with options.imports.open("a") as imports:
    print(options.uri, file=imports)
with options.output.open("wb", buffering=0) as image:
    image.write(struct.pack("<4s36xQ", b"hsqs", 4096))
    if not found or "missing" in found[2] or "." in found[2].partition("/")[0]:  # Docker Hub has no such user
        sys.exit("[ERROR] URL returned error code: 404 Not Found")
    time.sleep(0.2)
    image.write(options.uri.encode().ljust(4096))
