"""The user's tuning cache: what it holds is used, and nothing in it is ever lost."""

import errno
import json
import multiprocessing
from pathlib import Path

import pytest
import torch
from support import H100, random

import tritensor as tt
from tritensor.core.device import describe
from tritensor.core.keys import Key, config_fields, make_config
from tritensor.engine import store, table

CONFIG = make_config(BLOCK_SIZE=64, ELEMENTS_PER_THREAD=8, BLOCKS_PER_SM=3)
KEY = Key("full/4B/vector/light", (20, 20))

FORMAT_1 = """{"format": 1, "gpus": {
 "A GPU": {
  "contraction/half/1R 24 10 12": {"BLOCK_SIZE": 256, "ELEMENTS_PER_THREAD": 128, "BLOCK_DEPTH": 64, "BLOCKS_PER_SM": 1, "PERSISTENT": 0, "num_stages": 4},
  "full/4B/vector/light 20 20": {"BLOCK_SIZE": 64, "ELEMENTS_PER_THREAD": 8, "BLOCKS_PER_SM": 3},
  "full/4B/vector/light 26 26": null
 }
}}
"""  # noqa: E501


def write_cache(text):
    store.cache_path().parent.mkdir(exist_ok=True)
    store.cache_path().write_text(text)


def test_format_1_opens_whole_and_is_written_back_unchanged():
    write_cache(FORMAT_1)
    assert store.find("A GPU", KEY) == (CONFIG, "tuning cache")
    assert store.find("A GPU", Key("contraction/half/1R", (24, 10, 12)))[0].num_stages == 4
    assert store.find("A GPU", KEY._replace(sizes=(26, 26))) is None
    table.update(store.cache_path(), "A GPU", {})
    assert store.cache_path().read_text() == FORMAT_1


def test_a_call_uses_the_cache_which_is_read_once():
    x = random(5000)
    gpu, problem = describe(x.device), tt.explain(tt.sum, x).problem
    table.update(store.cache_path(), gpu.name, {problem.key(gpu): CONFIG})
    assert tt.explain(tt.sum, x).source != "tuning cache"
    store.reread()
    assert tt.explain(tt.sum, x).config == CONFIG
    assert tt.amax(x) == x.max()


def test_the_nearest_bucket_serves_within_a_distance():
    store.remember("A GPU", KEY, CONFIG)
    assert store.find("A GPU", KEY._replace(sizes=(21, 21)))[0] == CONFIG
    assert store.find("A GPU", KEY._replace(sizes=(30, 30))) is None
    assert store.find("Another GPU", KEY) is None


def test_the_cache_comes_before_the_shipped_table():
    key = next(iter(store.shipped()[H100.name]))
    store.remember(H100.name, key, CONFIG)
    assert store.find(H100.name, key) == (CONFIG, "tuning cache")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FORMAT_1[:90], "damaged"),
        ("[]", "damaged"),
        (FORMAT_1.replace(": 64,", ': "64",'), "damaged"),
        (FORMAT_1.replace(": 64,", ": 48,"), "damaged"),
        (FORMAT_1.replace(', "BLOCKS_PER_SM": 3', ""), "damaged"),
        (json.dumps({"format": 2, "shape": "unknown"}), "newer tritensor"),
    ],
)
def test_a_damaged_or_newer_file_is_reported_and_left_intact(text, message):
    write_cache(text)
    with pytest.warns(UserWarning, match=message):
        assert tt.sum(torch.ones_like(random(9))) == 9
    with pytest.warns(UserWarning, match="this process only"):
        store.remember("A GPU", KEY, CONFIG)
    assert store.cache_path().read_text() == text
    assert store.find("A GPU", KEY)[0] == CONFIG


def test_a_folder_that_cannot_be_written_is_reported(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TRITENSOR_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert tt.sum(torch.ones_like(random(9))) == 9
    with pytest.warns(UserWarning, match="cannot write"):
        store.remember("A GPU", KEY, CONFIG)


def test_a_full_disk_is_reported_and_the_cache_stays_whole(monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    store.remember("A GPU", KEY, CONFIG)
    before = store.cache_path().read_bytes()
    monkeypatch.setattr(Path, "write_text", fail)
    with pytest.warns(UserWarning, match="No space left"):
        store.remember("Another GPU", KEY, CONFIG)
    assert store.cache_path().read_bytes() == before


def _add_entries(path, process):
    for i in range(20):
        table.update(path, "A GPU", {KEY._replace(sizes=(process, i)): CONFIG})


@pytest.mark.filterwarnings("ignore:.*fork")
def test_processes_that_write_at_once_lose_nothing():
    context = multiprocessing.get_context("fork")
    processes = [
        context.Process(target=_add_entries, args=(store.cache_path(), i)) for i in range(4)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    entries = table.read(store.cache_path())["A GPU"]
    assert [config_fields(config) for config in entries.values()] == [config_fields(CONFIG)] * 80
