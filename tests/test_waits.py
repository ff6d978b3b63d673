"""Every wait of the controller has a limit. These are the calls that could lack one."""

import ast
import re
from functools import cache

from tests.driver import ROOT

NEEDS_A_TIMEOUT = re.compile(
    r"subprocess\.(run|call|check_call|check_output)|(.*\.)?urlopen"
    r"|requests\.(get|post|put|head|request)"
)


@cache
def calls_in(*folders):
    return list(_calls_in(folders))


def _calls_in(folders):
    paths = {path.resolve() for folder in folders for path in (ROOT / folder).rglob("*.py")}
    for path in sorted(paths):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call):
                where = f"{path.relative_to(ROOT.resolve())}:{node.lineno}"
                yield where, ast.unparse(node.func), node


def has(call, *keywords):
    return any(each.arg in keywords for each in call.keywords)


def test_programs_and_requests_have_a_timeout():
    calls = calls_in("accelbench", "benchmarks", "packages", "providers")
    assert not [
        where
        for where, name, call in calls
        if NEEDS_A_TIMEOUT.fullmatch(name) and not has(call, "timeout")
    ]


def test_no_lock_is_waited_for_without_end():
    assert not [
        where
        for where, name, call in calls_in("accelbench", "benchmarks", "packages", "providers")
        if name == "fcntl.flock"
        and not re.search("LOCK_NB|LOCK_UN", ast.unparse(call))
        and "remote/agent/" not in where  # The controller limits each of its calls.
    ]


def test_an_installers_detached_commands_have_a_limit():
    assert not [
        where
        for where, name, call in calls_in("packages")
        if name.endswith(".RobustRemoteCommand") and not has(call, "limit", "timeout")
    ]
