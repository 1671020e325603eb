"""`doctor`: what is wrong with the hosts and the cluster, without changing them."""

from collections import Counter

import typer

from gpuwright.cli import options
from gpuwright.errors import GpuwrightError

_STYLES = {"problem": "bold red", "warning": "yellow", "note": ""}


def doctor(
    sources: options.Sources = None,
    limit: options.Limit = None,
    as_json: options.AsJson = False,
    vault_files: options.VaultFiles = None,
    ask_vault: options.AskVault = False,
    ask_become: options.AskBecome = False,
) -> None:
    """Look for known faults, and give the evidence and a fix for each. Nothing is changed."""
    with options.Hosts(sources, limit, vault_files, ask_vault, ask_become).connect() as runner:
        from gpuwright.cli import output
        from gpuwright.doctor.run import all_findings

        hosts = f"{len(runner.fleet.inventory.selected)} host(s)"
        with output.Activity() as activity, activity.busy(f"examine {hosts}"):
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
        output.say(output.out, f"Examined {hosts}: {tally if findings else 'nothing found'}.", "bold")
    if counts["problem"]:
        raise typer.Exit(GpuwrightError.exit_code)
