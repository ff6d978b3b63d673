"""Every kind of fault at every step of a run on a cloud. Afterwards one sweep must leave nothing.

`make campaign` tries them all. Otherwise a seeded sample is taken.
"""

import os
import random
from collections import Counter
from typing import NamedTuple

from accelbench.runner import journal
from tests.lab.cloud import LOSE_THE_REPLY

SEED = 20261225
FAULTS = ("API error", "lost reply", "preemption", "SIGTERM", "SIGKILL")
WORK = [("/step/prepare", 1), ("/step/run", 1), ("/step/cleanup", 1)]
MODULE = """
    def step(spec, name):
        request = f"GET /step/{name} HTTP/1.0\\\\r\\\\n\\\\r\\\\n"
        connect = "exec 3<>/dev/tcp/10.77.0.1/PORT"
        spec.vms[0].RobustRemoteCommand(f"{connect}; printf '{request}' >&3; cat <&3")
    def Prepare(spec): step(spec, "prepare")
    def Run(spec): step(spec, "run"); return [Sample("answer", 42, "")]
    def Cleanup(spec): step(spec, "cleanup")
"""
_QUICK = [
    "--ssh_server_alive_interval=0.25",
    "--ssh_server_alive_count_max=8",
    "--ssh_connect_timeout=1",
]


class Campaign(NamedTuple):
    scenarios: dict
    """Each has flags and steps. A step is the nth call whose name ends so."""
    errors: tuple
    spot_flags: list

    def cases(self, sample):
        every = [
            (scenario, step, fault)
            for scenario, (_, steps) in self.scenarios.items()
            for step in steps
            for fault in FAULTS
            if not (step in WORK and fault in FAULTS[:2])
        ]
        is_whole = os.environ.get("ACCELBENCH_CAMPAIGN") == "all"
        return every if is_whole else random.Random(SEED).sample(every, sample)

    def start(self, pkb, cloud, scenario):
        module = pkb.module(MODULE.replace("PORT", str(cloud.port)))
        return pkb.start(
            *module, *self.scenarios[scenario][0], *_QUICK, *self.spot_flags, "--retries=1"
        )

    def calls_left_out(self, pkb, cloud):
        for scenario in self.scenarios:
            pkb.finish(self.start(pkb, cloud, scenario))
        endings = tuple(name for _, steps in self.scenarios.values() for name, _ in steps)
        return [call for call in set(cloud.calls) if not call.endswith(endings)]

    def check(self, pkb, cloud, scenario, step, fault, before_sweep=lambda: None):
        seen, struck = Counter(), []
        choices = random.Random(f"{SEED}{scenario}{step}{fault}")
        # A signal may come as the request arrives, or once it has taken effect.
        strikes_early = fault in FAULTS[:2] or (
            choices.random() < 0.5 and not step[0].startswith("/")
        )

        def strike(call):
            with cloud.lock:
                seen[call] += 1
                if struck or not (call.endswith(step[0]) and seen[call] == step[1]):
                    return None
                struck.append(call)
            if fault == "API error":
                raise choices.choice(self.errors)()
            if fault == "lost reply":
                return LOSE_THE_REPLY
            blows = {"SIGTERM": process.terminate, "SIGKILL": process.kill}
            blows.get(fault, cloud.preempt_all)()
            return None

        setattr(cloud, "before" if strikes_early else "after", strike)
        process = self.start(pkb, cloud, scenario)
        _, stderr = process.communicate(timeout=120)
        assert struck, stderr
        has_begun = (pkb.temp_dir / "runs").exists()  # Until then, a signal needs no handling.
        endings = {"SIGKILL": {-9}, "lost reply": {0}, "SIGTERM": {0, 1} if has_begun else {-15}}
        assert process.returncode in endings.get(fault, {0, 1}), stderr
        assert "traceback" not in stderr.lower(), stderr
        if fault in ("lost reply", "preemption", "SIGTERM"):  # It needs no sweep after these.
            assert cloud.holdings() == [], stderr

        cloud.settle()
        before_sweep()
        pkb("sweep", "--delete", seconds_ahead=86400)
        assert cloud.holdings() == []
        assert journal.read_all() == ([], [])
        made = Counter(
            (each.kind, each.location, each.name, each.attempt) for each in cloud.creations
        )
        assert max(made.values(), default=1) == 1
        assert len(pkb.values("answer")) <= 1 if has_begun else not cloud.creations
