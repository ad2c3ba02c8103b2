"""The check of a pull request's changelog. It is the same on a laptop and in CI."""

from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from infersweep.core.errors import InfersweepError, refuse
from infersweep.core.git import Tracked
from infersweep.core.repository import Repository
from infersweep.engines.catalog import Catalog
from infersweep.formats.matrix_row import points_of
from infersweep.plan.changelog import CHANGELOG_FILE, PullRequest
from infersweep.plan.changelog_layout import link_faults, untidiness
from infersweep.plan.changelog_requests import selected_scenarios
from infersweep.plan.configs import Config, Masters, masters_in
from infersweep.plan.delta import Delta, Revision
from infersweep.plan.fingerprint import Fingerprinter, InputFiles
from infersweep.plan.labels import FULL_SWEEP, Mode
from infersweep.plan.matrix import expand_configs
from infersweep.plan.routing import Routes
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
    refuse(link_faults(revision.change, pull))
    delta = revision.delta(mode)
    untidy = untidiness(revision.change)
    warnings = [*([str(untidy)] if untidy else []), *unswept_changes(revision)]
    if revision.requests and not delta.expanded:
        warnings.append(str(revision.requests[0].fault("the new entries ask for no point; check their options")))
    return GateReport(delta, warnings)


def _fingerprinter(root: Path, tracked: Tracked | None = None) -> Fingerprinter:
    repository = Repository(root)
    return Fingerprinter(Catalog.load(repository), Routes(repository), InputFiles(repository, tracked))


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
            old = _fingerprinter(root, git.tracked(revision.configs_base)) if launches_changed else None
        except InfersweepError:
            return  # this change may be the one that repairs the base
        versions = (old, _fingerprinter(git.root)) if old else None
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
    versions: tuple[Fingerprinter, Fingerprinter] | None,
) -> str | None:
    selection = Selection(scenario_types=types, evals=Evals.NONE)
    rows = expand_configs(masters, [config], selection)
    if config.key not in before.configs:
        return "is new" if rows else None
    old_rows = expand_configs(before, [before.configs[config.key]], selection)
    if [each.row for each in rows] != [each.row for each in old_rows]:
        return "changed"
    if versions and any(len({each.plan(point)[0].fingerprint for each in versions}) > 1 for point in points_of(rows)):
        return "has a changed recipe, engine or fleet"
    return None
