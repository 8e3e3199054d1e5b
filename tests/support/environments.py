"""Virtual environments that are quick to make and to pack."""

import sysconfig
import venv


def thin_environment(home):
    """Makes one that borrows the libraries of the tests' own, and returns its site-packages."""
    venv.create(home, symlinks=True)
    (packages,) = home.glob("lib/*/site-packages")
    borrowed = sysconfig.get_path("purelib")
    (packages / "borrowed.pth").write_text(f"import site; site.addsitedir({borrowed!r})\n")
    return packages
