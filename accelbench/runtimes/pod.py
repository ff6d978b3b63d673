"""Programs in the image that the machine itself was made from, as a pod is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from accelbench import errors
from accelbench.runtimes.container import Container
from accelbench.runtimes.program import Mount, Program

WORKING_FOLDER = "ACCELBENCH_IMAGE_FOLDER"
"""The variable in which a pod keeps the image's working folder, as its commands start at home."""

_IN_WORKING_FOLDER = f'cd -- "${{{WORKING_FOLDER}:-.}}" && exec "$@"'
# Only what the image brought is moved aside. A volume outlasts the pod, and is the user's.
_LINK = """
source=$0 target=$1
test ! "$source" -ef "$target" || exit 0
test -e "$source" || { echo "There is no $source." >&2; exit 1; }
if test -e "$target" && test ! -L "$target" && ! rmdir "$target" 2>/dev/null; then
    test "$(stat -c %m "$target")" = / || { echo "That is on a volume, and in use." >&2; exit 1; }
    mv -T "$target" "$target.of-the-image" || exit
fi
mkdir -p "${target%/*}/" && ln -sfT "$source" "$target"
"""
_UNLINK = """
test ! -L "$0" || rm "$0" || exit
test ! -e "$0.of-the-image" || mv -T "$0.of-the-image" "$0"
"""


@dataclass
class Pod(Container):
    """There is no container to start, and nothing can be mounted: a program sees all folders."""

    def install(self, data_root: str | None = None) -> None:
        vm = self.vm
        if vm.image != self.image:
            raise errors.Config.InvalidValue(
                f"{vm.name} runs {vm.image}, and cannot start {self.image}. A benchmark names its "
                "image before there are pods, with runtimes.check(config, image=...) in "
                "CheckPrerequisites."
            )
        vm.labels.setdefault("container_image", self.image)

    def command(self, program: Program) -> list[str]:
        for mount in program.mounts():
            if mount.source != mount.target:
                self._link(mount)
        return self.command_within(program)

    def command_within(self, program: Program) -> list[str]:
        env = dict(program.env)
        if self.gpus is not None:
            env.setdefault("CUDA_VISIBLE_DEVICES", ",".join(self.gpus))
        start: Sequence[str] = () if program.cwd else (*self._SHELL, _IN_WORKING_FOLDER, "sh")
        return [*start, *super().command_within(replace(program, env=env))]

    def _link(self, mount: Mount) -> None:
        """It is undone at teardown, since the next run may be given the same pod."""
        vm, undo = self.vm, ["sh", "-c", _UNLINK, mount.target]
        vm.set_undo(f"the link {mount.target}", undo, removes_files=True)
        try:
            vm.RemoteCommand(["sh", "-c", _LINK, *mount])
        except errors.VirtualMachine.RemoteCommandError as error:
            raise errors.Setup.InvalidSetupError(
                f"A pod can mount nothing, and {mount.target} on {vm.name} cannot be made a link "
                f"to {mount.source}: {error.stderr.strip()}"
            ) from None
