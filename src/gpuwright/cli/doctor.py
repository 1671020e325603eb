"""`doctor`: what is wrong with the hosts and the cluster, without changing them."""

import traceback
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuwright.cli import options
from gpuwright.shared.errors import GpuwrightError

if TYPE_CHECKING:
    from gpuwright.controller.doctor.model import Finding
    from gpuwright.controller.execute.fleet import Fleet

_STYLES = {"problem": "bold red", "warning": "yellow", "note": ""}


@options.on_hosts()
def doctor(
    hosts: options.Hosts,
    as_json: options.AsJson = False,
    report: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Also write versions, findings, surveys and logs to this .tar.gz, without secrets.",
        ),
    ] = None,
) -> None:
    """Look for known faults, and give the evidence and a fix for each. Nothing is changed."""
    with hosts.connect() as runner:
        from gpuwright.cli import output
        from gpuwright.controller.doctor.report import check_path
        from gpuwright.controller.doctor.run import all_findings

        if report:
            check_path(report)
        examined = f"{len(runner.fleet.inventory.selected)} host(s)"
        try:
            with output.Activity() as activity, activity.busy(f"examine {examined}"):
                findings = all_findings(runner.fleet)
        except Exception:
            # Still write the report: it is needed most when gpuwright itself fails.
            if report:
                _write_report(report, runner.fleet, [], f"doctor failed: {traceback.format_exc()}")
            raise
        if report:
            _write_report(report, runner.fleet, findings)
    counts = Counter[str](finding.severity for finding in findings)
    if as_json:
        output.print_json({"findings": [finding.as_json() for finding in findings]})
    else:
        for finding in findings:
            evidence, _, fix = str(finding).partition("\n")
            output.say(output.out, evidence, _STYLES[finding.severity])
            output.say(output.out, fix)
        tally = ", ".join(f"{counts[severity]} {severity}(s)" for severity in _STYLES)
        output.say(output.out, f"Examined {examined}: {tally if findings else 'nothing found'}.", "bold")
    if counts["problem"]:
        raise typer.Exit(GpuwrightError.exit_code)


def _write_report(path: Path, fleet: "Fleet", findings: list["Finding"], *gaps: str) -> None:
    from gpuwright.cli import output
    from gpuwright.controller.doctor.report import gather

    with output.waiting("gather the report", if_interrupted="No report was written."):
        gathered = gather(fleet, findings)
    gathered.gaps += gaps
    gathered.write(path)
    missing = f" {len(gathered.gaps)} part(s) could not be gathered." if gathered.gaps else ""
    output.say(
        output.err,
        f"Wrote {path}.{missing} Secrets are removed by pattern. Names and addresses stay, "
        "so look through it before you pass it on.",
    )
