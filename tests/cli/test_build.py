"""Properties of the Cargo workspace that keep the first build short."""

import subprocess

from harness.server import ROOT


def features_by_package(root_package):
    command = ["cargo", "tree", "--locked", "--offline", "--edges=normal,build", "--prefix=none", "--format={p}|{f}"]
    tree = subprocess.run([*command, "--package", root_package], cwd=ROOT, capture_output=True, text=True, check=True)
    features = {}
    for line in tree.stdout.splitlines():
        package, enabled = line.removesuffix(" (*)").split("|")
        features.setdefault(package, set()).add(enabled)
    return features


def test_the_python_module_reuses_every_crate_that_the_command_has_compiled():
    command = features_by_package("shoal")
    module = features_by_package("shoal-python")
    shared = command.keys() & module.keys()
    assert len(shared) == len(command) - 1
    assert {package for package in shared if command[package] != module[package]} == set()
