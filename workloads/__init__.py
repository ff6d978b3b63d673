"""Programs that run on the machines. The controller copies them there and never imports them.

Each folder is a program with its own pinned requirements.txt. Modules in it import each other
relatively, because on the machine the folder stands alone, as `accelbench_workloads`.
"""
