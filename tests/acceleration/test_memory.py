import resource

import psutil

from groundtell.acceleration import memory


def test_free_memory_heeds_a_control_group_and_a_process_limit(tmp_path, monkeypatch):
    used = psutil.Process().memory_info()
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (used.data + 10**8, before[1]))
    try:
        assert 0 < memory.free_memory() < 1.2e8
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/memory.max").write_text(f"{used.rss + 10**7}\n")
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "own").write_text("0::/job/step\n")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    assert 0 < memory.free_memory() < 2e7
