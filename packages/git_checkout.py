"""Parts of a git repository at one commit, without its history or its other files."""

import re
from collections.abc import Sequence

from accelbench import errors
from accelbench.remote import limits
from accelbench.remote.vm import Vm

# The patterns file is written by hand, since `git sparse-checkout` differs between releases.
_FETCH = """
set -e
url=$1 commit=$2 folder=$3
shift 3
git init --quiet -- "$folder"
cd "$folder"
git config remote.origin.url "$url"
git config core.sparseCheckout true
mkdir -p .git/info
printf '%s\\n' "$@" >.git/info/sparse-checkout
if [ "$(git rev-parse --quiet --verify HEAD)" != "$commit" ]; then
    git fetch --quiet --depth=1 --filter=blob:none origin "$commit"
    git checkout --quiet --detach "$commit"
fi
git read-tree -mu HEAD
"""


def check_url(url: str) -> None:
    if re.match(r"https?://[^/]*@|\w+://[^/]*:[^/]*@", url):
        raise ValueError("leave the login out: a password or token would reach logs and labels.")
    if not re.fullmatch(r"((https?|ssh|git|file)://|\w[\w.-]*@[\w.-]+:|/).+", url):
        raise ValueError(f"expected a git URL such as https://HOST/PATH, got '{url}'.")


def check_commit(commit: str) -> None:
    if not re.fullmatch(r"[0-9a-f]{40}", commit):
        raise ValueError(
            f"expected all 40 digits of a commit's hash, got '{commit}'. A branch or tag can move."
        )


def fetch(vm: Vm, url: str, commit: str, folder: str, paths: Sequence[str]) -> None:
    """Makes `folder` hold those files and folders. '.' is all. A later call may name more."""
    check_commit(commit)
    if not vm.TryRemoteCommand("type -P git"):
        vm.InstallPackages("git")
    patterns = ["/*" if p == "." else "/" + re.sub(r"([\\*?\[ ])", r"\\\1", p) for p in paths]
    try:
        vm.RobustRemoteCommand(
            ["bash", "-c", _FETCH, "git-checkout", url, commit, folder, *patterns],
            env={"GIT_TERMINAL_PROMPT": "0"},
            limit=limits.DOWNLOAD,
        )
    except errors.VirtualMachine.RemoteCommandError as error:
        raise errors.Benchmarks.PrepareException(
            f"{vm.name} cannot fetch commit {commit} of {url}.\n{error.last_lines}"
        ) from None
