import threading
import time

import pytest

from platewise._utils.files import atomic_path, map_reads


def test_failed_write_preserves_existing_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyError), atomic_path(tmp_path / "a") as temporary_path:
        temporary_path.write_text("new")
        raise KeyError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("count", [0, 1, 40, 300])
def test_slow_reads_run_concurrently_and_preserve_order(count):
    results = map_reads(lambda item: time.sleep(0.005) or (item, threading.get_ident()), range(count))
    assert [item for item, _ in results] == list(range(count))
    assert (len({thread for _, thread in results}) > 2) == (count > 1)
    with pytest.raises(ZeroDivisionError):
        map_reads(lambda item: time.sleep(0.005) or 1 / (count - item), range(count + 1))
