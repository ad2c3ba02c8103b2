"""The environment variables with which InferenceX describes a point to its result processing."""

import json
from collections.abc import Mapping

from infersweep.core.errors import InfersweepError
from infersweep.core.point import Component, Deployment, FixedLength, Kind, MultiNode, Parallelism, Point, Role
from infersweep.results.rows import GpuCounts


class Variables:
    """Reads variables and gathers their faults, so that one message names them all."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._missing: list[str] = []
        self._faults: list[str] = []

    def text(self, name: str, default: str | None = None) -> str:
        if name not in self._environ and default is None:
            self._missing.append(name)
        return self._environ.get(name, default or "")

    def whole(self, name: str, default: int | None = None, least: int = 1) -> int:
        text = self.text(name, None if default is None else "").strip()
        if not text and (default is not None or name in self._missing):
            return default or least
        if text.isdecimal() and len(text) < 10 and int(text) >= least:
            return int(text)
        self.complain(f'{name} is "{text[:40]}"; it must be a whole number of at least {least}')
        return least

    def share(self, name: str, default: float) -> float:
        text = self.text(name, "").strip() or str(default)
        if text.replace(".", "", 1).isdecimal() and float(text) <= 1:
            return float(text)
        self.complain(f'{name} is "{text[:40]}"; it must be a share from 0 to 1')
        return default

    def flag(self, name: str, default: str | None = None) -> bool:
        text = self.text(name, default).strip()
        if text.lower() not in ("true", "false", ""):
            self.complain(f'{name} is "{text[:40]}"; it must be true or false')
        return text.lower() == "true"

    def complain(self, fault: str) -> None:
        self._faults.append(fault)

    def refuse(self) -> None:
        missing = [f"these environment variables are not set: {', '.join(self._missing)}"] if self._missing else []
        if faults := missing + self._faults:
            raise InfersweepError("\n".join(faults))


def result_filename(variables: Variables) -> str:
    name = variables.text("RESULT_FILENAME")
    if "/" in name:
        variables.complain(f'RESULT_FILENAME is "{name}"; it must name a file of the working directory, without .json')
    return name


def _router(variables: Variables) -> Component | None:
    text = variables.text("ROUTER_METADATA", "").strip()
    if text in ("", "null"):
        return None
    try:
        router = json.loads(text)
    except (ValueError, RecursionError):
        router = None
    is_shaped = isinstance(router, dict) and router.keys() == {"name", "version"}
    if is_shaped and all(isinstance(value, str) and value for value in router.values()):
        return Component(**router)
    variables.complain(f'ROUTER_METADATA is {text[:80]}; it must be like {{"name": "sglang-router", "version": "0.3"}}')
    return None


def _parallelism(variables: Variables, prefix: str, ep: str, dp_attention: str, least: int = 1) -> Parallelism:
    return Parallelism(
        tp=variables.whole(f"{prefix}TP", least=least),
        ep=variables.whole(prefix + ep, least=0),
        pp=variables.whole(f"{prefix}PP_SIZE", 1),
        dcp=variables.whole(f"{prefix}DCP_SIZE", 1),
        pcp=variables.whole(f"{prefix}PCP_SIZE", 1),
        dp_attention=variables.flag(prefix + dp_attention),
    )


def _role(variables: Variables, prefix: str, least: int) -> Role:
    sizes = _parallelism(variables, prefix, "EP", "DP_ATTN", least)
    workers = variables.whole(f"{prefix}NUM_WORKERS", least=least)
    return Role(sizes, workers, variables.text(f"{prefix}HARDWARE", "") or None)


def _topology(variables: Variables) -> Parallelism | MultiNode:
    disagg = variables.flag("DISAGG")
    if not variables.flag("IS_MULTINODE", "false"):
        if disagg:
            variables.complain("DISAGG is true on a single node; set IS_MULTINODE=true and the roles' variables")
        return _parallelism(variables, "", "EP_SIZE", "DP_ATTENTION")
    prefill, decode = _role(variables, "PREFILL_", least=1), _role(variables, "DECODE_", least=0)
    if bool(prefill.hardware) != bool(decode.hardware):
        variables.complain("set both PREFILL_HARDWARE and DECODE_HARDWARE, or neither")
    return MultiNode(prefill, decode, disagg)


def described_deployment(variables: Variables) -> Deployment:
    """All but its model and KV offloading."""
    return Deployment(
        topology=_topology(variables),
        image=variables.text("IMAGE"),
        model="",
        model_prefix=variables.text("MODEL_PREFIX"),
        precision=variables.text("PRECISION"),
        framework=variables.text("FRAMEWORK"),
        spec_decoding=variables.text("SPEC_DECODING"),
        router=_router(variables),
    )


def described_point(variables: Variables) -> tuple[Point, GpuCounts]:
    """The point, but for its model and concurrency, which only the raw result is trusted to tell."""
    deployment = described_deployment(variables)
    gpus = GpuCounts.of(deployment)
    if isinstance(deployment.topology, MultiNode):
        gpus = GpuCounts(variables.whole("PREFILL_GPUS"), variables.whole("DECODE_GPUS", least=0))
    workload = FixedLength(variables.whole("ISL"), variables.whole("OSL"))
    runner, fingerprint = variables.text("RUNNER_TYPE"), variables.text("RECIPE_FINGERPRINT", "")
    point = Point(deployment, workload, 0, runner, Kind.THROUGHPUT, 0, "", recipe_fingerprint=fingerprint)
    return point, gpus
