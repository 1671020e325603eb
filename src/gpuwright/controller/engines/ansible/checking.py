"""The tasks of `verify` and `doctor`.

The last task reports all the results, so that one host's failure does not hide the others.
"""

from collections.abc import Sequence

from ansible.utils.display import Display

from gpuwright.controller.doctor import run as doctor
from gpuwright.controller.doctor.model import Finding
from gpuwright.controller.engines.ansible.context import Context, Result
from gpuwright.controller.engines.ansible.store import RunCache
from gpuwright.controller.planning.checks import NEW_NODE
from gpuwright.controller.run import decisions
from gpuwright.controller.steps import catalog
from gpuwright.controller.verify import hosts as host_checks
from gpuwright.controller.verify import run as verification
from gpuwright.controller.verify.model import Check, Report
from gpuwright.shared import progress


def choose_checks(context: Context, only_changes: bool) -> Result:
    """Choose the checks that are due."""
    scope = verification.Scope([], ())
    if not context.check_mode:
        everything = not only_changes or catalog.VERIFY in context.task_vars["ansible_run_tags"]
        touched = {host for hosts in RunCache("touched").values() for host in hosts}
        scope = decisions.checks_due(context.cluster_fleet(), touched, context.steps_in_play(), everything)
    RunCache("run").put("checks", [scope.hosts, scope.checks])
    return {"due": bool(scope.hosts)}


def verify_host(context: Context) -> Result:
    """Check the host's driver and runtime."""
    hosts, checks = RunCache("run").get("checks")
    report, fleet = Report(tuple(checks)), context.host_fleet()
    if context.host in hosts:
        host_checks.verify_host(fleet, context.host, report)
        context.keep_survey(fleet)
    RunCache("checks").put(context.host, [check.as_json() for check in report.checks])
    return {}


def verify_cluster(context: Context) -> Result:
    """Run the checks that need pods, and report all checks."""
    hosts, checks = RunCache("run").get("checks")
    report = Report(tuple(checks))
    report.checks += [Check(**check) for host in hosts for check in RunCache("checks").get(host, [])]
    with progress.logged("Running the checks", Display().display):
        verification.verify_cluster(context.cluster_fleet(), hosts, report)
    ordered = report.ordered()
    return {
        "changed": any((check.name, check.status) == (NEW_NODE, "passed") for check in ordered),
        "checks": [check.as_json() for check in ordered],
        **_verdict(ordered, [c for c in ordered if c.status == "failed"]),
    }


def examine_host(context: Context) -> Result:
    """Look for known faults on the host."""
    findings = doctor.host_findings(context.host_fleet(), context.host)
    RunCache("findings").put(context.host, [finding.as_json() for finding in findings])
    return {}


def examine_cluster(context: Context) -> Result:
    """Look for known faults in the cluster, and report all findings."""
    findings = [Finding(**one) for host in context.batch for one in RunCache("findings").get(host, [])]
    findings += doctor.cluster_findings(context.cluster_fleet())
    problems = [finding for finding in findings if finding.severity == "problem"]
    return {"findings": [finding.as_json() for finding in findings], **_verdict(findings, problems)}


def _verdict(everything: Sequence[object], bad: Sequence[object]) -> Result:
    Display().display("\n".join(map(str, everything)))
    return {"failed": True, "msg": "\n".join(map(str, bad))} if bad else {}
