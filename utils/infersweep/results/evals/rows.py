"""The rows of `agg_eval_all.json`: one for each job, concurrency and task."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from infersweep.core.errors import Fault, InputError, UsageError
from infersweep.core.files import read_json
from infersweep.core.messages import count
from infersweep.core.names import flag
from infersweep.core.outputs import refuse_to_replace
from infersweep.core.point import Kind
from infersweep.core.result import Result
from infersweep.core.stored import FORMAT_VERSION
from infersweep.results.aggregate import Row, provenance
from infersweep.results.evals.folder import META_FILE, EvalFolder, meta_of, read_result, result_file_name
from infersweep.results.evals.gate import (
    VOID_CODES,
    Answers,
    Thresholds,
    checks_of,
    score_in,
    score_names,
    tasks_of,
    void_reasons,
)
from infersweep.results.reading.metrics import section
from infersweep.results.reading.scores import is_eval_row, score_of

_FILTER_WORDS = {"em_strict": ("strict", "resolved"), "em_flexible": ("flex", "extract")}


def _labels(meta: Mapping[str, Any], result: Mapping[str, Any], task: str) -> Row:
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


def _figure(column: str, result: Mapping[str, Any], task: str, name: str) -> Row:
    """A score and its standard error; lm-eval keeps that of `metric,filter` in `metric_stderr,filter`."""
    answers, error = Answers.of(result, task), score_in(result, task, name.replace(",", "_stderr,", 1))
    if (score := answers.of_answered(score_in(result, task, name))) is not None and answers.errored:
        error = answers.standard_error(score)
    return {column: score, f"{column}_se": error}


def _scores(result: Mapping[str, Any], task: str) -> Row:
    """`score` is the strict match, else the flexible one, which is all that GPQA has, else the task's own metric."""
    names = score_names(result, task)
    row: Row = {}
    choices = {}
    for column, words in _FILTER_WORDS.items():
        choices[column] = next((name for name in names if any(word in name.partition(",")[2] for word in words)), "")
        row |= _figure(column, result, task, choices[column])
    metric = names[0].partition(",")[0]
    choices["accuracy" if metric == "acc" else metric] = names[0]
    best = next((column for column, name in choices.items() if score_in(result, task, name) is not None), None)
    return row | _figure("score", result, task, choices[best] if best else "") | {"score_name": best}


def _row(meta: Mapping[str, Any], result: Mapping[str, Any], task: str, source: str, ours: Row) -> Row:
    samples = section(result, "n-samples", task).get("effective")
    answers = section(result, "infersweep", "answers", task)
    if (counted := Answers.of(result, task)).errored:
        samples = counted.total - counted.errored
    scores = dict.fromkeys(_scores(result, task)) if ours.get("void") else _scores(result, task)
    measured = {"task": task, **scores, "n_eff": samples, "source": source}
    nested = {"format_version": FORMAT_VERSION, **ours, **answers}
    return _labels(meta, result, task) | measured | {"infersweep": nested}


def deciding_repeats(results: Iterable[Result]) -> list[Result]:
    """One result for each eval point. A point passes only if every repeat does, so a failed repeat stands for it."""
    repeats: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        if result.planned.point.kind is Kind.EVAL:
            repeats[result.planned.fingerprint].append(result)
    # One that has a score comes before one that has none.
    return [min(each, key=lambda result: (result.raw is None, result.valid)) for each in repeats.values()]


def eval_rows(results: Iterable[Result]) -> list[Row]:
    """The rows of stored results that have a score, whether or not it passed."""
    rows = []
    for result in deciding_repeats(results):
        point, raw = result.planned.point, result.raw or {}
        # The dashboard reads the sequence lengths from this path.
        source = f"eval_results/eval_{result.name}/{result_file_name(result, batched=False)}"
        ours = provenance(result) | {
            "passed": result.valid,
            "image": result.environment.image or point.deployment.image,
        }
        ours |= {"void": True} if any(reason.code in VOID_CODES for reason in result.reasons) else {}
        rows += [_row(meta_of(point), raw, task, source, ours) for task in tasks_of(raw)]
    return rows


def rows_of_folder(path: Path, thresholds: Thresholds) -> Iterator[Row]:
    """The rows of one job's artifact, ours or InferenceX's. An unreadable file is an error, not a lost row."""
    folder = EvalFolder.read(path)
    if not folder.result_files:
        raise InputError(Fault(path, None, f"has a {META_FILE} and no results*.json; its eval did not finish"))
    for conc, file in folder.newest().items():
        result, prefix = read_result(file), str(folder.meta.get("infmax_model_prefix"))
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
    return isinstance(rows, list) and all(
        isinstance(row, dict) and is_eval_row(row) and "infersweep" in row for row in rows
    )


def _scored(rows: Iterable[Row], origin: Path) -> Counter[object]:
    scores = (score_of(row, str(origin)) for row in rows)
    return Counter((each.identity, each.task) for each in scores if each.score is not None)


def refuse_to_lose_scores(out: Path, rows: Iterable[Row]) -> None:
    """Earlier rows give way only to rows that have a score for each of their evals."""
    refuse_to_replace(out, "a collection of scores by infersweep", _holds_our_rows, option="NAME")
    if out.is_file() and out.stat().st_size and (lost := _scored(read_json(out), out) - _scored(rows, out)):
        what = f"{count(lost.total(), 'score')} that these artifacts lack"
        raise UsageError(f"{out} has {what}; choose another NAME, or remove the file")
