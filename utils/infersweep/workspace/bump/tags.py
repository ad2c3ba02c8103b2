"""An image's name, and what its tag says: a flavour, and a place in that flavour's order."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

DOCKER_HUB = "registry-1.docker.io"
HOST = r"(?:[\w.-]+|\[::1\])"
_HUB_NAMES = ("", "docker.io", "index.docker.io", DOCKER_HUB)
_TAG = r"\w[\w.-]{0,127}"
_PART = r"[a-z0-9][a-z0-9._-]*"
# enroot puts a `#` after the registry, and may start with a scheme.
_IMAGE = re.compile(
    rf"""(?:docker://)?
    (?:(?P<host>localhost|[\w-]+(?:\.[\w-]+)+|{HOST}:\d+)[/\#])?
    (?P<name>{_PART}(?:/{_PART})*)(?::(?P<tag>{_TAG}))?(?P<digest>@\w+:\w+)?""",
    re.VERBOSE | re.ASCII,
)
_PARTS = re.compile(
    r"""(?P<platform>(?<![a-z])(?:cuda|cu|rocm|ubuntu|python|py|(?:py)?torch(?:_release)?)[-_]?\d{1,2}(?:\.\d+)+)
    | (?P<date>(?<![\d.])20\d\d[01]\d[0-3]\d(?:\d{4}|\d{6})?(?![a-z0-9.]))
    | (?P<commit>(?<![^-_])[0-9a-f]{7,40}(?![^-_]))
    | (?P<day>(?<=[-_])(?:0\d|1[0-2])[0-3]\d(?![^-_]))
    | (?P<version>
        (?P<release>(?<!\d)\d+(?:\.\d+)+ | (?:^|(?<=^v))\d+(?![^-_]) | (?<=\bb)\d{4,5}\b)
        (?:[-.]?(?P<stage>dev|alpha|a|beta|b|rc)(?:\.?(?P<candidate>\d+))?(?![a-z0-9]))?
        (?P<post>[-.]?post(?P<fix>\d*))?
    )""",
    re.VERBOSE,
)
_STAGES = {"dev": 0, "a": 1, "alpha": 1, "b": 2, "beta": 2, "rc": 3}
_FINAL = 4


@dataclass(frozen=True)
class Image:
    registry: str
    name: str
    tag: str
    has_digest: bool = False

    @classmethod
    def parse(cls, text: str) -> "Image | None":
        """None for what no registry holds, such as a file."""
        if not (found := _IMAGE.fullmatch(text)) or text.endswith((".sqsh", ".sif")):
            return None
        host, name = found["host"] or "", found["name"]
        if host in _HUB_NAMES:
            host, name = DOCKER_HUB, name if "/" in name else f"library/{name}"
        return cls(host, name, found["tag"] or "", bool(found["digest"]))

    def __str__(self) -> str:
        host = "" if self.registry == DOCKER_HUB else f"{self.registry}/"
        return f"{host}{self.name}:{self.tag}"


def retagged(image: str, tag: str) -> str:
    """Keep the rest of the name as it was written."""
    return f"{image.rpartition(':')[0]}:{tag}"


@dataclass(frozen=True, order=True)
class Version:
    release: tuple[int, ...] = ()
    stage: int = _FINAL
    candidate: int = 0
    fix: int = -1

    @classmethod
    def of(cls, found: re.Match[str]) -> "Version":
        release = tuple(map(int, found["release"].split(".")))
        fix = int(found["fix"] or 0) if found["post"] else -1
        stage = "dev" if re.search(r"\b(dev|nightly)\b", found.string) else found["stage"]
        return cls(release, _STAGES.get(stage, _FINAL), int(found["candidate"] or 0), fix)


@dataclass(frozen=True)
class Tag:
    text: str
    flavour: str  # the text, with a blank for its version, date and commit
    version: Version
    date: str
    commit: str

    @classmethod
    def parse(cls, text: str) -> "Tag | None":
        """None where it has no order: it has no version or date, or only a commit or a day tells its builds apart."""
        parts: dict[str, re.Match[str]] = {}

        def blank(found: re.Match[str]) -> str:
            kind = str(found.lastgroup)
            if kind == "platform" or parts.setdefault(kind, found) is not found:
                return found[0]
            # `1` and `1.2` are other lines than `1.2.3`, and often move with it.
            return f"<{kind}{min(found['release'].count('.'), 2)}>" if kind == "version" else f"<{kind}>"

        flavour = _PARTS.sub(blank, text)
        if "date" not in parts and parts.keys() != {"version"}:
            return None
        date, commit = (parts[kind][0] if kind in parts else "" for kind in ("date", "commit"))
        return cls(text, flavour, Version.of(parts["version"]) if "version" in parts else Version(), date, commit)

    @property
    def blanks(self) -> list[str]:
        return re.findall(r"<\w+>", self.flavour)

    @property
    def order(self) -> tuple[Version, str]:
        return self.version, self.date.ljust(14, "0")

    def newer(self, texts: Iterable[str]) -> list["Tag"]:
        """Sort the later tags of any flavour, oldest first. A pre-release follows only a pre-release."""
        tags = (Tag.parse(text) for text in texts if re.fullmatch(_TAG, text, re.ASCII))
        later = (tag for tag in tags if tag and tag.order > self.order)
        allowed = (tag for tag in later if tag.version.stage == _FINAL or self.version.stage != _FINAL)
        return sorted(allowed, key=lambda tag: (tag.order, tag.text))
