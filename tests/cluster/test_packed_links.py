"""A packed environment is an archive that YARN's `tar` can read."""

import os
import subprocess

from tests.support.environments import thin_environment


def test_scripts_that_are_hard_links_arrive_whole(tmp_path):
    packages = thin_environment(home := tmp_path / "home")
    (packages / "tool").write_text("echo hello\n")
    for name in ("one", "other"):
        os.link(packages / "tool", home / "bin" / name)

    archive = tmp_path / "environment.tar"
    subprocess.run([home / "bin/python", "-m", "sparktf.pack", archive], check=True)
    subprocess.run(["tar", "-xf", archive, "bin/one", "bin/other"], cwd=tmp_path, check=True)

    assert {each.read_text() for each in (tmp_path / "bin").iterdir()} == {"echo hello\n"}
