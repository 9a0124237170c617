"""Debian packages unpacked into a folder: any release and architecture, no root, nothing installed."""

import getpass
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
REPOSITORY = Path(__file__).resolve().parents[1]
WORK_FOLDER = REPOSITORY / "build" / "roots"


def unpack(
    root: Path, suites: Sequence[str], architecture: str, packages: Sequence[str], only: str = ""
) -> Path:
    """Unpack `packages` and what they depend on into `root`, unless an earlier run did. Returns `root`.

    With `only`, nothing but that one file of the packages themselves is unpacked.
    """
    stamp, wanted = root / ".unpacked", repr((suites, architecture, packages, only))
    if stamp.is_file() and stamp.read_text() == wanted:
        return root
    print(f"unpacking {suites[0]} {architecture}: {' '.join(packages)}", flush=True)
    shutil.rmtree(root, ignore_errors=True)
    state = root / ".apt"
    for folder in ("lists/partial", "archives/partial", "empty"):
        (state / folder).mkdir(parents=True)
    (state / "status").touch()
    mirror = _mirror()
    lines = [f"deb [signed-by={KEYRING}] {mirror} {suite} main\n" for suite in suites]
    (state / "sources.list").write_text("".join(lines))
    options = {
        "APT::Architecture": architecture,
        "APT::Architectures": architecture,
        "APT::Default-Release": suites[-1],
        "APT::Install-Recommends": "false",
        "APT::Sandbox::User": getpass.getuser(),
        "APT::Update::Error-Mode": "any",
        "Acquire::Languages": "none",
        "Acquire::Retries": "3",
        "Debug::NoLocking": "true",
        "Dir::Cache": state,
        "Dir::State": state,
        "Dir::State::status": state / "status",
        "Dir::Etc::SourceList": state / "sources.list",
        "Dir::Etc::SourceParts": state / "empty",
        "Dir::Etc::PreferencesParts": state / "empty",
    }
    apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in options.items())]
    subprocess.run([*apt, "update"], check=True)
    fetch = ["download"] if only else ["install", "--download-only", "--yes"]
    subprocess.run([*apt, *fetch, *packages], cwd=state / "archives", check=True)
    for folder in ("bin", "lib", "lib64", "sbin"):
        (root / "usr" / folder).mkdir(parents=True)
        (root / folder).symlink_to(f"usr/{folder}")
    for package in sorted((state / "archives").glob("*.deb")):
        with subprocess.Popen(["dpkg-deb", "--fsys-tarfile", package], stdout=subprocess.PIPE) as archive:
            subprocess.run(
                ["tar", "-x", "--keep-directory-symlink", "-C", root, *only.split()],
                stdin=archive.stdout,
                check=True,
            )
    shutil.rmtree(state)
    _keep_links_inside(root)
    stamp.write_text(wanted)
    return root


def _mirror() -> str:
    """The Debian mirror that this machine's apt uses, or the one in DEBIAN_MIRROR."""
    query = ["apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)"]
    targets = subprocess.run(query, check=True, capture_output=True, text=True).stdout.splitlines()
    mirrors = [
        uri
        for release, _, uri in (target.partition(" ") for target in targets)
        if release in ("bookworm", "trixie", "stable") and uri.rstrip("/").endswith("/debian")
    ]
    if mirror := os.environ.get("DEBIAN_MIRROR") or next(iter(mirrors), None):
        return mirror
    raise SystemExit("apt knows no Debian mirror here; install debian-archive-keyring and set DEBIAN_MIRROR")


def _keep_links_inside(root: Path) -> None:
    for link in [path for path in root.rglob("*") if path.is_symlink()]:
        target = link.readlink()
        if target.is_absolute():
            link.unlink()
            link.symlink_to(os.path.relpath(root / target.relative_to("/"), link.parent.resolve()))
