import io
import resource
import stat
import struct
import subprocess
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infersweep.core.errors import InfersweepError
from infersweep.core.limits import MIB
from infersweep.github.archives import unzip
from tests.support import INFERSWEEP


def archive_of(name, content=b"x", mode=stat.S_IFREG, method=zipfile.ZIP_DEFLATED):
    file, member = io.BytesIO(), zipfile.ZipInfo(name)
    member.external_attr = mode << 16
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("harmless", "x")
        archive.writestr(member, content, method)
    return file.getvalue()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda _: archive_of("../outside"), "out of its folder"),
        (lambda _: archive_of("a\\..\\..\\outside"), "out of its folder"),
        (lambda folder: archive_of(f"{folder}/outside"), "out of its folder"),
        (lambda _: archive_of("link", b"..", stat.S_IFLNK), "a link"),
        (lambda _: archive_of("large", bytes(3 * MIB)), "over 2 MiB"),
        (lambda _: archive_of("a/" * 1500 + "deep"), "64 folders deep"),
        (lambda _: archive_of("harmless/is-a-file"), "cannot be unpacked"),
        (lambda _: archive_of("bomb", method=zipfile.ZIP_BZIP2), "another method"),
        (lambda _: archive_of("a").replace(b"harmlessx", b"harmlessy"), "sound"),
        (lambda _: b"not a zip", "sound"),
    ],
)
def test_an_unsafe_archive_leaves_nothing(tmp_path, make, message):
    with pytest.raises(InfersweepError, match=message):
        unzip(io.BytesIO(make(tmp_path)), tmp_path / "out", "the archive", limit=2 * MIB)
    assert [path.name for path in tmp_path.rglob("*")] == ["out"]


@given(data=st.data())
def test_a_damaged_archive_is_refused_or_gives_the_right_content(tmp_path_factory, data):
    content, out = bytearray(archive_of("folder/file", b"x")), tmp_path_factory.mktemp("out")
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    try:
        unzip(io.BytesIO(content), out, "the archive")
    except InfersweepError:
        assert not list(out.iterdir())
    assert all(path.read_bytes() == b"x" for path in out.rglob("*") if path.is_file())


def with_index(content, change):
    """The archive with another list of files, which is all that a reader sees before it unpacks."""
    start, end = content.index(b"PK\x01\x02"), content.rindex(b"PK\x05\x06")
    index = change(content[start:end])
    return content[:start] + index + content[end : end + 12] + struct.pack("<LLH", len(index), start, 0)


def stating(size):
    return lambda index: b"PK\x01\x02".join(
        entry and entry[:20] + struct.pack("<L", size) + entry[24:] for entry in index.split(b"PK\x01\x02")
    )


def zeros(mebibytes):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive, archive.open("a", "w") as member:
        for _ in range(mebibytes):
            member.write(bytes(MIB))
    return file.getvalue()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: with_index(archive_of("a"), stating(3000 * MIB)), "unpacks to over 4096 MiB"),
        (lambda: with_index(zeros(300), stating(10)), "not a sound zip file"),
        (lambda: with_index(archive_of("a"), lambda index: index * 400_000), "their list is over 16 MiB"),
    ],
)
def test_download_refuses_a_bomb_with_its_memory_capped(hub, tmp_path, make, message):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (256 * MIB,) * 2)
        resource.setrlimit(resource.RLIMIT_FSIZE, (64 * MIB,) * 2)

    run, bomb = hub.add_run("e2e-tests.yml", "workflow_dispatch", "main"), make()
    run.upload("sweep-run", {"plan.json": ""})
    run.zipped = lambda _: bomb
    command = [*INFERSWEEP, "download", str(run.id), "--out", tmp_path]
    done = subprocess.run(command, env=hub.env, capture_output=True, text=True, preexec_fn=cap)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and message in done.stderr, done.stderr
    assert not list(tmp_path.iterdir())
