"""Programs in the image that the machine itself was made from, as a pod is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from accelbench import errors
from accelbench.runtimes.container import Container
from accelbench.runtimes.program import Mount, Program

WORKING_FOLDER = "ACCELBENCH_IMAGE_FOLDER"
"""The variable in which a pod keeps the image's working folder, as its commands start at home."""

_IN_WORKING_FOLDER = f'cd -- "${{{WORKING_FOLDER}:-.}}" && exec "$@"'
# What was there is moved aside. Files on a volume are not, since nothing would put them back if
# the pod were killed.
_LINK = """
source=$0 target=$1 aside=$1.before-accelbench
test -e "$source" || { echo "There is no $source." >&2; exit 1; }
if test -L "$target" || test -e "$target" && test ! -L "$aside" && test ! -e "$aside"; then
    if test ! -L "$target" && test "$(ls -A "$target")" && test "$(stat -c %m "$target")" != /; then
        echo "That is on a volume, and not empty." >&2
        exit 1
    fi
    mv -T "$target" "$aside" || exit
fi
mkdir -p "${target%/*}/" && ln -sfT "$source" "$target"
"""
_UNLINK = """
source=$0 target=$1 aside=$1.before-accelbench
test "$(readlink "$target")" != "$source" || rm "$target" || exit
test ! -L "$aside" && test ! -e "$aside" || mv -T "$aside" "$target"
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
            env.setdefault("CUDA_VISIBLE_DEVICES", uuids := ",".join(self.gpus))
            env.setdefault("NVIDIA_VISIBLE_DEVICES", uuids or "void")  # NVIDIA's scripts read it.
        start: Sequence[str] = () if program.cwd else (*self._SHELL, _IN_WORKING_FOLDER, "sh")
        return [*start, *super().command_within(replace(program, env=env))]

    def _link(self, mount: Mount) -> None:
        """It is undone at teardown, since the next run may be given the same pod."""
        vm, undo = self.vm, ["sh", "-c", _UNLINK, *mount]
        if vm.TryRemoteCommand(["test", mount.source, "-ef", mount.target]):
            return
        vm.set_undo(f"the link {mount.target}", undo, removes_files=True)
        try:
            vm.RemoteCommand(["sh", "-c", _LINK, *mount])
        except errors.VirtualMachine.RemoteCommandError as error:
            raise errors.Setup.InvalidSetupError(
                f"A pod can mount nothing, and {mount.target} on {vm.name} cannot be made a link "
                f"to {mount.source}: {error.stderr.strip()}"
            ) from None
