"""`doctor`: what is wrong with the hosts and the cluster, without changing them."""

from collections import Counter

import typer

from gpuwright.cli import options
from gpuwright.errors import GpuwrightError

_STYLES = {"problem": "bold red", "warning": "yellow", "note": ""}


@options.on_hosts()
def doctor(hosts: options.Hosts, as_json: options.AsJson = False) -> None:
    """Look for known faults, and give the evidence and a fix for each. Nothing is changed."""
    with hosts.connect() as runner:
        from gpuwright.cli import output
        from gpuwright.doctor.run import all_findings

        examined = f"{len(runner.fleet.inventory.selected)} host(s)"
        with output.Activity() as activity, activity.busy(f"examine {examined}"):
            findings = all_findings(runner.fleet)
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
