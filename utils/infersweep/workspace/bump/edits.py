"""Taking a proposal: its tag changes in the master files and srt-slurm recipes, and no other byte does."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from infersweep.core.errors import Fault, InputError
from infersweep.core.files import write_atomic
from infersweep.core.repository import Repository
from infersweep.core.yamlfile import Location, leaves, parse_yaml
from infersweep.plan.changelog_edits import add_entry
from infersweep.plan.configs import Config
from infersweep.workspace.bump.proposals import Proposal
from infersweep.workspace.bump.tags import Image

_MARK = "--infersweep-mark-"
_RECIPE_SETTINGS = ("CONFIG_FILE=", "EVAL_CONFIG_FILE=")


def recipe_names(configs: Iterable[Config]) -> list[str]:
    """What the configs' CONFIG_FILE settings name."""
    texts = (str(value) for config in configs for _, value in leaves(config.fields["scenarios"]))
    return list(dict.fromkeys(text.partition("=")[2] for text in texts if text.startswith(_RECIPE_SETTINGS)))


def _recipes(repository: Repository, configs: Iterable[Config]) -> list[Path]:
    return list(dict.fromkeys(filter(None, map(repository.srt_slurm_recipe, recipe_names(configs)))))


def mentions(text: str, image: str) -> list[re.Match[str]]:
    """Find an image in a text, however its registry is spelled. A match ends with the tag."""
    wanted = Image.parse(image)
    words = re.finditer(r"(?:\[::1\]|\w)[\w./#:@-]*", text) if image.rpartition(":")[2] in text else ()
    return [word for word in words if Image.parse(word[0]) == wanted]


def _retagged(content: bytes, path: Path, proposal: Proposal, other_owner: Callable[[Location], str | None]) -> bytes:
    """Replace the tag in the values that have no other owner.

    Each mention gets a mark, and the parser shows where the marks land: a comment nowhere, an anchor at each alias.
    """
    text = content.decode(encoding := json.detect_encoding(content), errors="replace")
    if text.encode(encoding) != content:
        raise InputError(Fault(path, None, "cannot be rewritten byte for byte; save it as UTF-8"))
    found, marked = mentions(text, proposal.image), text
    for number, word in reversed(list(enumerate(found))):
        marked = f"{marked[: word.end()]}{_MARK}{number}-{marked[word.end() :]}"
    owners: dict[int, set[str | None]] = {}
    for location, value in leaves(parse_yaml(marked, path, defer_faults=True).data):
        for mark in re.findall(rf"{_MARK}(\d+)-", str(value)):
            owners.setdefault(int(mark), set()).add(other_owner(location))
    for number in sorted((number for number in owners if None in owners[number]), reverse=True):
        start, end = found[number].span()
        if others := sorted(filter(None, owners[number])):
            message = f'"{others[0]}" shares this image by an anchor; select it too, or give it an image of its own'
            raise InputError(Fault(path, text.count("\n", 0, start) + 1, message))
        text = text[: text.rindex(":", start, end) + 1] + proposal.new_tag + text[end:]
    return text.encode(encoding)


def _edited(repository: Repository, proposals: Sequence[Proposal], configs: Sequence[Config]) -> dict[Path, bytes]:
    files: dict[Path, bytes] = {}
    for proposal in proposals:
        keys, staying = proposal.keys, [config for config in configs if config.key not in proposal.keys]
        for path in dict.fromkeys(Path(config.document.path) for config in proposal.configs):
            content = files.get(path) or path.read_bytes()
            files[path] = _retagged(content, path, proposal, lambda at: None if at[0] in keys else str(at[0]))  # noqa: B023
        sharing = [config for config in staying if mentions(config.fields["image"], proposal.image)]
        users = {path: config.key for config in sharing for path in _recipes(repository, [config])}
        for path in _recipes(repository, proposal.configs):
            content = files.get(path) or path.read_bytes()
            if (changed := _retagged(content, path, proposal, lambda _: None)) == content:
                continue
            if path in users:
                message = f'"{users[path]}" shares this recipe and its image; select it too, or copy the recipe'
                raise InputError(Fault(path, None, message))
            files[path] = changed
    return files


def write(repository: Repository, proposals: Sequence[Proposal], configs: Sequence[Config]) -> list[Path]:
    """Take the proposals, and return the files that changed. `configs` are all, selected or not.

    Whatever can be refused is refused before the first byte is written.
    """
    files = _edited(repository, proposals, configs)
    entries = [{"config-keys": proposal.keys, "description": [proposal.title]} for proposal in proposals]
    add_entry(repository.changelog_file, *entries)
    for path, content in files.items():
        mode = path.stat().st_mode
        write_atomic(path.resolve(), content)
        path.chmod(mode)
    return [*files, repository.changelog_file]
