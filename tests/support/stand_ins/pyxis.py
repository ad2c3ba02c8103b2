"""The options that pyxis adds to srun, after its README: checked and recorded, before the real srun runs the rest."""

import json
import os
import sys
from pathlib import Path

SWITCHES = {"--container-writable", "--container-remap-root", "--no-container-entrypoint", "--no-container-mount-home"}

srun, steps, *argv = sys.argv[1:]
command_at = next(place for place, word in enumerate(argv) if not word.startswith("-"))
ours = [word for word in argv[:command_at] if "container-" in word]
options = dict(word.split("=", 1) for word in ours if word not in SWITCHES)
if unknown := set(options) - {"--container-image", "--container-mounts", "--container-workdir"}:
    sys.exit(f"srun: unrecognized option '{unknown.pop()}'")
if ours:
    if not Path(options["--container-image"]).read_bytes().startswith(b"hsqs"):
        sys.exit("pyxis: failed to create container filesystem")
    mounts = [mount.split(":") for mount in options.get("--container-mounts", "").split(",") if mount]
    if not all(Path(mount[0]).exists() for mount in mounts):
        sys.exit("pyxis: enroot-mount: failed to mount: No such file or directory")
    with Path(steps).open("a") as log:
        print(json.dumps({"image": options["--container-image"], "mounts": mounts, "argv": argv}), file=log)
os.execv(srun, [srun, *(word for word in argv[:command_at] if word not in ours), *argv[command_at:]])
