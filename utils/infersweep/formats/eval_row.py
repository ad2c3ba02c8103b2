"""The rows of `agg_eval_all.json`: one for each job, concurrency and task."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from infersweep.core.errors import Fault, InputError, UsageError
from infersweep.core.files import read_json
from infersweep.core.load import Load
from infersweep.core.messages import count
from infersweep.core.outputs import refuse_to_replace
from infersweep.core.result import Result
from infersweep.core.stored import FORMAT_VERSION
from infersweep.core.summary import EvalScore
from infersweep.formats.eval_folder import META_FILE, EvalFolder, meta_of, read_eval_result, result_file_name
from infersweep.formats.eval_result import (
    VOID_CODES,
    Answers,
    Thresholds,
    checks_of,
    score_in,
    score_names,
    tasks_of,
    void_reasons,
)
from infersweep.formats.extension import KEY, changelog_in, extension_in, provenance_fields
from infersweep.formats.fields import Json, count_in, date_in, flag, number_in, reasons_in, section, text_in, whole_in
from infersweep.formats.point_fields import key_in, topology_in

_ANSWER_COUNTS = ("wrong", "truncated", "errored")
_FILTER_WORDS = {"em_strict": ("strict", "resolved"), "em_flexible": ("flex", "extract")}


def _labels(meta: Mapping[str, Any], result: Mapping[str, Any], task: str) -> Json:
    sizes = {name: int(meta.get(name, 1)) for name in ("tp", "ep")}
    attention = {}
    for role in ("prefill", "decode"):
        sizes |= {
            f"{role}_{name}": int(meta.get(f"{role}_{name}", sizes.get(name, 1)))
            for name in ("tp", "ep", "num_workers")
        }
        attention[role] = flag(str(meta.get(f"{role}_dp_attention", meta.get("dp_attention"))).lower() == "true")
    is_multinode = str(meta.get("is_multinode")).lower() == "true"
    both = ",".join(f"{role}={value}" for role, value in attention.items())
    return {
        "is_multinode": is_multinode,
        "model_prefix": meta.get("infmax_model_prefix", "unknown"),
        "model": result.get("model_name")
        or section(result, "configs", task, "metadata").get("model")
        or meta.get("model"),
        "hw": str(meta.get("hw", "unknown")).upper(),
        "framework": str(meta.get("framework", "unknown")).lower(),
        "precision": str(meta.get("precision", "unknown")).lower(),
        "spec_decoding": meta.get("spec_decoding", "none"),
        **{name: int(meta.get(name) or 0) for name in ("isl", "osl", "conc")},
        **sizes,
        "dp_attention": both if is_multinode and len(set(attention.values())) > 1 else attention["prefill"],
        **{f"{role}_dp_attention": value for role, value in attention.items()},
    }


def _figure(column: str, result: Mapping[str, Any], task: str, name: str) -> Json:
    """A score and its standard error; lm-eval keeps that of `metric,filter` in `metric_stderr,filter`."""
    answers, error = Answers.of(result, task), score_in(result, task, name.replace(",", "_stderr,", 1))
    if (score := answers.of_answered(score_in(result, task, name))) is not None and answers.errored:
        error = answers.standard_error(score)
    return {column: score, f"{column}_se": error}


def _scores(result: Mapping[str, Any], task: str) -> Json:
    """`score` is the strict match, else the flexible one, which is all that GPQA has, else the task's own metric."""
    names = score_names(result, task)
    row: Json = {}
    choices = {}
    for column, words in _FILTER_WORDS.items():
        choices[column] = next((name for name in names if any(word in name.partition(",")[2] for word in words)), "")
        row |= _figure(column, result, task, choices[column])
    metric = names[0].partition(",")[0]
    choices["accuracy" if metric == "acc" else metric] = names[0]
    best = next((column for column, name in choices.items() if score_in(result, task, name) is not None), None)
    return row | _figure("score", result, task, choices[best] if best else "") | {"score_name": best}


def _row(meta: Mapping[str, Any], result: Mapping[str, Any], task: str, source: str, ours: Json) -> Json:
    samples = section(result, "n-samples", task).get("effective")
    answers = section(result, KEY, "answers", task)
    if (counted := Answers.of(result, task)).errored:
        samples = counted.total - counted.errored
    scores = dict.fromkeys(_scores(result, task)) if ours.get("void") else _scores(result, task)
    measured = {"task": task, **scores, "n_eff": samples, "source": source}
    nested = {"format_version": FORMAT_VERSION, **ours, **answers}
    return _labels(meta, result, task) | measured | {KEY: nested}


def deciding_repeats(results: Iterable[Result]) -> list[Result]:
    """One result for each eval point. A point passes only if every repeat does, so a failed repeat stands for it."""
    repeats: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        if result.planned.point.is_eval:
            repeats[result.planned.fingerprint].append(result)
    # One that has a score comes before one that has none.
    return [min(each, key=lambda result: (result.measurement.raw is None, result.valid)) for each in repeats.values()]


def eval_rows(results: Iterable[Result]) -> list[Json]:
    """The rows of stored results that have a score, whether or not it passed."""
    rows = []
    for result in deciding_repeats(results):
        point, raw = result.planned.point, result.measurement.raw or {}
        # The dashboard reads the sequence lengths from this path.
        source = f"eval_results/eval_{result.name}/{result_file_name(result, batched=False)}"
        ours = {**provenance_fields(result), "passed": result.valid, "image": result.image}
        ours |= {"void": True} if any(reason.code in VOID_CODES for reason in result.reasons) else {}
        rows += [_row(meta_of(point), raw, task, source, ours) for task in tasks_of(raw)]
    return rows


def rows_of_folder(path: Path, thresholds: Thresholds) -> Iterator[Json]:
    """The rows of one job's artifact, ours or InferenceX's. An unreadable file is an error, not a lost row."""
    folder = EvalFolder.read(path)
    if not folder.result_files:
        raise InputError(Fault(path, None, f"has a {META_FILE} and no results*.json; its eval did not finish"))
    for conc, file in folder.newest().items():
        result, prefix = read_eval_result(file), folder.model_prefix
        checks, void = list(checks_of(result, thresholds, prefix)), void_reasons(result, thresholds, prefix)
        for task in tasks_of(result):
            passed = all(each.passed for each in checks if each.task == task)
            ours = {"passed": False, "void": True} if void else {"passed": passed}
            source = f"eval_results/{path.absolute().name}/{file.name}"
            try:
                yield _row(folder.meta | {"conc": conc}, result, task, source, ours)
            except (TypeError, ValueError) as error:
                raise InputError(Fault(path / META_FILE, None, f"a size is not a whole number: {error}")) from None


def _holds_our_rows(path: Path) -> bool:
    rows = read_json(path)
    return isinstance(rows, list) and all(isinstance(row, dict) and is_eval_row(row) and KEY in row for row in rows)


def _scored(rows: Iterable[Json], origin: Path) -> Counter[object]:
    scores = (read_score(row, str(origin)) for row in rows)
    return Counter((each.key, each.task) for each in scores if each.score is not None)


def refuse_to_lose_scores(out: Path, rows: Iterable[Json]) -> None:
    """Earlier rows give way only to rows that have a score for each of their evals."""
    refuse_to_replace(out, "a collection of scores by infersweep", _holds_our_rows, option="NAME")
    if out.is_file() and out.stat().st_size and (lost := _scored(read_json(out), out) - _scored(rows, out)):
        what = f"{count(lost.total(), 'score')} that these artifacts lack"
        raise UsageError(f"{out} has {what}; choose another NAME, or remove the file")


def is_eval_row(row: Json) -> bool:
    return "task" in row and "score" in row


def read_score(row: Json, origin: str) -> EvalScore:
    fields = row | extension_in(row)
    try:
        key = key_in(row, topology_in(row), Load(whole_in(row, "conc")))
    except ValueError as error:
        raise InputError(Fault(origin, None, str(error))) from None
    # A task with a flexible filter alone has no `score`.
    name = "score" if row.get("score") is not None else "em_flexible"
    return EvalScore(
        key=key,
        task=text_in(row, "task"),
        score=number_in(row.get(name)),
        standard_error=number_in(row.get(f"{name}_se")),
        samples=count_in(row.get("n_eff")),
        passed=fields["passed"] if isinstance(fields.get("passed"), bool) else None,
        fingerprint=text_in(fields, "fingerprint"),
        config_key=text_in(fields, "config_key"),
        date=date_in(text_in(fields, "finished_at", "recorded_at"), origin),
        changelog=changelog_in(extension_in(row)),
        row=row,
        void=fields.get("void") is True,
        warnings=reasons_in(fields.get("warnings")),
        answers={kind: number for kind in _ANSWER_COUNTS if (number := count_in(fields.get(kind))) is not None},
    )


def scores_of(results: Iterable[Result]) -> list[EvalScore]:
    return [read_score(row, "a result") for row in eval_rows(results)]


def newest_attempts(attempts: Sequence[tuple[str, Json]]) -> list[Json]:
    """Keep each eval's newest row, of those that jobs left. lm-eval puts the time into its file's name."""
    points = [((job, row["conc"], row["task"]), row) for job, row in attempts]
    newest = dict(sorted(points, key=lambda attempt: Path(attempt[1]["source"]).name))
    return [row for point, row in points if newest[point] is row]
