"""The options for metadata are part of what identifies a conversion on a cluster."""

from pathlib import Path

import pytest

import tensorferry as ferry
from judges.models import write_model
from tensorferry import _core
from tensorferry._convert import Options


def resumes(**options):
    """Writes the shards without committing them, and returns whether an earlier call had done so."""
    source = ferry.open("model.gguf")._origin.opened
    leader = _core.DividedConversion(source, "out.gguf", Options(source, max_shard_size="1MB", **options), True)
    parts = leader.begin()
    for index, _, _ in parts:
        leader.write(index)
    leader.abandon()
    return any(finished for _, _, finished in parts)


@pytest.mark.parametrize("options", [{"chat_template": "text"}, {"metadata_file": {"general.description": "text"}}])
def test_shards_are_kept_only_while_a_file_of_metadata_is_unchanged(options):
    write_model(Path("model.gguf"))
    for text, kept in ("{{ a }}", False), ("{{ a }}", True), ("{{ b }}", False):
        Path("text").write_text(text)
        assert resumes(**options) == kept


def test_shards_are_kept_only_for_the_same_removed_keys():
    ferry.convert(write_model(Path("plain.gguf")), "model.gguf", metadata={"a": "1", "b": "1"})
    assert [resumes(remove_metadata=key) for key in "aab"] == [False, True, False]
