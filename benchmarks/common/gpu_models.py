"""NVIDIA's GPUs as --gpu_type spells them, with their compute capabilities."""

CAPABILITIES = {
    "k80": 3.7,
    "m60": 5.2,
    "p100": 6.0,
    "p4": 6.1,
    "v100": 7.0,
    "t4": 7.5,
    "a100": 8.0,
    "a10g": 8.6,
    "l4": 8.9,
    "l40s": 8.9,
    "h100": 9.0,
    "h200": 9.0,
    "b200": 10.0,
    "b300": 10.3,
    "rtx-pro-4500": 12.0,
    "rtx-pro-6000": 12.0,
}
ON_ARM_HOSTS = ("t4g", "gb200")
