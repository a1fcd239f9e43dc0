"""Chats get the ids of `transformers` under every stock template, and the masks of TRL's tagged templates."""

import logging
import re
import warnings

import pytest

import tokenfeed

pytest.importorskip("transformers")
from chat_samples import CHATS, RECORDS, small_bpe, stock_templates, stored, tokenizer_for

TEMPLATES = stock_templates()
STOCK = [name for name in TEMPLATES if not name.endswith("_training")]
TAGGED = [name for name in TEMPLATES if name.endswith("_training")]
# It ends no turn with a token.
REFUSED = "axolotl/llava"


@pytest.fixture(scope="module")
def base():
    return small_bpe()


def build(name, base, folder, caplog):
    """The tokenizer, each stored chat by its kind, and why each other one was left out."""
    theirs = tokenizer_for(TEMPLATES[name], base, folder / "model")
    caplog.clear()
    with warnings.catch_warnings(record=True), caplog.at_level(logging.WARNING, "tokenfeed"):
        tokenfeed.build(RECORDS, folder / "out", tokenizer=folder / "model", chat=True, skip_bad=True)
    kinds = dict(enumerate(CHATS, 1))
    left_out = re.findall(r"left out the documents: document (\d+): (.*)", caplog.text)
    chats = {kinds[record]: document for record, document in stored(folder / "out").items()}
    return theirs, chats, {kinds[int(record)]: why for record, why in left_out}


def render(theirs, record, **flags):
    """What `transformers` gives, or `None` if the template raises."""
    try:
        return theirs.apply_chat_template(record["messages"], tools=record["tools"], **flags)
    except Exception:
        return None


def text_of(theirs, ids, mask, flag=1):
    return theirs.decode([token for token, own in zip(ids, mask, strict=True) if own == flag])


def words(text, start):
    return set(re.findall(start + r"\d", text))


def test_all_the_templates_were_found():
    assert len(STOCK) == 144 and len(TAGGED) > 60


@pytest.mark.parametrize("name", [name for name in STOCK if name != REFUSED])
def test_ids_are_those_of_transformers_and_only_the_assistant_is_trained(name, base, tmp_path, caplog):
    theirs, chats, left_out = build(name, base, tmp_path, caplog)
    assert "one turn" in chats or "parts" in chats
    for kind, record in zip(CHATS, RECORDS, strict=True):
        text = render(theirs, record, tokenize=False)
        if kind in left_out:
            # It must be one that raises, or one of which the template loses something.
            given = words(str(record["messages"]), "(?:IN|OUT)") - {"OUT8"}
            is_marked_only = "leaves out" in left_out[kind] and not given <= words(text or "", "(?:IN|OUT)")
            is_unclear = kind in ("white space", "an answer that repeats", "answers in a row")
            # GLM stops at the next role's token, and that of the system is no stop token.
            is_unclear |= kind == "a later system message" and "glm" in name
            assert text is None or is_marked_only or is_unclear, (kind, left_out[kind], text)
            continue
        ids, mask = chats[kind]
        assert theirs.decode(ids) == text, kind
        assert ids == render(theirs, record)["input_ids"], kind
        trained, masked = text_of(theirs, ids, mask), text_of(theirs, ids, mask, 0)
        # Generation tags train on an answer before any question too.
        allowed = {"IN9"} if "endgeneration" in TEMPLATES[name] else set()
        assert words(trained, "IN") <= allowed, (kind, trained)
        assert not words(masked, "OUT"), (kind, masked)
        assert words(str(record["messages"]), "(?:IN|OUT)") - {"OUT8"} <= words(text, "(?:IN|OUT)"), kind


def test_a_template_with_no_end_token_is_refused(base, tmp_path, caplog):
    with pytest.raises(tokenfeed.SettingError, match=r"chat_template: .*learn to stop"):
        build(REFUSED, base, tmp_path, caplog)


@pytest.mark.parametrize("name", TAGGED)
def test_generation_tags_decide_and_the_rule_agrees_with_them(name, base, tmp_path, caplog):
    theirs, by_tags, _ = build(name, base, tmp_path / "tagged", caplog)
    assert by_tags
    for kind, record in zip(CHATS, RECORDS, strict=True):
        if kind in by_tags:
            expected = render(theirs, record, return_assistant_tokens_mask=True)
            assert by_tags[kind] == (expected["input_ids"], expected["assistant_masks"]), kind

    stock = name.removesuffix("_training")
    if stock not in TEMPLATES or "endgeneration" in TEMPLATES[stock]:
        return
    plain, by_rule, _ = build(stock, base, tmp_path / "stock", caplog)
    # The differences that docs/chats.md lists.
    differing = {"an answer first", "answers in a row"}
    if "gemma4" in name or "diffusion_gemma" in name:
        differing |= {kind for kind in CHATS if kind.startswith("tools,")} | {"reasoning"}
    if name == "trl/qwen3_5_nothink_training":
        differing.add("reasoning")
    for kind in sorted(by_tags.keys() & by_rule.keys() - differing):
        if theirs.decode(by_tags[kind][0]) == plain.decode(by_rule[kind][0]):
            # The generation prompt often supplies a think tag, which the tags then train on.
            texts = text_of(theirs, *by_tags[kind]), text_of(plain, *by_rule[kind])
            tagged, ruled = (re.sub(r"\s|</?think>", "", text) for text in texts)
            assert ruled == tagged, f"{kind}: {ruled!r} {tagged!r}"
