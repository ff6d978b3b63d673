"""A program that stays up while a benchmark uses it, such as an inference server."""

import contextlib
import time
from dataclasses import dataclass, replace
from typing import Self

from accelbench import errors
from accelbench.remote import services
from accelbench.remote.commands import CommandLine
from accelbench.runtimes import Program, Runtime

_PROBE_SECONDS = 10
_PAUSE_SECONDS = (0.05, 1)
_PAUSE_SHARE = 0.02
"""Of the time waited so far, so that a quick start is timed as closely as a slow one."""
_GET = """
import sys, urllib.request
answer = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(sys.argv[1])
sys.stdout.buffer.write(answer.read())
"""


def answers(url: str) -> list[str]:
    """A command that GETs the address, prints the body, and fails if the request does."""
    return ["python3", "-I", "-S", "-c", _GET, url]


@dataclass(frozen=True)
class Service:
    """All its state is on the machine, so a later stage makes another with the same `name`.

    As a context manager it is stopped at the end. Teardown stops it in any case.
    """

    runtime: Runtime
    name: str

    def start(self, program: Program, *, ready: CommandLine, timeout: float = 600) -> Self:
        """Starts it, unless it runs, and returns once `ready` exits with 0 on the machine."""
        vm = self.runtime.vm
        if not services.is_running(vm, self.name):
            if self._passes(ready):
                raise errors.Setup.InvalidSetupError(
                    f"On {vm.name}, {self.name} seems ready before it was started, so another "
                    "program would be measured in its place. Stop that, or choose another port."
                )
            marked = {**program.env, services.VARIABLE: vm.transport.folder}
            command = self.runtime.command(replace(program, env=marked, name=self.name))
            services.start(vm, self.name, command)

        started, (shortest, longest) = time.monotonic(), _PAUSE_SECONDS
        while not self._passes(ready):
            self._require_running("before it was ready")
            if (waited := time.monotonic() - started) > timeout:
                raise errors.VmUtil.IssueCommandTimeoutError(
                    f"On {vm.name}, {self.name} was not ready after {timeout:g} s.",
                    last_lines=self._end().last_lines,
                )
            time.sleep(min(max(shortest, waited * _PAUSE_SHARE), longest))
        return self

    def check(self) -> None:
        """Raises, with its last output, if it has ended."""
        self._require_running("while it was in use")

    def stop(self) -> None:
        """Also saves its output in the run's folder. One that is not there is left alone."""
        self._end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, failure: BaseException | None, traceback: object) -> None:
        """Its death is the likely cause of any failure of its clients, and so comes first."""
        if failure is None or isinstance(failure, Exception):
            self.check()
            self.stop()

    def _passes(self, ready: CommandLine) -> bool:
        with contextlib.suppress(errors.VmUtil.IssueCommandTimeoutError):
            return self.runtime.vm.TryRemoteCommand(ready, timeout=_PROBE_SECONDS)
        return False

    def _require_running(self, when: str) -> None:
        vm = self.runtime.vm
        if not services.is_running(vm, self.name):
            ending = self._end()
            raise errors.VirtualMachine.RemoteCommandError(
                f"On {vm.name}, {self.name} {ending.how} {when}.",
                exit_status=ending.exit_status,
                last_lines=ending.last_lines,
            )

    def _end(self) -> services.Ending:
        ending = services.end(self.runtime.vm, self.name)
        self.runtime.clean_up(self.name)
        return ending
