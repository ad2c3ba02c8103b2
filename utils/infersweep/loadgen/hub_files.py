"""A file in a data set on the Hugging Face Hub."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from infersweep.core.errors import InfersweepError, UsageError

_ADDRESS = re.compile(
    r"hf://(?:datasets/)?(?P<name>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?/(?P<file>.+)"
    r"|https://huggingface\.co/datasets/(?P<name2>[^/]+/[^/]+)/(?:resolve|blob)/(?P<revision2>[^/]+)/(?P<file2>[^?]+).*"
)


class HubFile(NamedTuple):
    dataset: str
    name: str
    revision: str | None = None

    @classmethod
    def named(cls, text: str) -> "HubFile | None":
        """Read `hf://datasets/OWNER/NAME[@REVISION]/FILE`, or the file's page. None for a path."""
        if found := _ADDRESS.fullmatch(text):
            return cls(*(found[part] or found[f"{part}2"] for part in ("name", "file", "revision")))
        if re.match(r"(hf|https?):", text):
            raise UsageError(f'"{text[:100]}" names no file; give a path, or hf://datasets/OWNER/NAME/FILE')
        return None

    @property
    def identity(self) -> str:
        """`DATASET@COMMIT`, learned without a download."""
        return f"{self.dataset}@{_commit(self) or 'unknown'}"


@cache
def _commit(file: HubFile) -> str | None:
    """The one that a download would give: the Hub's, or without the Hub that of the copy in the cache."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    with suppress(Exception):  # as in `download`
        url = hf_hub_url(file.dataset, file.name, repo_type="dataset", revision=file.revision)
        return get_hf_file_metadata(url).commit_hash
    with suppress(ValueError):  # no name of a data set, which the download will say
        if isinstance(found := try_to_load_from_cache(file.dataset, file.name, None, file.revision, "dataset"), str):
            return Path(found).parents[file.name.count("/")].name
    return None


@cache  # all points of a run use one revision
def download(file: HubFile, advice: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(file.dataset, file.name, repo_type="dataset", revision=file.revision))
    except Exception as error:  # the Hub's client passes on those of whichever HTTP library it uses
        seen = str(error).strip().partition("\n")[0]
        raise InfersweepError(
            f"cannot fetch {file.name} of the data set {file.dataset} from the Hugging Face Hub ({seen}); {advice}"
        ) from None


def locate_dataset(name: str, root: Path = Path()) -> Path:
    """Find a data set's file, and download it if it is the Hub's."""
    if file := HubFile.named(name):
        return download(file, "set HF_TOKEN if it is gated, or name a local file")
    return root / name
