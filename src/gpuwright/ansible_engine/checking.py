"""The tasks of `verify` and `doctor`.

The verdict comes in the last task and not host by host, so that one failure does not hide the rest.
"""

from collections.abc import Sequence

from ansible.utils.display import Display

from gpuwright import progress
from gpuwright.ansible_engine.context import Context, Result
from gpuwright.ansible_engine.store import Shelf
from gpuwright.doctor import run as doctor
from gpuwright.doctor.model import Finding
from gpuwright.plan import steps
from gpuwright.verify import hosts as host_checks
from gpuwright.verify import run as verification
from gpuwright.verify.model import NEW_NODE, Check, Report


def choose_checks(context: Context, only_changes: bool) -> Result:
    scope = verification.Scope(context.batch)
    if context.check_mode:
        scope = verification.Scope([], ())
    elif only_changes and steps.VERIFY not in context.task_vars["ansible_run_tags"]:
        touched = {host for hosts in Shelf("touched").values() for host in hosts}
        scope = verification.scope_of(context.cluster_fleet(), touched, context.steps_in_play())
    Shelf("run").put("checks", [scope.hosts, scope.checks])
    return {"due": bool(scope.hosts)}


def verify_host(context: Context) -> Result:
    hosts, checks = Shelf("run").get("checks")
    report, fleet = Report(tuple(checks)), context.host_fleet()
    if context.host in hosts:
        host_checks.verify_host(fleet, context.host, report)
        context.keep_survey(fleet)
    Shelf("checks").put(context.host, [check.as_json() for check in report.checks])
    return {}


def verify_cluster(context: Context) -> Result:
    hosts, checks = Shelf("run").get("checks")
    report = Report(tuple(checks))
    report.checks += [Check(**check) for host in hosts for check in Shelf("checks").get(host, [])]
    with progress.logged("Running the checks", Display().display):
        verification.verify_cluster(context.cluster_fleet(), hosts, report)
    ordered = report.ordered()
    return {
        "changed": any((check.name, check.status) == (NEW_NODE, "passed") for check in ordered),
        "checks": [check.as_json() for check in ordered],
        **_verdict(ordered, [c for c in ordered if c.status == "failed"]),
    }


def examine_host(context: Context) -> Result:
    findings = doctor.host_findings(context.host_fleet(), context.host)
    Shelf("findings").put(context.host, [finding.as_json() for finding in findings])
    return {}


def examine_cluster(context: Context) -> Result:
    findings = [Finding(**one) for host in context.batch for one in Shelf("findings").get(host, [])]
    findings += doctor.cluster_findings(context.cluster_fleet())
    problems = [finding for finding in findings if finding.severity == "problem"]
    return {"findings": [finding.as_json() for finding in findings], **_verdict(findings, problems)}


def _verdict(everything: Sequence[object], bad: Sequence[object]) -> Result:
    Display().display("\n".join(map(str, everything)))
    return {"failed": True, "msg": "\n".join(map(str, bad))} if bad else {}
