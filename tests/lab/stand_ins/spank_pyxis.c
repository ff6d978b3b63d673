/* A real Slurm plug-in with Pyxis's options. It hands them to enroot, and enters no container. */
#include <slurm/spank.h>
#include <stdlib.h>

SPANK_PLUGIN(pyxis, 1)

static const char *variables[] = {"IMAGE", "NAME", "MOUNTS"};

static int keep(int number, const char *value, int remote) {
    return remote ? setenv(variables[number], value, 1) : 0;
}

struct spank_option spank_options[] = {
    {"container-image", "PATH", "a SquashFS file", 1, 0, keep},
    {"container-name", "NAME", "to find it again", 1, 1, keep},
    {"container-mounts", "SRC:DST,...", "folders of the node", 1, 2, keep},
    SPANK_OPTIONS_TABLE_END,
};

int slurm_spank_task_init(spank_t spank, int count, char **arguments) {
    if (!getenv("NAME")) return 0;
    return system("unset HOME; NAME=pyxis_$NAME;"
                  " { test -z \"$IMAGE\" || enroot create --name \"$NAME\" \"$IMAGE\"; }"
                  " && enroot start --mount \"$MOUNTS\" \"$NAME\"") ? -1 : 0;
}
