"""One module for each thing that is installed on a machine.

`vm.Install(name)` calls `AptInstall` or `YumInstall`, or else `Install`, of the module at that
entry point. Each looks before it changes anything, so it is safe to run twice.
"""
