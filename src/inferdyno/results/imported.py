"""Another tool's figures, in the form of measured ones."""

from inferdyno.checks import is_eligible
from inferdyno.metrics.slo import judge_published
from inferdyno.metrics.summary import Requests, too_few_for
from inferdyno.records import ImportedCell
from inferdyno.results.cells import CellResult
from inferdyno.spec import Slo
from inferdyno.stats import Estimate


def imported_result(record: ImportedCell, deployment: str, slo: Slo) -> CellResult:
    figures, ok = record.figures, record.ok
    means = {name: each.mean for name, each in figures.items() if name != "itl_ms"}
    headline = means | {"output_tokens_per_s": record.output_tokens_per_s}
    # A TTFT that is known to be too low proves nothing of a target.
    mistimed = any(check.name == "first_token" for check in record.checks)
    proof = {name: each for name, each in figures.items() if not (mistimed and name == "ttft_ms")}
    return CellResult(
        deployment=deployment,
        cell=record.cell,
        source="imported",
        run_id=record.run_id,
        requests=Requests(ok, record.failed),
        errors=record.errors,
        seconds=record.seconds,
        input_tokens=record.input_tokens,
        output_tokens=record.output_tokens,
        input_tokens_per_s=record.input_tokens_per_s,
        output_tokens_per_s=record.output_tokens_per_s,
        requests_per_s=record.requests_per_s,
        ttft_ms=figures.get("ttft_ms"),
        ttft_requests=ok if "ttft_ms" in figures else None,
        tpot_ms=figures.get("tpot_ms"),
        itl_ms=figures.get("itl_ms"),
        e2e_ms=figures.get("e2e_ms"),
        decode_tokens_per_s=figures.get("decode_tokens_per_s"),
        prefill_tokens_per_s=figures.get("prefill_tokens_per_s"),
        intervals={name: Estimate(value) for name, value in headline.items() if value},
        too_few_for=too_few_for(ok) if ok else [],
        slo=judge_published(proof, slo, one_token=record.cell.shape.output_tokens == 1),
        eligible=is_eligible(record.checks),
        checks=record.checks,
    )
