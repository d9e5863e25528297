"""The report at a glance, under the title of a page."""

from inferdyno.reporting.model import Report


def tags_of(report: Report) -> list[str]:
    deployments, counts = report.deployments, [each.requests for each in report.cells]
    models, kinds = (
        {d.model for d in deployments} - {None},
        {d.accelerator for d in deployments} - {None},
    )
    dates = {d.launch.started[:10] if d.launch else d.origin and d.origin.date for d in deployments}
    first, *later = sorted(each[:10] for each in dates if each) or [""]
    failed = sum(each.failed or 0 for each in counts)
    sent, imported = (
        failed + sum(n.ok or 0 for n in counts),
        sum(bool(d.origin) for d in deployments),
    )
    tags = [
        _counted(len(deployments), "deployment"),
        _counted(len(counts), "cell"),
        _counted(sent, "request")
        + f", {failed:,} failed" * all(n.failed is not None for n in counts) * bool(sent),
        *(models if len(models) == 1 else [_counted(len(models), "model")]),
        *(sorted(map(str, kinds)) if len(kinds) < 5 else [_counted(len(kinds), "accelerator")]),
        "imported" if imported == len(deployments) else f"{imported:,} imported" * bool(imported),
        first + f" to {later[-1]}" if later else first,
    ]
    return [tag for tag in tags if tag]


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}" if count else ""
