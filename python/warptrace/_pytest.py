"""`pytest --warptrace`: fails each test that has a finding.

A program must be recorded from its start, and a race between streams is known only once both sides have run. So the
pytest that the user started runs no test itself. It starts a second one under `warptrace check`, which prints nothing
and saves its reports. The first then adds the findings to those reports, and hands them to its own plugins. The
second may use xdist, whose workers are recorded with it.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from ._command import executable
from ._report import Finding, Report, parse


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("warptrace")
    group.addoption("--warptrace", action="store_true", help="record the tests, and fail each that has a finding")
    group.addoption("--warptrace-rules", default="default", metavar="LIST", help="as `warptrace check --rules`")
    group.addoption("--warptrace-options", default="", metavar="TEXT", help="further options for `warptrace check`")
    group.addoption("--warptrace-reports", metavar="FILE", help="internal: where the recorded pytest saves its reports")


def pytest_configure(config: pytest.Config) -> None:
    if config.option.warptrace_reports:
        if not hasattr(config, "workerinput"):
            config.pluginmanager.register(Recorded(config))
    elif config.option.warptrace and not config.option.collectonly and not config.option.help:
        # xdist is for the recorded pytest.
        config.option.dist = "no"
        config.pluginmanager.register(Checker(config))


class Recorded:
    """Saves the session's reports, a line of JSON each, so that they survive a crash."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.path = Path(config.option.warptrace_reports)

    def save(self, kind: str, data: object) -> None:
        with self.path.open("a") as file:
            print(json.dumps([kind, data], default=repr), file=file)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        # Other plugins expect a terminal reporter, so it stays and writes to nowhere.
        if reporter := self.config.pluginmanager.get_plugin("terminalreporter"):
            nowhere = open(os.devnull, "w")  # noqa: SIM115
            self.config.add_cleanup(nowhere.close)
            reporter.__init__(self.config, nowhere)

    def pytest_runtest_logreport(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        data = self.config.hook.pytest_report_to_serializable(config=self.config, report=report)
        data.pop("node", None)
        self.save("report", data)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self.pytest_runtest_logreport(report)

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, nodeid: str) -> None:
        text = f"{warning_message.category.__name__}: {warning_message.message}"
        self.save("warning", [text, warning_message.filename, warning_message.lineno, nodeid])

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self.save("status", int(session.exitstatus))
        # A test that fails does not make the recording incomplete.
        if session.exitstatus == pytest.ExitCode.TESTS_FAILED:
            session.exitstatus = pytest.ExitCode.OK


class Checker:
    """Runs the tests under `warptrace check`, and replays their reports with the findings added."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.report: Report | None = None
        self.status: int | None = None
        # The findings that no test was failed for.
        self.homeless: list[Finding] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> bool:
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        with tempfile.NamedTemporaryFile("r", prefix="warptrace-") as saved:
            self.report = self.check(saved.name)
            # A crash may have cut the last line short.
            lines = [json.loads(line) for line in saved if line.endswith("\n")]
        hook = self.config.hook
        reports = []
        for kind, data in lines:
            if kind == "report":
                reports.append(hook.pytest_report_from_serializable(config=self.config, data=data))
            elif kind == "warning":
                warning = warnings.WarningMessage(data[0], Warning, data[1], data[2])
                given = {"warning_message": warning, "when": "runtest", "nodeid": data[3], "location": None}
                hook.pytest_warning_recorded.call_historic(kwargs=given)
            else:
                self.status = data
        self.blame(self.report.failures, [report for report in reports if type(report) is pytest.TestReport])

        session.testscollected = len({report.nodeid for report in reports if report.when != "collect"})
        for report in reports:
            if report.when == "collect":
                hook.pytest_collectreport(report=report)
                continue
            if report.when == "setup":
                hook.pytest_runtest_logstart(nodeid=report.nodeid, location=report.location)
            hook.pytest_runtest_logreport(report=report)
            if report.when == "teardown":
                hook.pytest_runtest_logfinish(nodeid=report.nodeid, location=report.location)
        return True

    def check(self, saved: str) -> Report:
        option = self.config.option
        invocation = self.config.invocation_params
        # Only `python -m pytest` puts the working directory on the path.
        python = [sys.executable] if sys.argv[0].endswith("__main__.py") else [sys.executable, "-P"]
        tests = [*python, "-m", "pytest", f"--warptrace-reports={saved}", *invocation.args]
        options = ["--format=json", f"--rules={option.warptrace_rules}", *shlex.split(option.warptrace_options)]
        with tempfile.TemporaryFile() as output:
            process = subprocess.Popen(
                [executable(), "check", *options, "--", *tests], stdout=output, cwd=invocation.dir
            )
            while process.returncode is None:
                try:
                    process.wait()
                except KeyboardInterrupt:
                    # The terminal has told the tests too. What they recorded is still analysed.
                    continue
            output.seek(0)
            try:
                return parse(Report, json.load(output))
            except ValueError:
                raise pytest.UsageError(
                    f"warptrace check made no report, and ended with {process.returncode}"
                ) from None

    def blame(self, findings: list[Finding], reports: list[pytest.TestReport]) -> None:
        """Fails the call of each finding's tests, or their setup if they got no further."""
        by_test = {report.nodeid: report for report in reports if report.when != "teardown"}
        texts: dict[str, list[str]] = {}
        for finding in findings:
            tests = [test for test in finding.tests if test in by_test]
            for test in tests:
                texts.setdefault(test, []).append(finding.rendered or str(finding))
            if not tests:
                self.homeless.append(finding)
        for test, rendered in texts.items():
            report = by_test[test]
            own = [f"The test itself failed too:\n\n{report.longreprtext}"] if report.failed else []
            report.outcome = "failed"
            report.longrepr = "".join(rendered + own).rstrip()
            vars(report).pop("wasxfail", None)

    def complaints(self) -> Iterator[str]:
        """What fails the session without being any one test's fault."""
        if self.report:
            yield from (f"outside any test:\n{finding.rendered}" for finding in self.homeless)
            yield from (f"could not tell: {doubt}" for doubt in self.report.doubts)
            if self.status is None:
                yield "could not tell: the recorded pytest ended before its session did"

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self.report:
            return
        terminalreporter.section("warptrace", red=self.report.verdict != "clean")
        for complaint in self.complaints():
            terminalreporter.line(complaint)
        counts = {
            "launches checked": self.report.coverage.launches,
            "findings": len(self.report.failures),
            "suppressed": len(self.report.suppressed),
        }
        terminalreporter.line(", ".join(f"{name}: {count}" for name, count in counts.items()))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self.report:
            return
        if self.status:
            session.exitstatus = self.status
        elif self.status is None or self.report.verdict != "clean":
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
