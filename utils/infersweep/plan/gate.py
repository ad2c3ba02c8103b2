"""The check of a pull request's changelog. It is the same on a laptop and in CI."""

from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from infersweep.core.errors import InfersweepError, refuse
from infersweep.core.point import Point
from infersweep.core.repository import Repository
from infersweep.engines.catalog import Catalog
from infersweep.formats.matrix_row import points_of
from infersweep.plan.changelog import CHANGELOG_FILE, PullRequest
from infersweep.plan.changelog_layout import layout_faults
from infersweep.plan.changelog_requests import selected_scenarios
from infersweep.plan.configs import Config, Masters, masters_in
from infersweep.plan.delta import Delta, Revision
from infersweep.plan.fingerprint import InputFiles, fingerprint
from infersweep.plan.labels import FULL_SWEEP, Mode
from infersweep.plan.matrix import expand_configs
from infersweep.plan.selection import SCENARIO_TYPES, Evals, Selection


@dataclass(frozen=True)
class GateReport:
    delta: Delta
    warnings: list[str]


def check_changelog(
    root: Path,
    base_ref: str,
    head_ref: str | None,
    mode: Mode = FULL_SWEEP,
    changelog_file: Path = CHANGELOG_FILE,
    pull: PullRequest | None = None,
) -> GateReport:
    """Refuses whatever would stop the sweep or the merge. A `head_ref` of None is the work tree."""
    revision = Revision.of(root, base_ref, head_ref, changelog_file)
    refuse(layout_faults(revision.change, pull))
    delta = revision.delta(mode)
    warnings = list(unswept_changes(revision))
    if revision.requests and not delta.expanded:
        warnings.append(str(revision.requests[0].fault("the new entries ask for no point; check their options")))
    return GateReport(delta, warnings)


class _Fingerprints:
    """Of one version of a repository."""

    def __init__(self, root: Path) -> None:
        self._catalog, self._reach = Catalog.load(Repository(root)), InputFiles(Repository(root), fleet=None)

    def of(self, point: Point) -> str:
        rendered = self._catalog.render(point)
        return fingerprint(point, rendered, self._reach.of(point, rendered.load, rendered.launch))


def unswept_changes(revision: Revision) -> Iterator[str]:
    """Name each config whose rows or fingerprints changed, and that no new entry selects."""
    git = revision.git
    # A recipe or a fleet's script may name any file of the repository.
    changed = git.changed_since(revision.configs_base, [".", ":!*.md", f":!{CHANGELOG_FILE}"])
    if not changed:
        return
    masters, selected = revision.masters, selected_scenarios(revision.requests)
    launches_changed = not all(fnmatchcase(name, "configs/*-master.y*ml") for name in changed)
    with git.exported(revision.configs_base, "." if launches_changed else "configs") as root:
        try:
            before = masters_in(Repository(root))
            old = _Fingerprints(root) if launches_changed else None
        except InfersweepError:
            return  # this change may be the one that repairs the base
        versions = (old, _Fingerprints(git.root)) if old else None
        for key, config in masters.configs.items():
            types = tuple(name for name in SCENARIO_TYPES if name not in selected.get(key, ()))
            if types and (what := _what_changed(masters, config, before, types, versions)):
                advice = "no new entry selects it, so nothing measures that; run `infersweep changelog add`"
                yield str(config.document.fault([key], f'config "{key}" {what}, but {advice}'))


def _what_changed(
    masters: Masters,
    config: Config,
    before: Masters,
    types: tuple[str, ...],
    versions: tuple[_Fingerprints, _Fingerprints] | None,
) -> str | None:
    selection = Selection(scenario_types=types, evals=Evals.NONE)
    rows = expand_configs(masters, [config], selection)
    if config.key not in before.configs:
        return "is new" if rows else None
    old_rows = expand_configs(before, [before.configs[config.key]], selection)
    if [each.row for each in rows] != [each.row for each in old_rows]:
        return "changed"
    if versions and any(versions[0].of(point) != versions[1].of(point) for point in points_of(rows)):
        return "has a changed recipe, engine or fleet"
    return None
