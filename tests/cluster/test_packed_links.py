"""A packed environment is an archive that YARN's `tar` can read."""

import os
import subprocess
import sysconfig
import venv


def test_scripts_that_are_hard_links_arrive_whole(tmp_path):
    venv.create(home := tmp_path / "home", symlinks=True)
    (packages,) = home.glob("lib/*/site-packages")
    borrowed = sysconfig.get_path("purelib")
    (packages / "borrowed.pth").write_text(f"import site; site.addsitedir({borrowed!r})\n")
    (packages / "tool").write_text("echo hello\n")
    for name in ("one", "other"):
        os.link(packages / "tool", home / "bin" / name)

    archive = tmp_path / "environment.tar"
    subprocess.run([home / "bin/python", "-m", "sparktf.pack", archive], check=True)
    subprocess.run(["tar", "-xf", archive, "bin/one", "bin/other"], cwd=tmp_path, check=True)

    assert {each.read_text() for each in (tmp_path / "bin").iterdir()} == {"echo hello\n"}
