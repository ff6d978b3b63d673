#!/bin/bash
# Asks of its caller what NVIDIA's launchers do, and replays a published log from the data folder.
set -euo pipefail
refuse() { echo "$1" >&2; exit 9; }

for name in CONT DGXSYSTEM DGXNGPU DATADIR LOGDIR SEED; do
    test -n "${!name:-}" || refuse "$name is missing"
done
test "${NEXP:-5}" = 1 || refuse "it would make ${NEXP:-5} runs"
test -f "config_$DGXSYSTEM.sh" || refuse "it is not in its own folder"
test -t 0 || refuse "its input is no terminal"
git diff --quiet HEAD || refuse "its files were edited"
test "$(git rev-list --count HEAD)" = 1 || refuse "history was fetched"
test ! -e ../../../../results || refuse "other folders were checked out"
git rev-list --objects --missing=print HEAD | grep '^?' >/dev/null || refuse "all was fetched"

test "${CLEAR_CACHES:-1}" = 0 || refuse "its image cannot log that the caches were cleared"

# Only what the config exports reaches the container, and by name.
passed=(--env=SEED)
for name in $(env -i bash -c "source config_$DGXSYSTEM.sh; compgen -e"); do
    case $name in PWD | SHLVL | OLDPWD) ;; *) passed+=("--env=$name") ;; esac
done
nvidia-docker run --detach --init --net=host --name=trainer \
    "--volume=$DATADIR:/data" "--volume=$LOGDIR:/results" "$CONT" sleep 600 >/dev/null
# The container is left running, as by a launcher that was killed.
docker exec -it "${passed[@]}" trainer bash /data/run_and_time.sh |
    tee "$LOGDIR/$(date +%s%N)_1.log"
