"""Cut the operations that the stand-in serves out of GitHub's OpenAPI description.

npm install --ignore-scripts @octokit/openapi
python -m tests.github.standin.cut_openapi node_modules/@octokit/openapi/generated/api.github.com.json
"""

import json
import re
import sys
from pathlib import Path

from tests.github.standin.contract import DESCRIPTION
from tests.github.standin.routes import HANDLERS

PROSE = {"description", "summary", "title", "example", "examples", "externalDocs", "tags", "headers"}


def without_prose(value, are_names=False):
    if isinstance(value, list):
        return [without_prose(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: without_prose(item, key == "properties" and not are_names)
        for key, item in value.items()
        if are_names or not (key in PROSE or key.startswith("x-"))
    }


def cut(whole):
    paths, components = {}, {}
    for path, methods in whole["paths"].items():
        for method, operation in methods.items():
            if operation["operationId"] in HANDLERS:
                paths.setdefault(path, {})[method] = without_prose(operation)
    unread = [paths]
    while unread:
        for kind, name in re.findall(r'"#/components/(\w+)/([^"]+)"', json.dumps(unread.pop())):
            if name not in components.setdefault(kind, {}):
                components[kind][name] = without_prose(whole["components"][kind][name])
                unread.append(components[kind][name])
    return {"openapi": whole["openapi"], "info": whole["info"], "paths": paths, "components": components}


if __name__ == "__main__":
    DESCRIPTION.write_text(json.dumps(cut(json.loads(Path(sys.argv[1]).read_text())), sort_keys=True) + "\n")
