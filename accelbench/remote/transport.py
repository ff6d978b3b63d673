"""Runs commands on one machine and copies files to and from it, across lost connections."""

import contextlib
import logging
import math
import signal
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from accelbench import errors
from accelbench.config.settings import Ssh
from accelbench.remote.agent import copying, wire
from accelbench.remote.footprint import Footprint
from accelbench.remote.output import Output
from accelbench.remote.resuming import FragileRoute, ResumingLink
from accelbench.remote.session import (
    ANSWER_SECONDS,
    CallFailed,
    Link,
    LinkLost,
    NoAnswer,
    Session,
    pauses,
    start_agent,
)

_log = logging.getLogger(__name__)
_Unreachable = errors.VirtualMachine.UnreachableError

KILLED = 128 + signal.SIGKILL
"""The exit status of a command that was killed by force."""
_STOP_SECONDS = 15
"""How long the agent may take to end a command and say so."""
_CLEARING_SECONDS = 2 * copying.REMOVAL_SECONDS
_FIRST_CONTACT_SECONDS = 120
"""A fragile route may be down just when a stage or a resumed run begins."""
_HARMLESS_OUTAGE_SECONDS = 2
"""A stream that was merely cut is back sooner."""
_TRUSTED_IDLE_SECONDS = 1
"""A connection that has been quiet for longer is tested before it is given a command."""


class Route(Protocol):
    """A way to start the agent on a machine. Its `str` names the machine in messages."""

    def open(self) -> Link: ...


@dataclass(frozen=True)
class Timeouts:
    heartbeat_seconds: float | None = None
    silence_seconds: float | None = None
    """A connection counts as lost after this long without a heartbeat."""
    connect_tries: int = 1
    outage_seconds: float = 30
    """How long a detached job or a reboot waits for the machine to come back."""

    @classmethod
    def of(cls, flags: Ssh) -> "Timeouts":
        interval = flags.server_alive_interval
        silence = interval * (flags.server_alive_count_max + 0.5)
        return cls(interval, silence, flags.retries, flags.outage_seconds)


class Command(NamedTuple):
    argv: list[str]
    env: dict[str, str]
    timeout: float | None
    may_sudo: bool
    stall_seconds: float | None = None
    works_alone: bool = False


class Outcome(NamedTuple):
    code: int | None
    stopped: str | None
    """`timeout`, `stalled`, `hangup` or another cause, if the command did not end by itself."""
    ran_out_of_memory: bool = False
    """It failed, and meanwhile the kernel killed a process of its control group for memory."""


class Transport:
    """`folder` holds the run's files on the machine. If relative, it is in the machine's cache.

    Without one, the connection belongs to no run, and starts no job.
    """

    def __init__(self, route: Route, folder: str | None, timeouts: Timeouts) -> None:
        self.route = route
        self.timeouts = timeouts
        self.check_alive: Callable[[], None] = lambda: None
        """Called when the machine cannot be reached. Raises if it is known to be gone for good."""
        self.seconds_lost = 0.0
        """In outages that calls have waited out. What was timed here across one is too long."""
        self._folder = folder
        self._hello: dict[str, Any] = {}
        self._session: Session | None = None
        self._resuming: ResumingLink | None = None
        self._connect_lock = threading.Lock()
        self._was_unreachable = False
        self._is_new = True
        self._stopped_threads: set[threading.Thread] = set()

    @property
    def folder(self) -> str:
        return self._from_hello("folder")

    @property
    def cache_folder(self) -> str:
        """Where things are kept on the machine from one run to the next."""
        return self._from_hello("cache")

    @property
    def belongs_to_a_run(self) -> bool:
        return self._folder is not None

    @property
    def is_connected(self) -> bool:
        is_cut = self._resuming and not self._resuming.is_connected
        return bool(self._session and self._session.is_open and not is_cut)

    def run(self, command: Command, output: Output) -> Outcome:
        """Sends the command once. If the link is lost, the agent ends it and this raises."""
        limit = None if command.timeout is None else command.timeout + _STOP_SECONDS
        with self._explaining("the command"):
            session = self._tested_session(limit or ANSWER_SECONDS)
            arguments = {"command": command._asdict()}
            try:
                answer = session.call("run", arguments, receive=output.feed, timeout=limit)
                return self._outcome(session, answer)
            except NoAnswer:
                return Outcome(None, "timeout")

    def run_detached(
        self, command: Command | None, output: Output, name: str | None = None
    ) -> Outcome:
        """Starts the command as a job, and follows it through any number of connections.

        If the job of that `name` was started before, by this controller or another, this only
        follows it. Its output stays on the machine until teardown, for the next to ask.
        """
        is_named = name is not None
        name = name or uuid.uuid4().hex
        try:
            outcome = self._follow(name, command, output)
        except BaseException:
            if self._session:
                self._session.tell("stop_job", {"name": name})
            raise
        if self._session and not is_named:
            self._session.tell("discard_job", {"name": name})
        return outcome

    def unclaimed_jobs(self) -> list[str]:
        """The names of the jobs whose output is still on the machine."""
        return list(self._ask("the listing of its jobs", "list_jobs")["names"])

    def start_service(self, name: str, command: Command) -> None:
        self._ask(f"the start of {name}", "start_service", name=name, command=command._asdict())

    def is_service_running(self, name: str) -> bool:
        return bool(self._ask(f"the look at {name}", "find_service", name=name)["is_running"])

    def end_service(self, name: str, output: Output) -> Outcome:
        with self._explaining(f"the stopping of {name}"):
            session = self._tested_session()
            return Outcome(**session.call("end_service", {"name": name}, receive=output.feed))

    def _follow(self, name: str, command: Command | None, output: Output) -> Outcome:
        # Sending the request again is safe: the agent starts a job of one name at most once.
        arguments: dict[str, Any] = {"name": name, "command": command and command._asdict()}
        deadline = None
        if command and command.timeout is not None:
            deadline = time.monotonic() + command.timeout + _STOP_SECONDS

        def receive(kind: int, payload: bytes) -> None:
            if kind == wire.STARTED:
                arguments["command"] = None  # Not even a machine that lost its disk restarts it.
            else:
                output.feed(kind, payload)

        with self._explaining("the job"):
            session = self._open_session()
            while True:
                try:
                    request = {**arguments, "offsets": output.sizes}
                    wait = _seconds_until(deadline)
                    answer = session.call("job", request, receive=receive, timeout=wait)
                    return self._outcome(session, answer)
                except NoAnswer:
                    return Outcome(None, "timeout")
                except LinkLost as cause:
                    self._refuse_stopped_thread()
                    _log.warning("Lost %s (%s). The job goes on; reconnecting.", self.route, cause)
                outage = self.timeouts.outage_seconds
                next_beat = session.last_heard + (self.timeouts.heartbeat_seconds or math.inf)
                lost_at = min(time.monotonic(), next_beat)
                try:
                    session = self.wait_for_session(min(outage, _seconds_until(deadline) or outage))
                except _Unreachable:
                    if deadline is not None and time.monotonic() >= deadline:
                        return Outcome(None, "timeout")
                    raise
                self._count_outage(time.monotonic() - lost_at)
                _log.info("Reconnected to %s.", self.route)

    def _outcome(self, session: Session, answer: dict[str, Any]) -> Outcome:
        outcome = Outcome(**answer)
        if self._resuming and outcome.code == KILLED:
            # A container's processes are killed one by one. If the agent is next, this says why.
            session.call("ping", {})
        return outcome

    def upload(self, local_path: str, remote_path: str) -> None:
        with self._explaining(f"the upload of {local_path}"):
            frames = copying.pack([local_path])
            self._tested_session().call("upload", {"path": remote_path}, frames=frames)

    def download(self, remote_path: str, local_path: str) -> None:
        unpacker = copying.Unpacker(local_path)
        with self._explaining(f"the download of {remote_path}"):
            try:
                session = self._tested_session()
                request = {"path": remote_path}
                session.call("download", request, receive=unpacker.feed, may_stream_on=True)
            finally:
                unpacker.abandon()

    def stop_all(self, *, tidy_up: bool = False, may_sudo: bool = False) -> None:
        """Ends every command and job of this run, and bars stray threads from starting more.

        `tidy_up` also ends what finished commands left running, undoes the changes that were
        noted, and removes the run's folder.
        """
        spared = {threading.current_thread(), threading.main_thread()}
        self._stopped_threads = set(threading.enumerate()) - spared
        arguments = {"tidy_up": tidy_up, "may_sudo": may_sudo}
        limit = _CLEARING_SECONDS if tidy_up else ANSWER_SECONDS
        with self._explaining("the stopping of its jobs"):
            try:
                with self._not_waiting_out_an_outage():
                    session = self._tested_session(_STOP_SECONDS, always=True)
                session.call("stop_all", arguments, timeout=limit)
            except (LinkLost, NoAnswer):
                self.close()
                self._open_session(tries=1).call("stop_all", arguments, timeout=limit)
        if tidy_up and self._resuming:  # It would take the machine's deletion for a cut.
            self.close()

    @contextlib.contextmanager
    def _not_waiting_out_an_outage(self) -> Iterator[None]:
        def give_up(link: ResumingLink) -> None:
            self._was_unreachable = True
            link.close()

        timer = threading.Timer(_STOP_SECONDS, give_up, [self._resuming])
        self._is_new = False
        if self._resuming:
            timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def set_undo(self, change: str, commands: Sequence[Sequence[str]], removes_files: bool) -> None:
        action = f"the noting of {change}"
        self._ask(action, "set_undo", change=change, commands=commands, removes_files=removes_files)

    def hold(self) -> None:
        """Tells other controllers that this one leaves on purpose."""
        self._ask("the holding of the run", "hold")

    def other_runs(self, more: Sequence[str] = ()) -> list[Footprint]:
        """Those with a folder in the machine's cache, and those of `more` folders."""
        found = self._ask("the search for other runs", "list_runs", more=more)["runs"]
        return [Footprint(**each) for each in found]

    def clear_run(self, folder: str, reason: str, *, keeps_files: bool, may_sudo: bool) -> None:
        """Does for another run what `stop_all` does for this one."""
        how = {"reason": reason, "keeps_files": keeps_files, "may_sudo": may_sudo}
        self._ask(f"the clearing of {folder}", "clear_run", _CLEARING_SECONDS, folder=folder, **how)

    def _ask(
        self, action: str, operation: str, seconds: float = ANSWER_SECONDS, **arguments: Any
    ) -> dict[str, Any]:
        with self._explaining(action):
            return self._tested_session().call(operation, arguments, timeout=seconds)

    def close(self) -> None:
        if self._session:
            self._session.close()

    def wait_for_session(self, seconds: float) -> Session:
        """Tries to connect for that long."""
        deadline = time.monotonic() + seconds
        waits = pauses()
        while True:
            try:
                return self._open_session(tries=1)
            except _Unreachable:
                if time.monotonic() >= deadline:
                    raise
            time.sleep(next(waits))

    def _tested_session(self, timeout: float = ANSWER_SECONDS, *, always: bool = False) -> Session:
        """Finds a dead connection now, while it is still certain that nothing was started."""
        session = self._open_session()
        if always or time.monotonic() - session.last_heard > _TRUSTED_IDLE_SECONDS:
            try:
                session.call("ping", {}, timeout=timeout)
            except LinkLost:
                return self._open_session()
        return session

    def _open_session(self, tries: int | None = None) -> Session:
        # Once a machine is known to be down, each step of the clean-up tries only once.
        tries_left = tries or (1 if self._was_unreachable else self.timeouts.connect_tries)
        waits, patience = pauses(), 0.0
        if self._is_new and not tries and isinstance(self.route, FragileRoute):
            patience = min(_FIRST_CONTACT_SECONDS, self.timeouts.outage_seconds)
        deadline = time.monotonic() + patience
        while True:
            self._refuse_stopped_thread()
            try:
                with self._connect_lock:
                    if not (self._session and self._session.is_open):
                        self._session = self._connect()
                    self._was_unreachable = self._is_new = False
                    return self._session
            except _Unreachable as error:
                self._was_unreachable = True
                self.check_alive()
                tries_left -= 1
                if tries_left <= 0 and time.monotonic() >= deadline:
                    self._is_new = False
                    raise
                _log.debug("%s Trying again.", error)
            time.sleep(next(waits))

    def _connect(self) -> Session:
        hello = {
            "folder": self._folder,
            "heartbeat": self.timeouts.heartbeat_seconds,
            "lease_seconds": (self.timeouts.silence_seconds or 0) + self.timeouts.outage_seconds,
            "predecessor": self._hello.get("identity"),
        }
        try:
            with contextlib.ExitStack() as on_failure:
                session = self._start_session()
                on_failure.callback(session.close)
                self._hello = session.call("hello", hello)
                on_failure.pop_all()
        except (LinkLost, NoAnswer) as cause:
            raise _Unreachable(f"Cannot reach {self.route}: {cause}.") from None
        except (CallFailed, errors.Setup.InvalidSetupError) as cause:
            raise errors.Setup.InvalidSetupError(f"Cannot use {self.route}: {cause}") from None
        return session

    def _start_session(self) -> Session:
        if not isinstance(self.route, FragileRoute):
            return Session(start_agent(self.route.open()), self.timeouts.silence_seconds)
        link = self._resuming = ResumingLink(
            self.route,
            self._folder,
            lambda: self.check_alive(),  # The runner replaces it.
            self._count_outage,
            heartbeat_seconds=self.timeouts.heartbeat_seconds or Ssh.server_alive_interval,
            silence_seconds=self.timeouts.silence_seconds or ANSWER_SECONDS,
            outage_seconds=self.timeouts.outage_seconds,
        )
        return Session(link, None, lambda: link.seconds_connected)

    def _count_outage(self, seconds: float) -> None:
        if seconds > _HARMLESS_OUTAGE_SECONDS:
            self.seconds_lost += seconds

    def _from_hello(self, key: str) -> str:
        if not self._hello:
            self._open_session()
        return str(self._hello[key])

    def _refuse_stopped_thread(self) -> None:
        if threading.current_thread() in self._stopped_threads:
            raise errors.Stopped("The run was stopped.")

    @contextlib.contextmanager
    def _explaining(self, action: str) -> Iterator[None]:
        try:
            yield
        except (LinkLost, NoAnswer) as cause:
            raise errors.VirtualMachine.ConnectionLostError(
                f"Lost {self.route} during {action}: {cause}. It was not started again."
            ) from None
        except (CallFailed, OSError) as cause:
            raise errors.VirtualMachine.RemoteCommandError(
                f"On {self.route}, {action} failed: {cause}"
            ) from None


def _seconds_until(deadline: float | None) -> float | None:
    return None if deadline is None else max(deadline - time.monotonic(), 0.001)
