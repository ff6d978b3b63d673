from tests.lab.kubernetes.programs import build

build()
