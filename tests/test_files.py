"""Listing the files that names, folders and globs stand for."""

import errno
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.storage.listing import distinct_files, plain_name

pytestmark = pytest.mark.one_lens

TEXTS = ["a.txt", "B.TXT.gz", "c [1].txt", "猫.txt", "licence_to_kill.txt", "notice.txt"]
OTHERS = ["README.txt", "COPYING.txt", "LICENSE-MIT.txt", "License", ".a.txt", "a.csv"]
TEXTS += ["copying_machines.txt", "license-mitigation.txt", "breadmeal.txt", "poetic_licence.txt"]
OTHERS += ["00README.txt", "corpus_README.txt", "license-cc-by.txt", "Copying-GPL.txt"]
OTHERS += ["mit-license.txt", "data_LICENSE.txt"]
FOLDERS = [".", "sub", "sub/deep", "folder [2]"]


def listing(*sources):
    return distinct_files(sources, lambda name: name.endswith(".txt"), InputError)


def make(root, names):
    paths = [root / name for name in names]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return paths


def test_readmes_and_licences_are_told_from_texts(tmp_path):
    make(tmp_path, TEXTS + OTHERS)
    assert {path.name for path in listing(tmp_path)} == set(TEXTS)


@given(
    placed=st.sets(st.tuples(st.sampled_from(FOLDERS), st.sampled_from(TEXTS + OTHERS))),
    links=st.lists(st.tuples(st.sampled_from(FOLDERS), st.sampled_from(FOLDERS)), max_size=4),
    endings=st.lists(st.sampled_from(["", "/*", "/**", "/**/*"]), min_size=1, max_size=3),
)
def test_each_text_is_listed_once_by_any_route(tmp_path_factory, placed, links, endings):
    root = tmp_path_factory.mktemp("tree") / "corpus [1]"
    for folder in FOLDERS:
        (root / folder).mkdir(parents=True)
    paths = make(root, {Path(*parts) for parts in placed} | {Path("a.txt")})
    for number, (folder, target) in enumerate(links):
        (root / folder / f"link{number}").symlink_to(root / target)
    found = listing(*(f"{root}{ending}" for ending in endings))
    assert sorted(path.resolve() for path in found) == sorted(p for p in paths if p.name in TEXTS)


@given(order=st.permutations(["a.txt", "soft.txt", "hard.txt", ".", "*.txt"]))
def test_links_to_one_file_list_it_once(tmp_path_factory, order):
    (file,) = make(root := tmp_path_factory.mktemp("tree"), ["a.txt"])
    (root / "soft.txt").symlink_to(file)
    (root / "hard.txt").hardlink_to(file)
    (found,) = listing(*(root / name for name in order))
    assert found.samefile(file)


def test_what_is_left_out_is_named_and_can_be_asked_for(tmp_path, caplog):
    text, readme = make(tmp_path / "folder [2]", ["a.txt", "README.txt"])
    assert listing(f"{text.parent}/*.txt") == [text]
    assert "reading 1 file (a.txt); left out 1 file (README.txt)" in caplog.text
    assert listing(readme) == [readme]
    with pytest.raises(InputError, match=r"\*.md"):
        listing(text, f"{text.parent}/*.md")


def test_a_glob_reads_matches_with_no_usual_ending(tmp_path):
    make(tmp_path, ["a.txt.xz", "b.xz", "c.tsv.xz", "d.md", "README.md"])
    for pattern, expected in (("*.xz", ["a.txt", "b"]), ("*.md", ["d.md"])):
        assert [plain_name(path) for path in listing(tmp_path / pattern)] == expected


@pytest.mark.parametrize("ending", ["", "/*", "/*/*.txt", "/**/*.txt"])
def test_a_subfolder_is_read_or_named(tmp_path, monkeypatch, ending):
    make(tmp_path, ["corpus/own/a.txt", "elsewhere/b.txt"])
    source, link = f"{tmp_path}/corpus{ending}", tmp_path / "corpus/linked"
    link.symlink_to(tmp_path / "elsewhere")
    assert [path.name for path in listing(source)] == ["b.txt", "a.txt"]

    def iterdir(folder, real=Path.iterdir):
        if folder.name == "own":
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(folder)

    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"own \(Permission"):
        patch.setattr(Path, "iterdir", iterdir)
        listing(source)
    (tmp_path / "elsewhere").rename(tmp_path / "moved")
    with pytest.raises(InputError, match=r"linked is a link to .*elsewhere, which is not there"):
        listing(source)
